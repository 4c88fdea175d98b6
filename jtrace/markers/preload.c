/*
 * Preloaded into the programs under `jtrace run`. It shows each file that a program loads to
 * hold.c, for a tracer with BPF, and to channel.c, for one without.
 *
 * It makes its own system calls and allocates nothing. The few functions that it wraps pass each call
 * on. LD_AUDIT would be the obvious tool, but it makes glibc size thread-local storage too early:
 * rustc, jemalloc and ThreadSanitizer then fail to load.
 */
#include "preload.h"

#define MAX_NOTE_BYTES (4 << 20)

enum { LINE_BUFFERED = 1, AT_BASE = 7, SHT_NOTE = 7 };

/* glibc's; with another C library they are null, and no file is seen. */
extern IMPORT struct { int version; struct link_map *objects; } _r_debug;
extern IMPORT char **__environ;
extern IMPORT u64 getauxval(u64);
extern IMPORT void *stdout;
extern IMPORT int setvbuf(void *, char *, int, u64);

static struct link_map *last_at_start;
static int is_holding;
static u64 token_pipe_inode;

/* On a pipe, stdio would keep a token until its buffer was full. */
static void flush_each_line(void)
{
	struct file_status status;

	if (token_pipe_inode && &stdout && setvbuf && !call(FSTAT, 1, (long)&status, 0, 0, 0) &&
	    status.inode == token_pipe_inode)
		setvbuf(stdout, 0, LINE_BUFFERED, 0);
}

u64 find_section(int file, section_test *passes)
{
	struct elf_header header;
	struct elf_section sections[32];

	if (call(PREAD, file, (long)&header, sizeof(header), 0, 0) != sizeof(header))
		return 0;
	for (int first = 0; first < header.section_count; first += 32) {
		long size = call(PREAD, file, (long)sections, sizeof(sections),
				 header.sections_at + first * sizeof(*sections), 0);

		for (long i = 0; i < size / (long)sizeof(*sections) && first + i < header.section_count; i++)
			if (passes(file, &header, &sections[i]))
				return sections[i].address + 1;
	}
	return 0;
}

static int names_provider(int file, const struct elf_header *header, const struct elf_section *notes)
{
	static const char provider[] = "jtrace";
	char chunk[2048];

	if (notes->type != SHT_NOTE || notes->flags & SHF_ALLOC)
		return 0;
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

int has_marker_notes(int file)
{
	return find_section(file, names_provider) != 0;
}

static long open_file(const char *path)
{
	return call(OPENAT, AT_FDCWD, (long)path, O_CLOEXEC, 0, 0);
}

static long open_program(const struct link_map *program, char *buffer, long room)
{
	/* Where the loader was run as a command, as in `ld.so PROGRAM`, the kernel takes it for the program. */
	if (getauxval && !getauxval(AT_BASE))
		return open_file(mapped_path(program->dynamic_section, buffer, room));
	/* Valgrind redirects only this link to the program. It is gone once the main thread has ended. */
	long file = open_file("/proc/self/exe");

	return file >= 0 ? file : open_file("/proc/thread-self/exe");
}

static void visit_object(const struct link_map *object, void (*visit)(const struct link_map *, int))
{
	char buffer[object->name && object->name[0] ? 1 : MAX_PATH_BYTES];

	if (!object->name || starts_with(object->name, "linux-vdso.", 11))
		return;
	long file = object->name[0] ? open_file(object->name) : open_program(object, buffer, sizeof(buffer));

	if (file >= 0) {
		visit(object, file);
		call(CLOSE, file, 0, 0, 0, 0);
	}
}

void visit_objects(void (*visit)(const struct link_map *object, int file))
{
	for (struct link_map *object = &_r_debug ? _r_debug.objects : 0; object; object = object->next)
		visit_object(object, visit);
}

static void show_to_tracers(const struct link_map *object, int file)
{
	if (is_holding)
		hold_for(object, file);
	if (is_listening())
		connect_markers(object, file);
}

static int show_new_object(const struct link_map *object)
{
	if (!begin_calls())
		return 0;
	int is_safe = is_surely_unfiltered();

	if (is_safe)
		visit_object(object, show_to_tracers);
	end_calls();
	return is_safe;
}

static void start(char **environment)
{
	if (!&_r_debug || !environment || last_at_start)
		return;
	for (last_at_start = _r_debug.objects; last_at_start->next;)
		last_at_start = last_at_start->next;
	const char *inode = VARIABLE(environment, "JTRACE_TOKENS");

	token_pipe_inode = take_number(&inode);
	is_holding = find_holding_tracer(environment);
	int has_tracer = find_channel(environment) || is_holding;

	save_variables(environment);
	remove_lent_variables(environment);
	watch_sandbox();
	if (has_tracer && is_surely_unfiltered())
		visit_objects(show_to_tracers);
}

/* Only glibc passes these arguments. */
__attribute__((constructor)) static void at_start(int argc, char **argv, char **environment)
{
	if (!&_r_debug || !environment)
		return;
	start(environment);
	if (may_make_calls())
		flush_each_line();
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
		start(__environ);
	if (!last_at_start || !last_at_start->next || !(is_holding || is_listening()))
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
	if (is_new && !show_new_object(nearest))
		count_unheard(may_make_calls() ? UNREACHED_PROGRAMS : SANDBOXED_LOADS, 1);
}

EXPORT const char *__asan_default_options(void)
{
	return ASAN_OPTION;
}
