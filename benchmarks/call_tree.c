/* A fixed amount of work, in a few thousand different stacks. Prints the seconds that it took. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef unsigned long (*step)(unsigned long path, int depth);
static const step steps[4];

#define STEP(name, rounds)                                                          \
	static __attribute__((noipa)) unsigned long name(unsigned long path, int depth) \
	{                                                                           \
		volatile unsigned long sum = path;                                  \
		for (int i = 0; i < rounds; i++)                                    \
			sum += i * sum >> 3;                                        \
		return depth ? sum + steps[path % 4](path / 4, depth - 1) : sum;    \
	}

STEP(parse, 400)
STEP(check, 200)
STEP(lower, 300)
STEP(emit, 100)
static const step steps[4] = { parse, check, lower, emit };

static double now_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **words)
{
	double began_s = now_s();

	/* Twelve frames deep, of which the first five vary. */
	for (long i = atol(words[1]); i > 0; i--)
		parse(i % 1024, 11);
	printf("%f\n", now_s() - began_s);
	return 0;
}
