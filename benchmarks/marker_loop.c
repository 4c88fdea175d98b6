/* marker_loop KIND COUNT: prints the nanoseconds for each marker in a loop. The kind `wait` awaits input. */
#include <jtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	long count = atol(argv[2]);
	double start_ns = now_ns();

	if (!strcmp(argv[1], "wait"))
		return getchar();
	/* The loop's own cost is left in. */
	if (!strcmp(argv[1], "zone")) {
		for (long i = 0; i < count / 2; i++) {
			JTRACE_ZONE("a zone");
		}
	} else {
		for (long i = 0; i < count; i++)
			JTRACE_PHASE("a phase");
	}
	printf("%f\n", (now_ns() - start_ns) / count);
	return 0;
}
