/* Burns 0.3, 0.6 and 0.1 s in three phases. "wait" waits for input first; "threads" delegates. */
#include <pthread.h>
#include <string.h>
#include <sys/sdt.h>
#include <unistd.h>

#include "burn.h"

static int in_threads;

static void *burn_half(void *cpu_s)
{
	burn(*(double *)cpu_s / 2);
	return NULL;
}

static void work(double cpu_s)
{
	pthread_t threads[2];

	if (!in_threads)
		return burn(cpu_s);
	for (int i = 0; i < 2; i++)
		pthread_create(&threads[i], NULL, burn_half, &cpu_s);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	char byte;

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "wait") && read(0, &byte, 1) < 0)
			return 1;
		in_threads |= !strcmp(argv[i], "threads");
	}
	DTRACE_PROBE1(jtrace, phase, "load");
	work(0.3);
	DTRACE_PROBE1(jtrace, phase, "compute");
	work(0.6);
	DTRACE_PROBE1(jtrace, phase, "save");
	work(0.1);
	return 0;
}
