/* Zones from <sys/sdt.h>, and a program's own probes and functions for the user to make zones of. */
#include <setjmp.h>
#include <sys/sdt.h>

#include "burn.h"

static jmp_buf retry;

__attribute__((noipa)) int descend(int depth)
{
	volatile int kept = depth;

	DTRACE_PROBE(app, step__begin);
	burn(0.01);
	if (depth)
		descend(depth - 1);
	DTRACE_PROBE(app, step__end);
	return kept;
}

__attribute__((noipa)) void fail(int jumps)
{
	if (jumps)
		longjmp(retry, 1);
	burn(0.02);
}

__attribute__((noipa)) void leaf(void)
{
	burn(0.0001);
}

__attribute__((noipa)) int deep(int depth)
{
	volatile int kept = depth;

	leaf();
	if (depth)
		deep(depth - 1);
	return kept;
}

int main(int argc, char **argv)
{
	if (argc > 2) {
		deep(99);
		burn(0.2);
		return deep(0);
	}
	if (argc > 1) {
		if (!setjmp(retry))
			fail(1);
		fail(0);
		descend(4);
		DTRACE_PROBE(app, between);
		burn(0.03);
		return descend(0);
	}
	DTRACE_PROBE1(jtrace, zone_begin, "outer");
	burn(0.02);
	DTRACE_PROBE2(jtrace, zone_begin, "inner", 42);
	burn(0.03);
	DTRACE_PROBE(jtrace, zone_end);
	DTRACE_PROBE1(jtrace, zone_end, "outer");
	return 0;
}
