/* Makes a known number of system calls in each phase, and no others. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 20 };

static struct { _Atomic int is_ready, round, answers; } *shared;

__attribute__((noipa)) static void phase(const char *name)
{
	DTRACE_PROBE1(jtrace, phase, name);
}

__attribute__((noipa)) long call(long times)
{
	for (long i = 0; i < times; i++)
		syscall(SYS_getppid);
	return times + 1;
}

/* Calls as soon as the phase has changed, with no switch or tick in between to tell it so. */
static void *follow(void *unused)
{
	shared->is_ready = 1;
	for (int round = 1; round <= ROUNDS; round++) {
		while (shared->round < round)
			;
		call(round % 2 ? 3 : 50);
		shared->answers++;
	}
	while (shared->round <= ROUNDS)
		;
	return unused;
}

static void lead(void)
{
	while (!shared->is_ready)
		;
	for (int round = 1; round <= ROUNDS; round++) {
		phase(round % 2 ? "odd" : "even");
		shared->round = round;
		while (shared->answers < round)
			;
	}
	phase("end");
	shared->round = ROUNDS + 1;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (argc == 1) {
		for (int i = 0; i < 5; i++) {
			phase("few");
			call(7);
			phase("none");
			phase("many");
			call(200000);
		}
		phase("end");
	} else if (*argv[1] == 't') {
		pthread_create(&thread, NULL, follow, NULL);
		lead();
		pthread_join(thread, NULL);
	} else if (*argv[1] == 'c') {
		if (!fork())
			_exit(follow(NULL) != NULL);
		lead();
		wait(NULL);
	} else {
		for (;;)
			call(100), usleep(1000);
	}
	return 0;
}
