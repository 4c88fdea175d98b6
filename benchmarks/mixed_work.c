/* A fixed amount of work of several kinds, in phases, zones and two processes. */
#include <jtrace.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ITEMS 300000
#define SORTED_ITEMS 30000

static int by_value(const void *a, const void *b)
{
	return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

static void scramble(volatile int *items)
{
	JTRACE_ZONE("scramble");
	for (unsigned i = 0, state = 1; i < ITEMS; i++)
		items[i] = (state = state * 1664525 + 1013904223) >> 1;
}

static void sort(int *items)
{
	JTRACE_ZONE("sort");
	qsort(items, SORTED_ITEMS, sizeof(*items), by_value);
}

int main(void)
{
	int *items = malloc(ITEMS * sizeof(*items));

	JTRACE_PHASE("load");
	scramble(items);
	JTRACE_PHASE("compute");
	for (int i = 0; i < 3; i++) {
		JTRACE_ZONE("step");
		scramble(items);
		sort(items);
	}
	JTRACE_PHASE("wait");
	usleep(5000);
	JTRACE_PHASE("delegate");
	if (!fork()) {
		prctl(PR_SET_NAME, "worker");
		sort(items + SORTED_ITEMS);
		return 0;
	}
	wait(NULL);
}
