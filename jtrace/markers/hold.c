/*
 * Preloaded into the programs under `jtrace run`. When a file with jtrace markers has been loaded,
 * this hands it to the tracer and waits until its probes are live. Other files never wait. The wait
 * ends when the far end of a pipe closes, as it does when the tracer dies, or at a time limit.
 *
 * It wraps no function, and calls libc only to flush tokens, so it cannot change what the program
 * does. LD_AUDIT would be the obvious tool, but it makes glibc size thread-local storage too early:
 * rustc, jemalloc and ThreadSanitizer then fail to load.
 */

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;

#define EXPORT __attribute__((visibility("default")))
#define HOLD_LIMIT_S 2
/*
 * The value is the socket's abstract name and then a secret, of this many characters each. A star
 * after them asks for every file to be held.
 */
#define VARIABLE "JTRACE_HOLD="
#define PART_CHARS 32
/* The inode number of the pipe on which the tracer looks for tokens. */
#define TOKENS_VARIABLE "JTRACE_TOKENS="
#define MAX_NOTE_BYTES (4 << 20)

#if defined(__x86_64__)
enum { CLOSE = 3, FSTAT = 5, PREAD = 17, SOCKET = 41, SENDMSG = 46, SETSOCKOPT = 54, OPENAT = 257, PPOLL = 271, PIPE2 = 293 };

static long call(long number, long a, long b, long c, long d, long e)
{
	register long r10 asm("r10") = d, r8 asm("r8") = e;

	asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8) : "rcx", "r11", "memory");
	return number;
}
#elif defined(__aarch64__)
enum { OPENAT = 56, CLOSE = 57, PIPE2 = 59, PREAD = 67, PPOLL = 73, FSTAT = 80, SOCKET = 198, SETSOCKOPT = 208, SENDMSG = 211 };

static long call(long number, long a, long b, long c, long d, long e)
{
	register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c,
			 x3 asm("x3") = d, x4 asm("x4") = e;

	asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
	return x0;
}
#endif

enum {
	AT_FDCWD = -100, O_CLOEXEC = 02000000, EINTR = 4, POLLIN = 1, SHT_NOTE = 7, SHF_ALLOC = 2,
	AF_UNIX = 1, SOCK_DGRAM = 2, SOL_SOCKET = 1, SCM_RIGHTS = 1, SO_SNDTIMEO = 21, MSG_NOSIGNAL = 0x4000,
	LINE_BUFFERED = 1,
};

struct elf_header { u8 start[40]; u64 sections_at; u8 middle[12]; u16 section_count, names_section; };
struct elf_section { u32 name, type; u64 flags, address, offset, size; u8 rest[24]; };
struct link_map { u64 address; const char *name; u64 dynamic_section; struct link_map *next; };

/* glibc's; with another C library they are null, and nothing is held. */
extern struct { int version; struct link_map *objects; } _r_debug __attribute__((weak, visibility("default")));
extern char **__environ __attribute__((weak, visibility("default")));
extern void *stdout __attribute__((weak, visibility("default")));
extern int setvbuf(void *, char *, int, u64) __attribute__((weak, visibility("default")));

static struct { u16 family; char abstract, name[PART_CHARS]; } __attribute__((packed)) tracer;
static char secret[PART_CHARS];
static int holds_every_file;
static struct link_map *last_at_start;

static int starts_with(const char *text, const char *prefix, int size)
{
	for (int i = 0; i < size; i++)
		if (text[i] != prefix[i])
			return 0;
	return 1;
}

static const char *find_variable(char **environment, const char *prefix, int size)
{
	for (; *environment; environment++)
		if (starts_with(*environment, prefix, size))
			return *environment + size;
	return "";
}

/* Copied now, because programs overwrite their environment to set their title. */
static void find_tracer(char **environment)
{
	const char *value = find_variable(environment, VARIABLE, sizeof(VARIABLE) - 1);

	for (int i = 0; i < 2 * PART_CHARS; i++) {
		if (!value[i])
			return;
		*(i < PART_CHARS ? &tracer.name[i] : &secret[i - PART_CHARS]) = value[i];
	}
	holds_every_file = value[2 * PART_CHARS] == '*';
	tracer.family = AF_UNIX;
}

/* On a pipe, stdio would keep a token until its buffer was full. */
static void flush_each_line(char **environment)
{
	const char *digits = find_variable(environment, TOKENS_VARIABLE, sizeof(TOKENS_VARIABLE) - 1);
	struct { u64 device, inode, rest[18]; } status;
	u64 inode = 0;

	while (*digits)
		inode = 10 * inode + *digits++ - '0';
	if (inode && &stdout && setvbuf && !call(FSTAT, 1, (long)&status, 0, 0, 0) && status.inode == inode)
		setvbuf(stdout, 0, LINE_BUFFERED, 0);
}

static int names_provider(int file, const struct elf_section *notes)
{
	static const char provider[] = "jtrace";
	char chunk[2048];

	for (u64 at = 0; at < notes->size && at < MAX_NOTE_BYTES; at += sizeof(chunk) - sizeof(provider)) {
		u64 left = notes->size - at;
		long size = call(PREAD, file, (long)chunk, left < sizeof(chunk) ? left : sizeof(chunk),
				 notes->offset + at, 0);

		for (long i = 0; i + (long)sizeof(provider) <= size; i++)
			if (starts_with(chunk + i, provider, sizeof(provider)))
				return 1;
	}
	return 0;
}

static int has_markers(int file)
{
	struct elf_header header;
	struct elf_section sections[32];

	if (call(PREAD, file, (long)&header, sizeof(header), 0, 0) != sizeof(header))
		return 0;
	for (int first = 0; first < header.section_count; first += 32) {
		long size = call(PREAD, file, (long)sections, sizeof(sections),
				 header.sections_at + first * sizeof(*sections), 0);

		for (long i = 0; i < size / (long)sizeof(*sections) && first + i < header.section_count; i++)
			if (sections[i].type == SHT_NOTE && !(sections[i].flags & SHF_ALLOC) &&
			    names_provider(file, &sections[i]))
				return 1;
	}
	return 0;
}

static int send_to_tracer(int file, int release)
{
	struct { const void *data; u64 size; } body = { secret, sizeof(secret) };
	struct { u64 size; int level, type, files[2]; } rights = {
		sizeof(rights), SOL_SOCKET, SCM_RIGHTS, { file, release }
	};
	struct { void *name; u64 name_size; void *parts; u64 part_count; void *control; u64 control_size, flags; }
		message = { &tracer, sizeof(tracer), &body, 1, &rights, sizeof(rights), 0 };
	long limit[2] = { HOLD_LIMIT_S, 0 };
	long socket = call(SOCKET, AF_UNIX, SOCK_DGRAM | O_CLOEXEC, 0, 0, 0);

	if (socket < 0)
		return 0;
	call(SETSOCKOPT, socket, SOL_SOCKET, SO_SNDTIMEO, (long)limit, sizeof(limit));
	long sent = call(SENDMSG, socket, (long)&message, MSG_NOSIGNAL, 0, 0);
	call(CLOSE, socket, 0, 0, 0, 0);
	return sent > 0;
}

static void wait_for_probes(int file)
{
	int pipe[2];

	if (call(PIPE2, (long)pipe, O_CLOEXEC, 0, 0, 0) < 0)
		return;
	int sent = send_to_tracer(file, pipe[1]);
	call(CLOSE, pipe[1], 0, 0, 0, 0);

	struct { int file; short events, ready; } released = { pipe[0], POLLIN, 0 };
	long left[2] = { HOLD_LIMIT_S, 0 }; /* the system call counts this down */
	while (sent && call(PPOLL, (long)&released, 1, (long)left, 0, 0) == -EINTR)
		;
	call(CLOSE, pipe[0], 0, 0, 0, 0);
}

static void hold_for(const struct link_map *object)
{
	if (!tracer.family || !object->name || starts_with(object->name, "linux-vdso.", 11))
		return;
	const char *path = object->name[0] ? object->name : "/proc/self/exe";
	long file = call(OPENAT, AT_FDCWD, (long)path, O_CLOEXEC, 0, 0);

	if (file < 0)
		return;
	if (holds_every_file || has_markers(file))
		wait_for_probes(file);
	call(CLOSE, file, 0, 0, 0, 0);
}

static void hold_at_start(char **environment)
{
	if (!&_r_debug || !environment || last_at_start)
		return;
	find_tracer(environment);
	for (struct link_map *object = _r_debug.objects; object; object = object->next) {
		hold_for(object);
		last_at_start = object;
	}
}

/* Only glibc passes these arguments. */
__attribute__((constructor)) static void at_start(int argc, char **argv, char **environment)
{
	if (!&_r_debug || !environment)
		return;
	flush_each_line(environment);
	hold_at_start(environment);
}

/*
 * The start-up code of every shared library calls this profiling hook, if it exists, before the
 * library's constructors. That is how a dlopen is seen.
 */
EXPORT void __gmon_start__(void)
{
	u64 caller = (u64)__builtin_return_address(0);
	struct link_map *nearest = 0;
	int is_new = 0, past_start = 0;

	if (&__environ)
		hold_at_start(__environ);
	if (!last_at_start || !last_at_start->next)
		return;
	/* An object's dynamic section lies after its code. */
	for (struct link_map *object = _r_debug.objects; object; object = object->next) {
		if (object->dynamic_section > caller &&
		    (!nearest || object->dynamic_section < nearest->dynamic_section)) {
			nearest = object;
			is_new = past_start;
		}
		past_start |= object == last_at_start;
	}
	if (is_new)
		hold_for(nearest);
}

/* AddressSanitizer refuses to start behind a preloaded library, for fear of wrapped functions. */
EXPORT const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
