/*
 * Wraps the libc functions that execute a program, so that it is told to load this library exactly
 * where it can. They may run after vfork, so they allocate nothing and take no lock.
 */
#include "preload.h"

#define SHELL "/bin/sh"
#define DEFAULT_FOLDERS "/bin:/usr/bin"

enum { E2BIG = 7, ENOSYS = 38 };

extern IMPORT char **__environ;
extern IMPORT int *__errno_location(void);

/* A call of one of the wrapped functions, but for its environment. */
struct launch {
	enum { EXEC, EXEC_AT, EXEC_FILE, SPAWN } function;
	int searches; /* in the folders of PATH */
	int inherits; /* the function takes no environment */
	int folder, flags;
	const char *path;
	char **arguments;
	int *pid;
	const void *actions, *attributes;
};

enum change { KEEP, LEND, WITHHOLD };

struct plan {
	enum change change;
	enum unheard unheard; /* why a tracer that has no BPF will not hear the program, or HEARD */
	int has_one_thread;
};

EXPORT int execve(const char *path, char **arguments, char **environment);
EXPORT int execvpe(const char *name, char **arguments, char **environment);
EXPORT int execv(const char *path, char **arguments);
EXPORT int execvp(const char *name, char **arguments);
EXPORT int execveat(int folder, const char *path, char **arguments, char **environment, int flags);
EXPORT int fexecve(int file, char **arguments, char **environment);
typedef int spawner(int *, const char *, const void *, const void *, char **, char **);
EXPORT spawner posix_spawn, posix_spawnp;

static char *no_variables[1];

static const char *library(void)
{
	const struct link_map *object = own_object();

	return object ? object->name : "";
}

static enum reception reception_of(const struct launch *launch)
{
	int is_own_exec = launch->function != SPAWN;

	if (!launch->searches)
		return reception_at(launch->folder, launch->path, is_own_exec);
	const char *folders = VARIABLE(__environ ?: no_variables, "PATH");

	return reception_in_folders(launch->path, *folders ? folders : DEFAULT_FOLDERS, is_own_exec);
}

/* In a sandbox, or without /proc, nothing can be looked up, and the library would be idle in the child too. */
static struct plan plan_for(const struct launch *launch, char **environment)
{
	struct plan plan = { WITHHOLD, lists_libraries(environment) ? HEARD : SANDBOXED_LOADS };
	struct process_status status;

	if (lists_libraries(environment) || !begin_calls())
		return plan;
	if (check_status(&status))
		plan.unheard = UNREACHED_PROGRAMS;
	if (may_make_calls() && status.threads) {
		enum reception reception = reception_of(launch);

		if (reception != REFUSES && can_load_library(library()))
			plan.change = reception == LOADS && lacks_variables(environment, library()) ? LEND : KEEP;
		if (reception == NEEDS_NOTHING)
			plan.unheard = HEARD;
		else if (reception == LOADS && plan.change != WITHHOLD)
			plan.unheard = obstacle_to_joining();
		plan.has_one_thread = status.threads == 1;
	}
	end_calls();
	return plan;
}

static int pass_on(char **environment, void *context)
{
	const struct launch *launch = context;
	const char *path = launch->path;
	char **arguments = launch->arguments;

	switch (launch->function) {
	case EXEC:
		if (launch->inherits && environment == __environ)
			return (launch->searches ? NEXT(execvp) : NEXT(execv))(path, arguments);
		return (launch->searches ? NEXT(execvpe) : NEXT(execve))(path, arguments, environment);
	case EXEC_AT:
		if (NEXT(execveat))
			return NEXT(execveat)(launch->folder, path, arguments, environment, launch->flags);
		*__errno_location() = ENOSYS; /* before glibc 2.34 */
		return -1;
	case EXEC_FILE:
		return NEXT(fexecve)(launch->folder, arguments, environment);
	case SPAWN:
		return (launch->searches ? NEXT(posix_spawnp) : NEXT(posix_spawn))(
			launch->pid, path, launch->actions, launch->attributes, arguments, environment);
	}
}

static int start_program(struct launch *launch, char **given)
{
	char **environment = given ?: no_variables;
	struct plan plan = plan_for(launch, environment);
	int result = 0;

	count_unheard(plan.unheard, 1); /* now, as an exec does not return */
	if (plan.change == WITHHOLD) {
		result = run_without_library(environment, library(), pass_on, launch);
	} else if (plan.change == LEND) {
		result = run_with_lent_variables(environment, library(), pass_on, launch);
		if ((result < 0 ? *__errno_location() : result) == E2BIG)
			result = pass_on(given, launch);
	} else {
		result = pass_on(given, launch);
	}
	if (result)
		count_unheard(plan.unheard, -1);
	return result;
}

static int execute(const char *path, char **arguments, char **environment, int searches, int inherits)
{
	struct launch launch = { EXEC, searches, inherits, AT_FDCWD, .path = path, .arguments = arguments };

	return start_program(&launch, environment);
}

int execve(const char *path, char **arguments, char **environment)
{
	return execute(path, arguments, environment, 0, 0);
}

int execvpe(const char *name, char **arguments, char **environment)
{
	return execute(name, arguments, environment, 1, 0);
}

int execv(const char *path, char **arguments)
{
	return execute(path, arguments, __environ, 0, 1);
}

int execvp(const char *name, char **arguments)
{
	return execute(name, arguments, __environ, 1, 1);
}

/* The list ends with a null, and then has the environment unless that is inherited. */
static int execute_list(const char *path, char *first, __builtin_va_list rest, int searches, int inherits)
{
	__builtin_va_list counted;
	u64 count = 1;

	__builtin_va_copy(counted, rest);
	while (__builtin_va_arg(counted, char *))
		count++;
	__builtin_va_end(counted);
	char *arguments[count + 1];

	arguments[0] = first;
	for (u64 i = 1; i <= count; i++)
		arguments[i] = __builtin_va_arg(rest, char *);
	return execute(path, arguments, inherits ? __environ : __builtin_va_arg(rest, char **), searches, inherits);
}

#define WRAP_LIST_FORM(name, searches, inherits)                                  \
	EXPORT int name(const char *path, char *first, ...)                       \
	{                                                                         \
		__builtin_va_list rest;                                           \
		__builtin_va_start(rest, first);                                  \
		int result = execute_list(path, first, rest, searches, inherits); \
		__builtin_va_end(rest);                                           \
		return result;                                                    \
	}

WRAP_LIST_FORM(execl, 0, 1)
WRAP_LIST_FORM(execlp, 1, 1)
WRAP_LIST_FORM(execle, 0, 0)

int execveat(int folder, const char *path, char **arguments, char **environment, int flags)
{
	struct launch launch = { EXEC_AT, .folder = folder, .flags = flags, .path = path, .arguments = arguments };

	return start_program(&launch, environment);
}

int fexecve(int file, char **arguments, char **environment)
{
	struct launch launch = { EXEC_FILE, .folder = file, .path = "", .arguments = arguments };

	return start_program(&launch, environment);
}

int posix_spawn(int *pid, const char *path, const void *actions, const void *attributes, char **arguments, char **environment)
{
	struct launch launch = { SPAWN, 0, 0, AT_FDCWD, 0, path, arguments, pid, actions, attributes };

	return start_program(&launch, environment);
}

int posix_spawnp(int *pid, const char *name, const void *actions, const void *attributes, char **arguments, char **environment)
{
	struct launch launch = { SPAWN, 1, 0, AT_FDCWD, 0, name, arguments, pid, actions, attributes };

	return start_program(&launch, environment);
}

/* A call of system, or with a mode of popen. Both start the shell inside libc, with the process's own environment. */
struct shell_command { const char *text, *mode; int status; void *stream; };

EXPORT int system(const char *text);
EXPORT void *popen(const char *text, const char *mode);

static int pass_on_to_shell(char **environment, void *context)
{
	struct shell_command *command = context;
	char **own = __environ;

	if (environment)
		__environ = environment;
	if (command->mode)
		command->stream = NEXT(popen)(command->text, command->mode);
	else
		command->status = NEXT(system)(command->text);
	if (environment)
		__environ = own;
	return 0;
}

static void start_shell(struct shell_command *command)
{
	struct launch launch = { .folder = AT_FDCWD, .path = SHELL };
	char **environment = __environ ?: no_variables;
	struct plan plan = plan_for(&launch, environment);
	/* Another thread might read or change the environment while a different one stands in. */
	int can_lend = plan.change == LEND && plan.has_one_thread;

	count_unheard(plan.change == LEND && !can_lend ? UNREACHED_PROGRAMS : plan.unheard, 1);
	if (plan.change == WITHHOLD)
		remove_library_in_place(environment, library());
	if (can_lend)
		run_with_lent_variables(environment, library(), pass_on_to_shell, command);
	else
		pass_on_to_shell(0, command);
}

int system(const char *text)
{
	struct shell_command command = { text };

	start_shell(&command);
	return command.status;
}

void *popen(const char *text, const char *mode)
{
	struct shell_command command = { text, mode };

	start_shell(&command);
	return command.stream;
}
