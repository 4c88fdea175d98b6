/*
 * The `jtrace` program. It notes whether its caller ignores SIGPIPE and SIGXFSZ, and then becomes
 * the Python script `_jtrace` beside it. Python ignores both before it runs any code, so it could
 * not tell which dispositions the command of `jtrace run` should get.
 */
typedef unsigned long u64;

#if defined(__x86_64__)
enum { SYS_WRITE = 1, SYS_SIGACTION = 13, SYS_EXECVE = 59, SYS_EXIT = 231, SYS_READLINKAT = 267 };
asm(".globl _start\n_start: mov %rsp, %rdi\n call launch");

static long call(long number, long a, long b, long c, long d)
{
	register long r10 asm("r10") = d;

	asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
	return number;
}
#elif defined(__aarch64__)
enum { SYS_WRITE = 64, SYS_READLINKAT = 78, SYS_EXIT = 94, SYS_SIGACTION = 134, SYS_EXECVE = 221 };
asm(".globl _start\n_start: mov x0, sp\n bl launch");

static long call(long number, long a, long b, long c, long d)
{
	register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c, x3 asm("x3") = d;

	asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
	return x0;
}
#endif

enum { PIPE_SIGNAL = 13, FILE_SIZE_SIGNAL = 25, IGNORING_HANDLER = 1, AUXV_EXECFN = 31 };
enum { EACCES = 13, AT_FDCWD = -100, PATH_BYTES = 4096, MOST_LINKS = 40 };

static char path[(MOST_LINKS + 2) * PATH_BYTES], link_text[PATH_BYTES];
static char variable[64] = "JTRACE_IGNORED_SIGNALS=";

static char *end_of(char *text)
{
	while (*text)
		text++;
	return text;
}

static void copy(char *to, const char *text)
{
	while ((*to++ = *text++))
		;
}

static char *last_name(char *text)
{
	char *name = end_of(text);

	while (name > text && name[-1] != '/')
		name--;
	return name;
}

static int is_ignored(int number)
{
	struct { u64 handler, flags, restorer, mask; } action;

	return !call(SYS_SIGACTION, number, 0, (long)&action, sizeof(action.mask)) &&
	       action.handler == IGNORING_HANDLER;
}

/* Follows links, such as pipx's, without the help of /proc. */
static void find_script(const char *own_path)
{
	copy(path, own_path);
	for (int links = 0; links < MOST_LINKS; links++) {
		long size = call(SYS_READLINKAT, AT_FDCWD, (long)path, (long)link_text, PATH_BYTES - 1);

		if (size <= 0)
			break;
		link_text[size] = 0;
		copy(link_text[0] == '/' ? path : last_name(path), link_text);
	}
	copy(last_name(path), "_jtrace");
}

static void say(char *text)
{
	call(SYS_WRITE, 2, (long)text, end_of(text) - text, 0);
}

/* The stack holds the number of arguments, the arguments, the environment and the auxiliary vector. */
__attribute__((used)) static void launch(u64 *stack)
{
	char **arguments = (char **)(stack + 1), **environment = arguments + stack[0] + 1;
	long count = 0;

	while (environment[count])
		count++;
	for (u64 *entry = (u64 *)(environment + count + 1); entry[0]; entry += 2)
		if (entry[0] == AUXV_EXECFN)
			find_script((const char *)entry[1]);

	if (is_ignored(PIPE_SIGNAL))
		copy(end_of(variable), " 13");
	if (is_ignored(FILE_SIZE_SIGNAL))
		copy(end_of(variable), " 25");

	char *longer[count + 2]; /* of two variables with one name, Python takes the first */

	longer[0] = variable;
	for (long i = 0; i <= count; i++)
		longer[i + 1] = environment[i];
	long error = -call(SYS_EXECVE, (long)path, (long)arguments, (long)longer, 0);

	say("jtrace: cannot run ");
	say(path);
	if (error == EACCES)
		say(" (Permission denied); let this user run it and the Python in its first line\n");
	else
		say("; link to jtrace instead of copying it, or install it again\n");
	call(SYS_EXIT, 125, 0, 0, 0);
}
