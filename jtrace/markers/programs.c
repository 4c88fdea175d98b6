/* Foretells what the loader of a program that is about to be executed will make of this library. */
#include "preload.h"

#define ELF_MAGIC "\177ELF"
/* The kernel's limits: on a script's first line, and on scripts that are each other's interpreters. */
#define FIRST_LINE_BYTES 256
#define MAX_SCRIPT_DEPTH 5

enum { PT_INTERP = 3, AT_EMPTY_PATH = 0x1000, R_OK = 4, X_OK = 1, READ_AND_EXECUTE = 5, MAP_PRIVATE = 2 };
enum { S_IFMT = 0170000, S_IFREG = 0100000, S_ISUID = 04000, S_ISGID = 02000 };

/* This library's own. */
extern __attribute__((visibility("hidden"))) const struct elf_header __ehdr_start;

static int names_glibc_loader(const char *path)
{
	const char *name = path;

	for (; *path; path++)
		if (*path == '/')
			name = path + 1;
	return after_prefix(name, "ld-linux") || is_same_text(name, "ld.so");
}

/* The loader then ignores LD_PRELOAD. */
static int changes_identity(const struct file_status *status)
{
	long user = status->mode & S_ISUID ? status->owner : call(GETEUID, 0, 0, 0, 0, 0);
	long group = status->mode & S_ISGID ? status->group : call(GETEGID, 0, 0, 0, 0, 0);

	return user != call(GETUID, 0, 0, 0, 0, 0) || group != call(GETGID, 0, 0, 0, 0, 0);
}

static enum reception reception_by_elf(int file, const struct elf_header *header, const char *path)
{
	struct elf_segment segment;
	char loader[256];

	if (header->word_size != __ehdr_start.word_size || header->machine != __ehdr_start.machine)
		return REFUSES;
	for (int i = 0; i < header->segment_count; i++) {
		if (call(PREAD, file, (long)&segment, sizeof(segment), header->segments_at + i * sizeof(segment), 0) !=
		    sizeof(segment))
			break;
		if (segment.type == PT_INTERP) {
			long size = call(PREAD, file, (long)loader, sizeof(loader) - 1, segment.offset, 0);

			loader[size > 0 ? size : 0] = 0;
			return names_glibc_loader(loader) ? LOADS : IGNORES;
		}
	}
	if (names_glibc_loader(path))
		return LOADS;
	return is_listening() && has_marker_notes(file) ? IGNORES : NEEDS_NOTHING;
}

/* Cuts the line after the interpreter's path. */
static const char *interpreter_in(char *first_line)
{
	char *start = first_line + 2, *end;

	while (*start == ' ' || *start == '\t')
		start++;
	for (end = start; *end && *end != ' ' && *end != '\t' && *end != '\n';)
		end++;
	*end = 0;
	return start;
}

/* A descriptor that is made for fexecve may not be one that can be read. */
static long open_again(int file)
{
	char path[] = "/proc/thread-self/fd/0123456789", *digits = path + sizeof("/proc/thread-self/fd/") - 1;
	int count = 1;

	for (int rest = file; rest >= 10; rest /= 10)
		count++;
	for (digits[count] = 0; count; file /= 10)
		digits[--count] = '0' + file % 10;
	return call(OPENAT, AT_FDCWD, (long)path, O_CLOEXEC, 0, 0);
}

static enum reception reception_at_depth(int folder, const char *path, int is_own_exec, int depth)
{
	union { struct elf_header elf; char line[FIRST_LINE_BYTES + 1]; } start;
	struct file_status status;
	enum reception reception = NEEDS_NOTHING;

	/* Opening a pipe or a device could block, or have effects. */
	if (call(FSTATAT, folder, (long)path, (long)&status, AT_EMPTY_PATH, 0) || (status.mode & S_IFMT) != S_IFREG)
		return NEEDS_NOTHING;
	long file = *path ? call(OPENAT, folder, (long)path, O_CLOEXEC, 0, 0) : open_again(folder);

	if (file < 0)
		return IGNORES;
	long size = call(PREAD, file, (long)&start, FIRST_LINE_BYTES, 0, 0);

	start.line[size > 0 ? size : 0] = 0;
	if (size >= (long)sizeof(start.elf) && after_prefix(start.line, ELF_MAGIC)) {
		reception = reception_by_elf(file, &start.elf, path);
		if (reception == LOADS && changes_identity(&status))
			reception = IGNORES;
		if (is_own_exec && reception != LOADS && reception != REFUSES)
			hold_before_exec(file);
	}
	call(CLOSE, file, 0, 0, 0, 0);
	if (after_prefix(start.line, "#!") && depth < MAX_SCRIPT_DEPTH)
		return reception_at_depth(AT_FDCWD, interpreter_in(start.line), is_own_exec, depth + 1);
	return reception;
}

enum reception reception_at(int folder, const char *path, int is_own_exec)
{
	return reception_at_depth(folder, path, is_own_exec, 0);
}

static int is_executable_file(const char *path)
{
	struct file_status status;

	return !call(FSTATAT, AT_FDCWD, (long)path, (long)&status, 0, 0) && (status.mode & S_IFMT) == S_IFREG &&
	       !call(FACCESSAT, AT_FDCWD, (long)path, X_OK, 0, 0);
}

enum reception reception_in_folders(const char *name, const char *folders, int is_own_exec)
{
	u64 name_bytes = text_bytes(name), list_bytes = text_bytes(folders);

	for (u64 i = 0; i < name_bytes; i++)
		if (name[i] == '/')
			return reception_at(AT_FDCWD, name, is_own_exec);
	char path[list_bytes + name_bytes < MAX_PATH_BYTES ? list_bytes + name_bytes + 2 : MAX_PATH_BYTES];

	for (u64 start = 0, end; start <= list_bytes; start = end + 1) {
		for (end = start; folders[end] && folders[end] != ':';)
			end++;
		u64 size = end - start;

		if (size + name_bytes + 2 > sizeof(path))
			continue;
		copy(path, folders + start, size);
		if (size) /* an empty entry is the working folder */
			path[size++] = '/';
		copy(path + size, name, name_bytes + 1);
		if (is_executable_file(path))
			return reception_at(AT_FDCWD, path, is_own_exec);
	}
	return NEEDS_NOTHING;
}

/* faccessat answers without the capabilities that the exec will drop. mmap finds a mount with noexec. */
int can_load_library(const char *path)
{
	struct elf_header header;

	if (call(FACCESSAT, AT_FDCWD, (long)path, R_OK, 0, 0))
		return 0;
	long file = call(OPENAT, AT_FDCWD, (long)path, O_CLOEXEC | O_NONBLOCK, 0, 0), address = -1;

	if (file < 0)
		return 0;
	if (call(PREAD, file, (long)&header, sizeof(header), 0, 0) == sizeof(header) &&
	    starts_with((char *)&header, (char *)&__ehdr_start, sizeof(header)))
		address = call(MMAP, 0, 1, READ_AND_EXECUTE, MAP_PRIVATE, file);
	if (address >= 0)
		call(MUNMAP, address, 1, 0, 0, 0);
	call(CLOSE, file, 0, 0, 0, 0);
	return address >= 0;
}
