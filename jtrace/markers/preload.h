/* What the parts of the preloaded library ask of each other. */
#pragma once

#include "kinds.h"
#include "raw.h"

#define MAX_PATH_BYTES 4096
/* AddressSanitizer refuses to start behind a preloaded library, for fear of wrapped functions. */
#define ASAN_OPTION "verify_asan_link_order=0"

enum { SHF_WRITE = 1, SHF_ALLOC = 2 };

struct filter_step { u16 code; u8 if_true, if_false; u32 operand; };
struct seccomp_filter { u16 count; const struct filter_step *steps; };

typedef int section_test(int file, const struct elf_header *header, const struct elf_section *section);

/* The address of the first section that passes, plus one, so that 0 is none. */
u64 find_section(int file, section_test *passes);
/* Whether the file has SDT notes of the provider jtrace. */
int has_marker_notes(int file);
void visit_objects(void (*visit)(const struct link_map *object, int file));

/* Both return whether the environment names a tracer of their kind. */
int find_holding_tracer(char **environment);
int find_channel(char **environment);

void hold_for(const struct link_map *object, int file);
/* For a program that will not load this library. */
void hold_before_exec(int file);
int is_listening(void);
void connect_markers(const struct link_map *object, int file);
void tell_of_process(enum kind kind);
/* Why a program that is executed now could not join every ring that this process is in, or HEARD. */
enum unheard obstacle_to_joining(void);
/* Whether the filter allows every call that a marker makes. */
int allows_markers(const struct seccomp_filter *filter);
/* It makes no call, and ignores HEARD. */
void count_unheard(enum unheard cause, long amount);

/* symbols.c */

/* The definition that the program would call without this library, or null. It makes no call and takes no lock. */
void *next_function(const char *name);
void *vdso_function(const char *name);
/* This library. */
const struct link_map *own_object(void);
/* Whether libc's functions come before this library's wrappers, as they do where a session has loaded it. */
int is_behind_libc(void);

typedef void *wrapper_finder(const char *name);

/* Points the object's calls of each function that has a wrapper at that wrapper. */
void redirect_imports(const struct link_map *object, wrapper_finder *wrapper_of);

/* The next definition of a function that this library wraps, looked up once. */
#define NEXT(function) ({ static void *next_; (__typeof__(&function))(next_ ?: (next_ = next_function(#function))); })

/* proc.c */

struct process_status { u64 seccomp_filters, rss_bytes, peak_bytes, threads; };

/* Shows each line, cut to fit the buffer, until `visit` returns true. Returns whether there was a line. */
int read_lines(const char *path, char *buffer, long room, int (*visit)(const char *line, void *context), void *context);
/* The calling thread's. Returns whether /proc gave it. */
int read_status(struct process_status *status);
/* How far the monotonic clock is ahead of the machine's, in a process that has just begun. */
long read_clock_offset_ns(void);
/* The path of the file that is mapped at the address, within the buffer; or an empty one. */
const char *mapped_path(u64 address, char *buffer, long room);

/* sandbox.c */

void watch_sandbox(void);
/* Makes the object call the wrappers that learn of a filter, where the loader has not. */
void watch_sandbox_in(const struct link_map *object);
/* Says that a tracer runs under this many seccomp filters, which therefore allow this library's calls. */
void trust_filters(u64 count);
/* For a session, whose tracer starts under the filters that the program has by then. */
void trust_present_filters(void);
/* False once the process may be under a seccomp filter, or strict mode, that no tracer has. It makes no call. */
int may_make_calls(void);
/*
 * The same, but it also asks /proc, with openat, read and close alone, and so finds a filter that was
 * installed without libc. Without /proc it is false. Ask it before any other call, where 15 µs do not matter.
 */
int is_surely_unfiltered(void);
/* Reads the status as above, and returns may_make_calls(). Without /proc the status is all zeros. */
int check_status(struct process_status *status);
/* Between these two, another thread's filter for all threads waits. If the first is false, make no call and skip the second. */
int begin_calls(void);
void end_calls(void);
/* As begin_calls, for the calls of a marker alone, which a filter may be known to allow. */
int begin_marker_calls(void);
/* Whether the process has taken the step that precedes a filter. */
int is_preparing_sandbox(void);

/* filters.c */

int filter_allows(const struct seccomp_filter *filter, u32 number);

/* programs.c */

/* What a program does with an LD_PRELOAD that names this library. */
enum reception {
	LOADS,
	REFUSES, /* its loader prints an error, as it is built for another machine */
	IGNORES, /* or is not reached by it: it is static, setuid, not built on glibc, or cannot be read */
	NEEDS_NOTHING, /* it is static and has no markers to be heard, or is no program at all */
};

/* An empty path stands for the descriptor itself. */
/* With `is_own_exec`, this process is about to become the program, and waits for its probes if it cannot later. */
enum reception reception_at(int folder, const char *path, int is_own_exec);
/* The folders are a list like PATH. */
enum reception reception_in_folders(const char *name, const char *folders, int is_own_exec);
/* Whether a program that is executed now would find this library there. */
int can_load_library(const char *path);

/* variables.c */

typedef int environment_user(char **environment, void *context);

void save_variables(char **environment);
void remove_lent_variables(char **environment);
int lacks_variables(char **environment, const char *library);
/* Whether the environment is that of ldd, which would list this library. */
int lists_libraries(char **environment);
void remove_library_in_place(char **environment, const char *library);
/* Both call `run` with a changed copy, and return what it does. */
int run_without_library(char **given, const char *library, environment_user *run, void *context);
int run_with_lent_variables(char **given, const char *library, environment_user *run, void *context);
