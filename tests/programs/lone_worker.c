/* The main thread ends at once. Another waits for a byte before each step: to work, and to end.
 * With a library's path, it loads that first, and unloading it is a step after the work. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

static volatile unsigned long sink;
static pthread_t first;

__attribute__((noipa)) void toil(double seconds)
{
	for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
		for (int i = 0; i < 200000; i++)
			sink += i;
}

static void await(void)
{
	puts("waiting");
	fflush(stdout);
	getchar();
}

static void *work(void *path)
{
	pthread_join(first, NULL);
	void *library = path ? dlopen(path, RTLD_NOW) : NULL;
	await();
	toil(0.3);
	if (library) {
		await();
		dlclose(library);
	}
	await();
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t worker;
	first = pthread_self();
	pthread_create(&worker, NULL, work, argc > 1 ? argv[1] : NULL);
	pthread_exit(NULL);
}
