/* Watches the clock for a second, in 12 frames. Prints the share of it that was taken away. */
#include <stdio.h>
#include <time.h>

#define WATCHED_NS 1000000000L
/* Far longer than a reading of the clock, and shorter than any interrupt. */
#define SHORTEST_GAP_NS 1000

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static __attribute__((noipa)) long missed_ns(int depth)
{
	volatile long sum_ns = 0;

	if (depth) {
		sum_ns = missed_ns(depth - 1);
		return sum_ns;
	}
	for (long last_ns = now_ns(), end_ns = last_ns + WATCHED_NS; last_ns < end_ns;) {
		long gap_ns = now_ns() - last_ns;

		if (gap_ns > SHORTEST_GAP_NS)
			sum_ns += gap_ns;
		last_ns += gap_ns;
	}
	return sum_ns;
}

int main(void)
{
	printf("%f\n", (double)missed_ns(11) / WATCHED_NS);
	return 0;
}
