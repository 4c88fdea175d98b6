/*
 * Knows whether this library may make system calls. A seccomp filter can kill the program for any call,
 * even one that asks whether there is a filter. So the libc functions that install one are wrapped, and
 * the library falls silent just before they run. A filter that came another way is looked for in /proc.
 */
#include "preload.h"

/* For the other threads to finish their calls. It outlasts a hold. */
#define WAIT_LIMIT_MS 5000
#define SPINS_PER_MS 1000000
#define RTLD_NEXT ((void *)-1)

enum { PR_SET_SECCOMP = 22, PR_SET_NO_NEW_PRIVS = 38, MODE_STRICT = 1, MODE_FILTER = 2 };
enum { SET_MODE_STRICT, SET_MODE_FILTER, FOR_ALL_THREADS = 1 };

extern IMPORT int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

static u64 trusted_filters;
/* Those that no tracer has, with any that is being installed; and those of them that may forbid a marker's calls. */
static long own_filters, strict_filters;
static long threads_in_calls;
static int has_given_up_privileges;

static void after_fork(void)
{
	threads_in_calls = 0;
}

void watch_sandbox(void)
{
	static int watches_forks;

	if (__register_atfork && !watches_forks++)
		__register_atfork(0, 0, after_fork, 0);
}

void trust_filters(u64 count)
{
	if (count > trusted_filters)
		trusted_filters = count;
}

void trust_present_filters(void)
{
	struct process_status status;

	watch_sandbox();
	if (read_status(&status)) {
		trust_filters(status.seccomp_filters);
		STORE(own_filters, 0);
		STORE(strict_filters, 0);
	}
}

int may_make_calls(void)
{
	return !LOAD(own_filters);
}

int is_preparing_sandbox(void)
{
	return has_given_up_privileges;
}

static int begin_calls_unless(long *filters)
{
	if (LOAD(*filters))
		return 0;
	COUNT(threads_in_calls);
	if (!LOAD(*filters))
		return 1;
	end_calls();
	return 0;
}

int begin_calls(void)
{
	return begin_calls_unless(&own_filters);
}

int begin_marker_calls(void)
{
	return begin_calls_unless(&strict_filters);
}

void end_calls(void)
{
	ADD(threads_in_calls, -1);
}

int check_status(struct process_status *status)
{
	*status = (struct process_status){};
	if (may_make_calls() && read_status(status) && status->seccomp_filters > trusted_filters) {
		COUNT(own_filters);
		COUNT(strict_filters);
	}
	return may_make_calls();
}

int is_surely_unfiltered(void)
{
	struct process_status status;

	return check_status(&status) && status.threads;
}

/* Libraries test for seccomp with arguments that the kernel must refuse, and those do not count. */
static int installs_filter(long number, long a, long b, long c)
{
	if (number == PRCTL)
		return (int)a == PR_SET_SECCOMP && (b == MODE_STRICT || (b == MODE_FILTER && c));
	return number == SECCOMP && (((int)a == SET_MODE_STRICT && !(int)b && !c) || ((int)a == SET_MODE_FILTER && c));
}

static void wait_for_other_threads(int may_sleep)
{
	long millisecond[2] = { 0, 1000000 };

	for (int i = 0; i < WAIT_LIMIT_MS && LOAD(threads_in_calls) > 0; i++)
		if (may_sleep)
			call(NANOSLEEP, (long)millisecond, 0, 0, 0, 0);
		else
			for (int spins = 0; spins < SPINS_PER_MS && LOAD(threads_in_calls) > 0; spins++)
				;
}

static void before_filter(int is_for_all_threads)
{
	tell_of_process(SANDBOXING);
	COUNT(strict_filters);
	int is_first = !COUNT(own_filters);

	if (is_for_all_threads)
		wait_for_other_threads(is_first);
}

/* The filter is null for strict mode. It is read only now that the kernel has found it sound. */
static long after_filter(long result, const struct seccomp_filter *filter)
{
	if (result < 0)
		ADD(own_filters, -1);
	if (result < 0 || (filter && allows_markers(filter)))
		ADD(strict_filters, -1);
	return result;
}

static void note_preparation(long number, long option)
{
	if (number == PRCTL && (int)option == PR_SET_NO_NEW_PRIVS)
		has_given_up_privileges = 1;
}

/* Another library's IFUNC resolver can call a wrapper before the loader has linked this one to libc. */
static long call_without_libc(long number, long a, long b, long c, long d, long e, long f)
{
	long result = call6(number, a, b, c, d, e, f);

	return result < 0 && result > -4096 ? -1 : result;
}

EXPORT int prctl(long option, long a, long b, long c, long d)
{
	__auto_type next = NEXT(prctl);

	if (!next)
		return call_without_libc(PRCTL, option, a, b, c, d, 0);
	note_preparation(PRCTL, option);
	if (!installs_filter(PRCTL, option, a, b))
		return next(option, a, b, c, d);
	before_filter(0);
	return after_filter(next(option, a, b, c, d), a == MODE_FILTER ? (void *)b : 0);
}

EXPORT long syscall(long number, long a, long b, long c, long d, long e, long f)
{
	__auto_type next = NEXT(syscall) ?: call_without_libc;

	note_preparation(number, a);
	if (!installs_filter(number, a, b, c))
		__attribute__((musttail)) return next(number, a, b, c, d, e, f);
	before_filter(number == SECCOMP && b & FOR_ALL_THREADS);
	return after_filter(next(number, a, b, c, d, e, f), number == PRCTL && b == MODE_STRICT ? 0 : (void *)c);
}

/* The exported names may lead to a sanitizer's wrappers. */
static __typeof__(prctl) own_prctl __attribute__((alias("prctl")));
static __typeof__(syscall) own_syscall __attribute__((alias("syscall")));

/* ctypes and its like ask libc's own handle for a function, which would pass the wrappers by. */
EXPORT void *dlsym(void *handle, const char *name)
{
	__auto_type next = NEXT(dlsym);

	if (!next)
		return 0;
	/* dlsym searches from its caller's object, which a tail call preserves. */
	if (!handle || handle == RTLD_NEXT || !(is_same_text(name, "prctl") || is_same_text(name, "syscall")))
		__attribute__((musttail)) return next(handle, name);
	void *found = next(handle, name);

	if (found && found == NEXT(prctl))
		return own_prctl;
	return found && found == NEXT(syscall) ? (void *)own_syscall : found;
}

static __typeof__(dlsym) own_dlsym __attribute__((alias("dlsym")));

static void *wrapper_of(const char *name)
{
	if (is_same_text(name, "prctl"))
		return own_prctl;
	if (is_same_text(name, "syscall"))
		return own_syscall;
	return is_same_text(name, "dlsym") ? own_dlsym : 0;
}

void watch_sandbox_in(const struct link_map *object)
{
	if (is_behind_libc())
		redirect_imports(object, wrapper_of);
}
