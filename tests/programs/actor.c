/*
 * Acts out its arguments, from left to right. Built with -DMARKERS, it can mark phases, and
 * with -DHEADER, phases and zones through jtrace.h.
 * `fork [ ... ]` and `thread [ ... ]` act out the bracketed part aside; `join` waits for those.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"

#ifdef MARKERS
#include <sys/sdt.h>
__attribute__((noinline)) static void phase(const char *name)
{
	DTRACE_PROBE1(jtrace, phase, name);
}
#elif defined(HEADER)
#include <jtrace.h>
#define phase JTRACE_PHASE
#else
static void phase(const char *name)
{
	abort();
}
#endif

/* At this, an emulator turns to its other CPUs. */
#ifdef __x86_64__
#define PAUSE() __builtin_ia32_pause()
#else
#define PAUSE()
#endif

static volatile int stop_spinning;
static jmp_buf escape;

static char **after_brackets(char **word)
{
	for (int depth = 0;; word++) {
		depth += !strcmp(*word, "[") - !strcmp(*word, "]");
		if (!depth)
			return word + 1;
	}
}

__attribute__((noipa)) static void touch_memory(size_t bytes, int keep)
{
	char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, bytes, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < bytes; at += 4096)
		memory[at] = 1;
	if (!keep)
		munmap(memory, bytes);
}

static void write_and_read_back(const char *path, int mebibytes)
{
	static char block[1 << 20] = "data";
	int file = open(path, O_RDWR | O_CREAT, 0600);

	for (int i = 0; i < mebibytes; i++)
		if (write(file, block, sizeof(block)) < 0)
			abort();
	fsync(file);
	posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
	lseek(file, 0, SEEK_SET);
	while (read(file, block, sizeof(block)) > 0)
		;
	close(file);
}

#define IS(name) (!strcmp(verb, name))
#define NUMBER atof(*word++)

static void *act(void *script)
{
	pthread_t threads[64];
	int thread_count = 0;

	for (char **word = script; *word && strcmp(*word, "]");) {
		const char *verb = *word++;

		if (IS("phase")) {
			phase(*word++);
		} else if (IS("null-phase")) {
			phase(NULL);
		} else if (IS("wild-phase")) {
			phase((char *)16);
		} else if (IS("numbered-phases")) {
			char name[32];
			for (int i = 0, count = NUMBER; i < count; i++)
				phase((sprintf(name, "phase-%d", i), name));
#ifdef HEADER
		} else if (IS("literal-phase")) {
			JTRACE_PHASE("literal");
		} else if (IS("scratch-phase")) {
			char name[32];
			JTRACE_PHASE(strcpy(name, *word++));
			explicit_bzero(name, sizeof(name));
		} else if (IS("zone") || IS("bytes")) {
			const char *name = *word++;
			JTRACE_ZONE_BYTES(name, IS("bytes") ? NUMBER : 0);
			act(word + 1);
			word = after_brackets(word);
		} else if (IS("begin")) {
			JTRACE_ZONE_BEGIN(*word++);
		} else if (IS("null-begin")) {
			JTRACE_ZONE_BEGIN(NULL);
		} else if (IS("end")) {
			JTRACE_ZONE_END();
		} else if (IS("numbered-zones")) {
			char name[32];
			for (int i = 0, count = NUMBER; i < count; i++) {
				JTRACE_ZONE((sprintf(name, "zone-%d", i), name));
			}
#endif
		} else if (IS("print")) { /* through stdio, which buffers */
			puts(*word++);
		} else if (IS("burn")) {
			burn(NUMBER);
		} else if (IS("spin")) { /* no system calls, so the scheduler's figure goes stale */
			while (!stop_spinning)
				PAUSE();
		} else if (IS("stop-spinning")) {
			stop_spinning = 1;
		} else if (IS("sleep")) {
			usleep(NUMBER * 1e6);
		} else if (IS("touch") || IS("keep")) {
			touch_memory(NUMBER * (1 << 20), IS("keep"));
		} else if (IS("disk")) {
			const char *path = *word++;
			write_and_read_back(path, NUMBER);
		} else if (IS("pin")) {
			cpu_set_t cpus;
			int cpu = NUMBER;
			CPU_ZERO(&cpus);
			CPU_SET(cpu, &cpus);
			sched_setaffinity(0, sizeof(cpus), &cpus);
		} else if (IS("name")) {
			prctl(PR_SET_NAME, *word++);
		} else if (IS("say")) {
			dprintf(1, "%s\n", *word++);
		} else if (IS("clock")) {
			printf("clock %.6f\n", (double)clock() / CLOCKS_PER_SEC);
		} else if (IS("await")) {
			char byte;
			if (read(0, &byte, 1) < 0)
				abort();
		} else if (IS("enter")) {
			int file = open(*word++, O_WRONLY);
			if (write(file, "0", 1) != 1)
				abort();
			close(file);
		} else if (IS("repeat")) {
			for (int count = NUMBER; count; count--)
				act(word + 1);
			word = after_brackets(word);
		} else if (IS("try")) {
			if (!setjmp(escape))
				act(word + 1);
			word = after_brackets(word);
		} else if (IS("jump")) {
			longjmp(escape, 1);
		} else if (IS("fork") || IS("bare-fork")) { /* the second runs no atfork handlers */
			if (!(IS("fork") ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))) {
				act(word + 1);
				_exit(0);
			}
			word = after_brackets(word);
		} else if (IS("thread")) {
			char **inside = word + 1;

			word = after_brackets(word); /* first, as an exec in the thread cuts the script */
			pthread_create(&threads[thread_count++], NULL, act, inside);
		} else if (IS("join")) {
			while (thread_count)
				pthread_join(threads[--thread_count], NULL);
			while (wait(NULL) > 0)
				;
		} else if (IS("end-thread")) {
			pthread_exit(NULL);
#ifndef STATIC
		} else if (IS("load")) {
			void *library = dlopen(*word++, RTLD_NOW);
			usleep(NUMBER * 1e6);
			((void (*)(void))dlsym(library, "work"))();
#endif
		} else if (IS("exec")) {
			for (char **end = word; *end; end++)
				if (!strcmp(*end, "]"))
					*end = NULL;
			execv(*word, word);
			abort();
		} else {
			fprintf(stderr, "actor: what is %s?\n", verb);
			abort();
		}
	}
	return NULL;
}

int main(int argc, char **argv)
{
	act(argv + 1);
	return 0;
}
