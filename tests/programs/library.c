/* A shared library with one marker, guarded by a semaphore. */
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#include "burn.h"

__attribute__((section(".probes"), visibility("hidden"))) volatile unsigned short jtrace_phase_semaphore;

#ifdef CONSTRUCTOR
__attribute__((constructor))
#endif
void work(void)
{
	if (jtrace_phase_semaphore)
		DTRACE_PROBE1(jtrace, phase, "in-library");
	burn(0.05);
}
