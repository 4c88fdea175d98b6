/* marked_children COUNT: forks children in turn, each of which marks once. Prints the microseconds for each. */
#include <jtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int count = atoi(argv[1]);
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int i = 0; i < count; i++) {
		if (!fork()) {
			JTRACE_PHASE("child");
			_exit(0);
		}
		wait(NULL);
	}
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / count);
	return 0;
}
