#include <time.h>

static inline double thread_cpu_s(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static inline void burn(double cpu_s)
{
	for (double end = thread_cpu_s() + cpu_s; thread_cpu_s() < end;)
		for (volatile int i = 0; i < 2000; i++)
			;
}
