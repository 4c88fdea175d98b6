/*
 * Finds functions in the loaded objects' own tables. dlsym will not do: it takes a lock, may allocate,
 * clears the program's dlerror, and before glibc 2.34 is not always there.
 */
#include "preload.h"

enum { DT_HASH = 4, DT_STRTAB = 5, DT_SYMTAB = 6, DT_GNU_HASH = 0x6ffffef5, DT_VERSYM = 0x6ffffff0 };
enum { DT_PLTRELSZ = 2, DT_RELA = 7, DT_RELASZ = 8, DT_JMPREL = 23 };
enum { STT_FUNC = 2, OLD_VERSION = 0x8000 };
#ifdef __x86_64__
enum { GLOB_DAT = 6, JUMP_SLOT = 7 };
#else
enum { GLOB_DAT = 1025, JUMP_SLOT = 1026 };
#endif

struct elf_symbol { u32 name; u8 kind, visibility; u16 section; u64 value, size; };
struct elf_relocation { u64 address; u32 type, symbol; long addend; };
struct loader_state { int version; struct link_map *objects; };

/* glibc's and musl's. */
extern IMPORT struct loader_state _r_debug, *_dl_debug_addr;
extern __attribute__((visibility("hidden"))) char _DYNAMIC[];

static const struct link_map *first_object(void)
{
	return &_r_debug ? _r_debug.objects : &_dl_debug_addr ? _dl_debug_addr->objects : 0;
}

static u64 dynamic_value(const struct link_map *object, u64 tag)
{
	for (const u64 *entry = (u64 *)object->dynamic_section; entry && entry[0]; entry += 2)
		if (entry[0] == tag)
			return entry[1];
	return 0;
}

static const void *find_table(const struct link_map *object, u64 tag)
{
	u64 address = dynamic_value(object, tag);

	/* glibc relocates the entry, unless the section is read-only. */
	return (void *)(address && address < object->address ? object->address + address : address);
}

/* The symbols from `first` up to `end` are the only ones that can have the name. */
static void find_candidates(const struct link_map *object, const char *name, u32 *first, u32 *end)
{
	const struct { u32 bucket_count, first_symbol, filter_words, shift; u64 filter[]; } *table =
		find_table(object, DT_GNU_HASH);
	const u32 *old_table = find_table(object, DT_HASH);
	u32 hash = 5381;

	*first = 0;
	*end = !table && old_table ? old_table[1] : 0;
	if (!table || !table->bucket_count)
		return;
	for (; *name; name++)
		hash = 33 * hash + (u8)*name;
	const u32 *buckets = (u32 *)&table->filter[table->filter_words];
	const u32 *hashes = buckets + table->bucket_count;

	*first = *end = buckets[hash % table->bucket_count];
	while (*first && !(hashes[(*end)++ - table->first_symbol] & 1))
		;
}

static void *find_function(const struct link_map *object, const char *name)
{
	const struct elf_symbol *symbols = find_table(object, DT_SYMTAB);
	const char *names = find_table(object, DT_STRTAB);
	const u16 *versions = find_table(object, DT_VERSYM);
	u32 i, end;

	for (find_candidates(object, name, &i, &end); i < end; i++)
		if (symbols[i].section && (symbols[i].kind & 15) == STT_FUNC &&
		    !(versions && versions[i] & OLD_VERSION) && is_same_text(names + symbols[i].name, name))
			return (void *)(object->address + symbols[i].value);
	return 0;
}

const struct link_map *own_object(void)
{
	const struct link_map *object = first_object();

	while (object && object->dynamic_section != (u64)_DYNAMIC)
		object = object->next;
	return object;
}

int is_behind_libc(void)
{
	for (const struct link_map *object = first_object(), *own = own_object(); object != own; object = object->next)
		if (find_function(object, "__libc_start_main"))
			return 1;
	return 0;
}

void *next_function(const char *name)
{
	const struct link_map *own = own_object();
	void *function = 0;

	if (!own)
		return 0;
	for (const struct link_map *object = is_behind_libc() ? first_object() : own; object && !function; object = object->next)
		function = object == own ? 0 : find_function(object, name);
	return function;
}

void *vdso_function(const char *name)
{
	for (const struct link_map *object = first_object(); object; object = object->next)
		if (object->name && after_prefix(object->name, "linux-vdso."))
			return find_function(object, name);
	return 0;
}

/* The slot may be read-only by now. This needs no mprotect, which could race with the program's own. */
static void write_slot(u64 address, void *function)
{
	long memory = call(OPENAT, AT_FDCWD, (long)"/proc/thread-self/mem", O_WRONLY | O_CLOEXEC, 0, 0);

	if (memory >= 0) {
		call(PWRITE, memory, (long)&function, sizeof(function), address, 0);
		call(CLOSE, memory, 0, 0, 0, 0);
	}
}

static void redirect_in_table(const struct link_map *object, u64 table_tag, u64 size_tag, wrapper_finder *wrapper_of)
{
	const struct elf_relocation *relocations = find_table(object, table_tag);
	const struct elf_symbol *symbols = find_table(object, DT_SYMTAB);
	const char *names = find_table(object, DT_STRTAB);

	for (u64 i = 0, count = dynamic_value(object, size_tag) / sizeof(*relocations); i < count; i++) {
		const struct elf_symbol *symbol = &symbols[relocations[i].symbol];
		int is_import = (relocations[i].type == GLOB_DAT || relocations[i].type == JUMP_SLOT) && !symbol->section;
		void *wrapper = is_import ? wrapper_of(names + symbol->name) : 0;

		if (wrapper)
			write_slot(object->address + relocations[i].address, wrapper);
	}
}

void redirect_imports(const struct link_map *object, wrapper_finder *wrapper_of)
{
	redirect_in_table(object, DT_JMPREL, DT_PLTRELSZ, wrapper_of);
	redirect_in_table(object, DT_RELA, DT_RELASZ, wrapper_of);
}
