/* Usage: reloader PLACE LIBRARY... Copies each library over PLACE, loads it, runs it and unloads it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 2; i < argc; i++) {
		int from = open(argv[i], O_RDONLY), to = open(argv[1], O_WRONLY | O_CREAT | O_TRUNC, 0755);

		if (sendfile(to, from, NULL, 1 << 30) <= 0 || close(from) || close(to))
			return 1;
		void *library = dlopen(argv[1], RTLD_NOW);

		((void (*)(void))dlsym(library, "work"))();
		dlclose(library);
	}
	return 0;
}
