/* Two processes on one CPU pass a byte to and fro. Prints the nanoseconds per context switch. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BATCHES 51
#define TRIPS 1000

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int argc, char **argv)
{
	int there[2], back[2];
	double switch_ns[BATCHES];
	char byte = 0;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(atoi(argv[1]), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus) || pipe(there) || pipe(back))
		return 1;
	if (!fork()) {
		close(there[1]);
		while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1)
			;
		return 0;
	}
	for (int batch = 0; batch < BATCHES; batch++) {
		double start_ns = now_ns();

		for (int trip = 0; trip < TRIPS; trip++)
			if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1)
				return 1;
		switch_ns[batch] = (now_ns() - start_ns) / (2 * TRIPS);
	}
	close(there[1]);
	wait(NULL);
	qsort(switch_ns, BATCHES, sizeof(*switch_ns), ascending);
	printf("%.1f\n", switch_ns[BATCHES / 2]);
	return 0;
}
