/*
 * confined WAY [LIBRARY]: marks a phase, and enters a sandbox that kills it for any call that it does
 * not make itself. There it marks again, forks, loads the library if there is one, and exits.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <jtrace.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

static struct sock_filter steps[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
	ALLOW(exit_group), ALLOW(clone), ALLOW(set_robust_list), ALLOW(rt_sigprocmask), ALLOW(wait4), ALLOW(futex),
#ifdef SYS_uprobe
	ALLOW(uprobe),
#endif
	ALLOW(openat), ALLOW(read), ALLOW(close), ALLOW(fstat), ALLOW(newfstatat), ALLOW(mmap), ALLOW(mprotect),
	ALLOW(munmap), ALLOW(brk), ALLOW(getrandom), ALLOW(getcwd),
	BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
};
static struct sock_fprog filter = { sizeof(steps) / sizeof(*steps), steps };
/* It kills only for socket, and for one other call if that has the first argument 0. */
static struct sock_filter lenient_steps[] = {
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_socket, 3, 0),
	BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_ptrace, 0, 3),
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
	BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 0, 1),
	BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
	BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
};
static volatile long zones;

static long install_without_libc(void)
{
#ifdef __x86_64__
	long result = SYS_seccomp;

	asm volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&filter) : "rcx", "r11", "memory");
#else
	register long number asm("x8") = SYS_seccomp, result asm("x0") = SECCOMP_SET_MODE_FILTER, flags asm("x1") = 0;
	register void *program asm("x2") = &filter;

	asm volatile("svc 0" : "+r"(result) : "r"(number), "r"(flags), "r"(program) : "memory");
#endif
	return result;
}

static void *mark_forever(void *unused)
{
	for (;; zones++) {
		JTRACE_ZONE("busy");
	}
}

static long install(const char *way)
{
	pthread_t thread;

	if (!strcmp(way, "picky"))
		lenient_steps[2].k = SYS_getrusage;
	if (!strcmp(way, "lenient") || !strcmp(way, "picky")) {
		filter = (struct sock_fprog){ sizeof(lenient_steps) / sizeof(*lenient_steps), lenient_steps };
		way = "prctl";
	}
	if (!strcmp(way, "prctl"))
		return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
	if (!strcmp(way, "syscall"))
		return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter);
	if (!strcmp(way, "handle")) {
		int (*function)(int, ...) = dlsym(dlopen("libc.so.6", RTLD_NOW), "prctl");

		return function(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
	}
	if (!strcmp(way, "assembly"))
		return install_without_libc();
	if (!strcmp(way, "threads")) {
		pthread_create(&thread, 0, mark_forever, 0);
		while (zones < 1000)
			;
		return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter);
	}
	/* As libraries test for seccomp, and then a filter that the kernel refuses. */
	filter.len = 0;
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 0) != -1 || syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, 0) != -1 ||
	       prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != -1;
}

int main(int argc, char **argv)
{
	int status;

	JTRACE_PHASE("before");
	if (!strcmp(argv[1], "strict")) {
		prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
		JTRACE_PHASE("inside");
		syscall(SYS_exit, 0);
	}
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || install(argv[1]))
		return 1;
	{
		JTRACE_ZONE("zone");
	}
	JTRACE_PHASE("inside");
	for (long seen = zones; seen && zones < seen + 1000;)
		;
	if (!fork())
		exit(0);
	return wait(&status) < 0 || status || (argc > 2 && !dlopen(argv[2], RTLD_NOW));
}
