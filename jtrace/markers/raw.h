/* System calls and ELF records for the preloaded library, which has no C library to lean on. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;

#define EXPORT __attribute__((visibility("default")))
#define IMPORT __attribute__((weak, visibility("default")))

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define SWAP(place, old, new) __atomic_compare_exchange_n(&(place), &(old), new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)
#define COUNT(place) ADD(place, 1)

#if defined(__x86_64__)
enum {
	READ = 0, CLOSE = 3, FSTAT = 5, MMAP = 9, MUNMAP = 11, PREAD = 17, PWRITE = 18, SHMAT = 30, NANOSLEEP = 35,
	GETPID = 39, SOCKET = 41, SENDMSG = 46, SETSOCKOPT = 54, SHMDT = 67, GETRUSAGE = 98, GETUID = 102,
	GETGID = 104, GETEUID = 107, GETEGID = 108, GETPPID = 110, PRCTL = 157, GETTID = 186, FUTEX = 202,
	CLOCK_GETTIME = 228, OPENAT = 257, FSTATAT = 262, FACCESSAT = 269, PPOLL = 271, PIPE2 = 293, PRLIMIT = 302,
	SECCOMP = 317,
};

struct file_status { u64 device, inode, links; u32 mode, owner, group; u64 rest[15]; };

static inline long call6(long number, long a, long b, long c, long d, long e, long f)
{
	register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;

	asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
	return number;
}
#elif defined(__aarch64__)
enum {
	FACCESSAT = 48, OPENAT = 56, CLOSE = 57, PIPE2 = 59, READ = 63, PREAD = 67, PWRITE = 68, PPOLL = 73, FSTATAT = 79, FSTAT = 80,
	FUTEX = 98, NANOSLEEP = 101, CLOCK_GETTIME = 113, GETRUSAGE = 165, PRCTL = 167, GETPID = 172, GETPPID = 173,
	GETUID = 174, GETEUID = 175, GETGID = 176, GETEGID = 177, GETTID = 178, SHMAT = 196, SHMDT = 197, SOCKET = 198,
	SETSOCKOPT = 208, SENDMSG = 211, MUNMAP = 215, MMAP = 222, PRLIMIT = 261, SECCOMP = 277,
};

struct file_status { u64 device, inode; u32 mode, links, owner, group; u64 rest[16]; };

static inline long call6(long number, long a, long b, long c, long d, long e, long f)
{
	register long x8 asm("x8") = number, x0 asm("x0") = a, x1 asm("x1") = b, x2 asm("x2") = c,
			 x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = f;

	asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	return x0;
}
#endif

static inline long call(long number, long a, long b, long c, long d, long e)
{
	return call6(number, a, b, c, d, e, 0);
}

enum { AT_FDCWD = -100, O_WRONLY = 1, O_NONBLOCK = 04000, O_CLOEXEC = 02000000 };

struct elf_header {
	u8 magic[4], word_size, identity[11];
	u16 type, machine;
	u32 version;
	u64 entry, segments_at, sections_at;
	u32 flags;
	u16 header_size, segment_size, segment_count, section_size, section_count, names_section;
};
struct elf_section { u32 name, type; u64 flags, address, offset, size; u8 rest[24]; };
struct elf_segment { u32 type, flags; u64 offset, address, physical_address, file_size, size, alignment; };
struct link_map { u64 address; const char *name; u64 dynamic_section; struct link_map *next; };

static inline void copy(void *to, const void *from, u64 size)
{
	for (u64 i = 0; i < size; i++)
		((volatile char *)to)[i] = ((const char *)from)[i];
}

static inline u64 text_bytes(const char *text)
{
	u64 size = 0;

	while (text[size])
		size++;
	return size;
}

static inline int starts_with(const char *text, const char *prefix, int size)
{
	for (int i = 0; i < size; i++)
		if (text[i] != prefix[i])
			return 0;
	return 1;
}

static inline int is_same_text(const char *one, const char *other)
{
	for (; *one == *other; one++, other++)
		if (!*one)
			return 1;
	return 0;
}

/* What follows the prefix, or null if the text does not start with it. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
	while (*prefix)
		if (*text++ != *prefix++)
			return 0;
	return text;
}

static inline const char *find_variable(char **environment, const char *prefix, int size)
{
	for (; *environment; environment++)
		if (starts_with(*environment, prefix, size))
			return *environment + size;
	return "";
}

#define VARIABLE(environment, name) find_variable(environment, name "=", sizeof(name))

/* Moves the text on, past the number and one more character. */
static inline u64 take_number(const char **text)
{
	u64 number = 0;

	while (**text >= '0' && **text <= '9')
		number = 10 * number + *(*text)++ - '0';
	*text += !!**text;
	return number;
}
