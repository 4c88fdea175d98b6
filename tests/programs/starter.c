/*
 * starter FUNCTION ROOT|- keep|clear PROGRAM ARGUMENT ARGUMENT: starts the program through that libc
 * function, perhaps in a chroot, and perhaps with no variable but ONLY=this.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(name) (!strcmp(argv[1], #name))

int main(int argc, char **argv)
{
	char **words = argv + 4, *path = words[0], *name = strrchr(path, '/') + 1, line[4096];
	int status = 1, pid;

	if (strcmp(argv[2], "-") && (chroot(argv[2]) || chdir("/")))
		return 2;
	if (!strcmp(argv[3], "clear")) {
		clearenv();
		putenv("ONLY=this");
	}
	if (access("/bin", F_OK) || strncmp(path, "/bin/", 5))
		name = path;
	snprintf(line, sizeof(line), "%s %s %s", path, words[1], words[2]);
	if (IS(system))
		return system(line) != 0;
	if (IS(popen)) {
		FILE *output = popen(line, "r");

		while (fgets(line, sizeof(line), output))
			fputs(line, stdout);
		return pclose(output) != 0;
	}
	if (IS(posix_spawn) || IS(posix_spawnp)) {
		if (IS(posix_spawn) ? posix_spawn(&pid, path, 0, 0, words, environ) : posix_spawnp(&pid, name, 0, 0, words, environ))
			return 3;
	} else if (!vfork()) {
		if (IS(execve))
			execve(path, words, environ);
		if (IS(execv))
			execv(path, words);
		if (IS(execvp))
			execvp(name, words);
		if (IS(execvpe))
			execvpe(name, words, environ);
		if (IS(execl))
			execl(path, path, words[1], words[2], NULL);
		if (IS(execlp))
			execlp(name, path, words[1], words[2], NULL);
		if (IS(execle))
			execle(path, path, words[1], words[2], NULL, environ);
		if (IS(fexecve))
			fexecve(open(path, O_PATH), words, environ);
		if (IS(execveat))
			execveat(open("/", O_PATH), path + 1, words, environ, 0);
		_exit(4);
	}
	wait(&status);
	return status != 0;
}
