/*
 * Starts a program as an orphan, by way of a go-between that exits at once. worker_process.py calls it.
 *
 * Python cannot do this unnoticed. Only a child that was cloned with no exit signal, and that never
 * calls exec, sends no SIGCHLD and is passed over by a wait() in another thread. Both new processes
 * borrow the caller's memory, as after vfork, so nothing is copied however large the caller is.
 */
#pragma GCC visibility push(default)

typedef struct { unsigned long bits[16]; } sigset_t;

/* From the C library that Python has loaded. */
int *__errno_location(void);
int clone(int (*)(void *), void *, int, void *, ...);
int dup2(int, int);
int execv(const char *, char *const *);
int prctl(int, ...);
int pthread_sigmask(int, const sigset_t *, sigset_t *);
int setsid(void);
int sigfillset(sigset_t *);
void *signal(int, void *);
long syscall(long, ...);
int waitpid(int, int *, int);

int jtrace_start_detached(char *const *arguments, const int *fds, int fd_count, char *stack, long stack_bytes);

#pragma GCC visibility pop

#define errno (*__errno_location())
#define SIG_DFL ((void *)0)

enum { CLONE_VM = 0x100, CLONE_VFORK = 0x4000, WAIT_FOR_ANY_KIND = 1 << 30 };
enum { PR_SET_CHILD_SUBREAPER = 36, PR_GET_CHILD_SUBREAPER = 37 };
enum { EINTR = 4, SIG_SETMASK = 2, SIGCHLD = 17, LAST_SIGNAL = 64, SYS_CLOSE_RANGE = 436 };

struct launch {
	char *const *arguments;
	const int *fds;
	int fd_count;
	char *program_stack;
	int pid, error;
};

static int become_program(void *argument)
{
	struct launch *launch = argument;
	const sigset_t none = {};

	setsid();
	for (int number = 0; number < launch->fd_count; number++)
		if (launch->fds[number] >= 0 && dup2(launch->fds[number], number) < 0)
			return launch->error = errno;
	syscall(SYS_CLOSE_RANGE, (long)launch->fd_count, (long)~0U, 0L);
	/* A handler of the caller's must not run here, in the caller's memory. */
	for (int number = 1; number <= LAST_SIGNAL; number++)
		signal(number, SIG_DFL);
	pthread_sigmask(SIG_SETMASK, &none, 0);
	execv(launch->arguments[0], launch->arguments);
	return launch->error = errno;
}

static int go_between(void *argument)
{
	struct launch *launch = argument;

	launch->pid = clone(become_program, launch->program_stack, CLONE_VM | CLONE_VFORK | SIGCHLD, launch);
	if (launch->pid < 0)
		launch->error = errno;
	else if (launch->error)
		waitpid(launch->pid, 0, 0);
	return 0;
}

/*
 * Returns the program's PID, or minus an errno. Its descriptor N is a copy of fds[N], which must be
 * fd_count or more, or else -1 for the caller's own N. It gets no others.
 */
int jtrace_start_detached(char *const *arguments, const int *fds, int fd_count, char *stack, long stack_bytes)
{
	char *stack_top = (char *)((unsigned long)(stack + stack_bytes) & ~15UL);
	/* The PID stays an error if the go-between is killed. */
	struct launch launch = { arguments, fds, fd_count, stack_top - stack_bytes / 2, .pid = -EINTR };
	sigset_t all, earlier;
	int adopts_orphans = 0;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &earlier);
	prctl(PR_GET_CHILD_SUBREAPER, &adopts_orphans, 0L, 0L, 0L);
	if (adopts_orphans)
		prctl(PR_SET_CHILD_SUBREAPER, 0L, 0L, 0L, 0L);

	int pid = clone(go_between, stack_top, CLONE_VM | CLONE_VFORK, &launch);
	if (pid < 0)
		launch.error = errno;
	else
		waitpid(pid, 0, WAIT_FOR_ANY_KIND);

	if (adopts_orphans)
		prctl(PR_SET_CHILD_SUBREAPER, 1L, 0L, 0L, 0L);
	pthread_sigmask(SIG_SETMASK, &earlier, 0);
	return launch.error ? -launch.error : launch.pid;
}
