/* Markers that the tracer runs itself, to measure what one costs on this machine. */
#include "include/jtrace.h"

#define EXPORT __attribute__((visibility("default"), noinline))

EXPORT void run_zones(long count)
{
	while (count--) {
		JTRACE_ZONE("trial");
	}
}

/* Built with a frame pointer, so that it starts as most functions do. */
EXPORT void probed_function(void)
{
	asm volatile("");
}

EXPORT void run_function(long count)
{
	while (count--)
		probed_function();
}
