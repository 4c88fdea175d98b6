/*
 * The environment of a program that is about to be executed.
 *
 * One that cannot load this library must not be told to. One that can, but whose parent has dropped
 * jtrace's variables, is lent them, and takes them out again as it starts. They go around its own:
 *
 *   ASAN_OPTIONS=...            first, because AddressSanitizer reads the first of that name
 *   its own variables
 *   LD_PRELOAD=..., JTRACE_...  last, because the loader reads the last
 *   JTRACE_LENT=FIRST,LAST      how many were put at each end
 */
#include "preload.h"

#define PRELOAD "LD_PRELOAD="
#define ASAN "ASAN_OPTIONS="
#define LENT "JTRACE_LENT="
#define SAVED_COUNT 3
#define SAVED_BYTES 320
/* The new environment is built on the stack, which may be a thread's small one. */
#define MAX_ENTRIES 4096
#define MAX_TEXT_BYTES 8192

enum { AT_IGNORE = 1 };

static const char *const saved_prefixes[SAVED_COUNT] = { "JTRACE_HOLD=", "JTRACE_CHANNEL=", "JTRACE_TOKENS=" };
/* Copied, because programs overwrite their environment to set their title. */
static char saved[SAVED_COUNT][SAVED_BYTES];

static char *first_entry(char **environment, const char *prefix)
{
	for (; *environment; environment++)
		if (after_prefix(*environment, prefix))
			return *environment;
	return 0;
}

static char *last_entry(char **environment, const char *prefix)
{
	char *last = 0;

	for (; *environment; environment++)
		if (after_prefix(*environment, prefix))
			last = *environment;
	return last;
}

static u64 count_entries(char **environment)
{
	u64 count = 0;

	while (environment[count])
		count++;
	return count;
}

void save_variables(char **environment)
{
	for (int i = 0; i < SAVED_COUNT; i++) {
		const char *entry = first_entry(environment, saved_prefixes[i]);

		if (entry && text_bytes(entry) < SAVED_BYTES)
			copy(saved[i], entry, text_bytes(entry));
	}
}

/* With several copies of this library, as under nested traces, each may have lent some. */
void remove_lent_variables(char **environment)
{
	const u64 given_count = count_entries(environment);
	u64 count = given_count;
	const char *counts;

	while (count && (counts = after_prefix(environment[count - 1], LENT))) {
		u64 first = take_number(&counts), last = take_number(&counts);

		if (!last || first + last > count)
			break;
		count -= first + last;
		for (u64 i = 0; i < count; i++)
			environment[i] = environment[i + first];
	}
	/* Some runtimes look for the auxiliary vector behind the environment. They skip these pairs. */
	for (u64 i = count; i < given_count; i++)
		environment[i] = (i - count) % 2 ? (char *)AT_IGNORE : 0;
}

/* Where the list names the word, or null. */
static char *find_word(char *list, const char *word)
{
	for (char *at = list; *at; at++) {
		const char *rest = at == list || at[-1] == ':' || at[-1] == ' ' ? after_prefix(at, word) : 0;

		if (rest && (!*rest || *rest == ':' || *rest == ' '))
			return at;
	}
	return 0;
}

static void remove_word(char *list, const char *word)
{
	for (char *at; (at = find_word(list, word));) {
		char *rest = at + text_bytes(word);

		if (at > list)
			at--;
		else if (*rest)
			rest++;
		copy(at, rest, text_bytes(rest) + 1);
	}
}

static int names_word(char *entry, const char *prefix, const char *word)
{
	return entry && find_word(entry + text_bytes(prefix), word);
}

static int names_library(char **environment, const char *library)
{
	return names_word(last_entry(environment, PRELOAD), PRELOAD, library);
}

int lacks_variables(char **environment, const char *library)
{
	int has_tracer = 0, lacks = !names_library(environment, library);

	for (int i = 0; i < SAVED_COUNT; i++) {
		has_tracer |= saved[i][0];
		lacks |= saved[i][0] && !first_entry(environment, saved_prefixes[i]);
	}
	return has_tracer && (lacks || !names_word(first_entry(environment, ASAN), ASAN, ASAN_OPTION));
}

int lists_libraries(char **environment)
{
	return first_entry(environment, "LD_TRACE_LOADED_OBJECTS=") != 0;
}

void remove_library_in_place(char **environment, const char *library)
{
	if (names_library(environment, library))
		remove_word(last_entry(environment, PRELOAD) + sizeof(PRELOAD) - 1, library);
}

int run_without_library(char **given, const char *library, environment_user *run, void *context)
{
	char *preload = last_entry(given, PRELOAD);
	u64 count = 0;

	if (!names_library(given, library) || count_entries(given) > MAX_ENTRIES || text_bytes(preload) > MAX_TEXT_BYTES)
		return run(given, context);
	char *entries[count_entries(given) + 1], others[text_bytes(preload) + 1];

	copy(others, preload, sizeof(others));
	remove_word(others + sizeof(PRELOAD) - 1, library);
	for (; *given; given++)
		if (*given != preload)
			entries[count++] = *given;
		else if (!is_same_text(others, PRELOAD))
			entries[count++] = others;
	entries[count] = 0;
	return run(entries, context);
}

/* The entry, or an empty one with that prefix, with the word added to its list. */
static char *with_word(char *text, const char *entry, const char *prefix, const char *word)
{
	u64 size = text_bytes(entry ?: prefix);

	copy(text, entry ?: prefix, size);
	if (size > text_bytes(prefix))
		text[size++] = ':';
	copy(text + size, word, text_bytes(word) + 1);
	return text;
}

int run_with_lent_variables(char **given, const char *library, environment_user *run, void *context)
{
	char *preload = last_entry(given, PRELOAD), *asan = first_entry(given, ASAN);
	u64 preload_bytes = text_bytes(preload ?: PRELOAD) + text_bytes(library) + 2;
	u64 asan_bytes = text_bytes(asan ?: ASAN) + sizeof(ASAN_OPTION) + 1;
	u64 given_count = count_entries(given), count = 0;

	if (given_count > MAX_ENTRIES || preload_bytes + asan_bytes > MAX_TEXT_BYTES)
		return run(given, context);
	char *entries[given_count + SAVED_COUNT + 5], new_preload[preload_bytes], new_asan[asan_bytes];
	char counts[] = LENT "0,0";

	if (!names_word(asan, ASAN, ASAN_OPTION))
		entries[count++] = with_word(new_asan, asan, ASAN, ASAN_OPTION);
	u64 first = count;

	for (u64 i = 0; i < given_count; i++)
		entries[count++] = given[i];
	if (!names_library(given, library))
		entries[count++] = with_word(new_preload, preload, PRELOAD, library);
	for (int i = 0; i < SAVED_COUNT; i++)
		if (saved[i][0] && !first_entry(given, saved_prefixes[i]))
			entries[count++] = saved[i];
	/* An even number are lent, so that they can become pairs of the auxiliary vector. */
	do
		entries[count++] = counts;
	while ((count - given_count) % 2);
	entries[count] = 0;
	counts[sizeof(LENT) - 1] += first;
	counts[sizeof(LENT) + 1] += count - given_count - first;
	return run(entries, context);
}
