/* Its main thread ends. Then another touches 40 MiB, burns 0.3 s in a phase, and says so. */
#include <jtrace.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "burn.h"

static pthread_t main_thread;
static char *volatile memory;

static void *work(void *unused)
{
	char go;

	pthread_join(main_thread, 0);
	puts("ready");
	fflush(stdout);
	if (read(0, &go, 1) < 0)
		abort();
	JTRACE_PHASE("work");
	memory = malloc(40 << 20);
	memset(memory, 1, 40 << 20);
	burn(0.3);
	puts("done");
	fflush(stdout);
	exit(read(0, &go, 1) < 0);
}

int main(void)
{
	pthread_t thread;

	main_thread = pthread_self();
	pthread_create(&thread, 0, work, 0);
	pthread_exit(0);
}
