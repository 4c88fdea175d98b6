/* Prints the milliseconds from the start of main until its marker is being traced. */
#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>
#include <time.h>
#include <unistd.h>

__attribute__((section(".probes"))) volatile unsigned short jtrace_phase_semaphore;

int main(void)
{
	struct timespec start, now;

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int tries = 0; !jtrace_phase_semaphore && tries < 20000; tries++)
		usleep(100);
	clock_gettime(CLOCK_MONOTONIC, &now);
	DTRACE_PROBE1(jtrace, phase, "live");
	printf("%.2f\n", (now.tv_sec - start.tv_sec) * 1e3 + (now.tv_nsec - start.tv_nsec) / 1e6);
	return 0;
}
