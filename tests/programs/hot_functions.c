/* Burns CPU time 3:1 in two functions. Usage: hot_functions SECONDS [MODE [ARGUMENT...]] */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#ifdef MARKERS
#include <sys/sdt.h>
#define PHASE(name) DTRACE_PROBE1(jtrace, phase, name)
#else
#define PHASE(name)
#endif

/* Its own call of the clock gives it a frame, and the long loop keeps that call rare. */
#define BURNER(name)                                                               \
	__attribute__((noipa)) void name(double cpu_s)                             \
	{                                                                          \
		for (double end = thread_cpu_s() + cpu_s; thread_cpu_s() < end;)   \
			for (volatile int i = 0; i < 100000; i++)                  \
				;                                                  \
	}

BURNER(heavy)
BURNER(light)
BURNER(other)

__attribute__((noipa)) void split(double first_s, double second_s)
{
	heavy(first_s);
	light(second_s);
	asm volatile("");
}

__attribute__((noipa)) void recurse(int depth, double cpu_s)
{
	if (depth)
		recurse(depth - 1, cpu_s);
	else
		heavy(cpu_s);
	asm volatile("");
}

static void *follow(void *cpu_s)
{
	PHASE("threaded");
	other(*(double *)cpu_s);
	return NULL;
}

/* Counts its first argument down. */
#ifdef __x86_64__
static const unsigned char countdown[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#else
static const unsigned countdown[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#endif

static void write_perf_map(const char *code, const char *name)
{
	char path[64];

	sprintf(path, "/tmp/perf-%d.map", getpid());
	if (name)
		dprintf(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), "%lx 10 %s\n", (long)code, name);
}

static char *run_generated(double cpu_s, const char *name)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(code, countdown, sizeof(countdown));
	__builtin___clear_cache(code, code + sizeof(countdown));
	write_perf_map(code, name);
	for (double end = thread_cpu_s() + cpu_s; thread_cpu_s() < end;)
		((void (*)(long))code)(300000);
	return code;
}

int main(int count, char **words)
{
	double cpu_s = atof(words[1]);
	const char *mode = count > 2 ? words[2] : "";

	if (!strcmp(mode, "phases")) {
		pthread_t thread;
		double brief_s = cpu_s / 8;

		PHASE("first");
		split(0.75 * cpu_s, 0.25 * cpu_s);
		PHASE("second");
		split(0.25 * cpu_s, 0.75 * cpu_s);
		pthread_create(&thread, NULL, follow, &brief_s);
		pthread_join(thread, NULL);
	} else if (!strcmp(mode, "exec")) {
		light(cpu_s);
		execv(words[3], words + 3);
	} else if (!strcmp(mode, "vanish")) {
		unlink(words[0]);
		heavy(cpu_s);
	} else if (!strcmp(mode, "load")) {
		for (int i = 3; i < count; i++) {
			void *library = dlopen(words[i], RTLD_NOW);

			((void (*)(double))dlsym(library, "other"))(cpu_s);
			dlclose(library);
		}
	} else if (!strcmp(mode, "forks")) {
		getchar();
		for (int i = 0; i < atoi(words[3]); i++) {
			if (!fork()) {
				heavy(cpu_s);
				_exit(0);
			}
			wait(NULL);
		}
	} else if (!strcmp(mode, "deep")) {
		recurse(300, cpu_s);
	} else if (!strcmp(mode, "faults")) {
		for (double end = thread_cpu_s() + cpu_s; thread_cpu_s() < end;) {
			volatile char *page = mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

			*page = 1;
			munmap((void *)page, 4096);
		}
	} else if (!strcmp(mode, "generate")) {
		run_generated(cpu_s, words[3]);
	} else if (!strcmp(mode, "name-at-exit")) {
		dlopen(words[4], RTLD_NOW);
		char *code = run_generated(cpu_s, NULL);

		light(cpu_s);
		write_perf_map(code, words[3]);
	} else {
		split(0.75 * cpu_s, 0.25 * cpu_s);
	}
	asm volatile("");
	return 0;
}
