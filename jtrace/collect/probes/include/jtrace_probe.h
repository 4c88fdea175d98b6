/* What jtrace offers a BCC program. It is included for you. docs/probes.md is the manual. */
#pragma once

/* Adds n to the column `name`, a string literal, if n > 0 and the running task is in the target. */
#define jtrace_count(name, n) jtrace_count_for(jtrace_current_task(), name, n)

/* The same for a task that a JTRACE_TRACEPOINT was handed. */
#define jtrace_count_for(task, name, n)                                                   \
	do {                                                                              \
		_Static_assert(sizeof("" name) <= 64, "a name has 63 bytes at most");     \
		JTRACE__DECLARE(jtrace__counter, "counter " name)                         \
		jtrace__add((void *)(task), jtrace__hash(name, sizeof(name) - 1), (n));   \
	} while (0)

#define jtrace_in_target(task) (jtrace__find((void *)(task)) != 0)

/* Members of the running kernel's structs, from its BTF: jtrace_field(task, task_struct, pid). */
#define jtrace_offset(type, member) jtrace_kernel_has__##type##__##member
#define jtrace_field(pointer, type, member) \
	jtrace__peek((void *)(pointer), jtrace_offset(type, member), jtrace_kernel_has_number__##type##__##member)

/* As RAW_TRACEPOINT_PROBE, but the kernel knows the types of ctx->args. */
#define JTRACE_TRACEPOINT(event) int jtrace_tp__##event(struct bpf_raw_tracepoint_args *ctx)

/* JTRACE_UPROBE(on_malloc, "c", "malloc") { ... }. The file is a path, or a library's short name. */
#define JTRACE_UPROBE(function, file, symbol) JTRACE__USER_PROBE(jtrace_uprobe__##function, file, symbol)
#define JTRACE_URETPROBE(function, file, symbol) JTRACE__USER_PROBE(jtrace_uretprobe__##function, file, symbol)

static void *(*jtrace_current_task)(void) = (void *)158;

/* The rest is private. */

#define JTRACE__INLINE static inline __attribute__((always_inline))
/*
 * The loader reads these among the compiler's warnings, so macros, comments and #if count as they
 * should. A `#pragma message` would lose all but ASCII.
 */
#define JTRACE__DECLARE(tag, text)                                                   \
	typedef char tag __attribute__((__deprecated__("<jtrace " text " jtrace>"))); \
	_Pragma("clang diagnostic push")                                              \
	_Pragma("clang diagnostic warning \"-Wdeprecated-declarations\"")             \
	_Static_assert(sizeof(tag), "");                                              \
	_Pragma("clang diagnostic pop")
/* BCC puts an attribute in front of this, so it begins with the function. */
#define JTRACE__USER_PROBE(function, file, symbol)                                 \
	int function(struct pt_regs *ctx);                                         \
	JTRACE__DECLARE(site_of_##function, "site " #function " " symbol " " file) \
	int function(struct pt_regs *ctx)

/* The loader defines the descriptors, and the offsets from the ledger's own BTF. */
#define JTRACE__MAP(name) ((void *)bpf_pseudo_fd(1, jtrace_fd__##name))
#define JTRACE__AT(pointer, type, member) ((char *)(pointer) + jtrace_ledger_has__##type##__##member)
#define JTRACE__WORD(pointer, type, member) (*(volatile u64 *)JTRACE__AT(pointer, type, member))

static void *(*jtrace__task_storage)(void *map, void *task, void *value, u64 flags) = (void *)156;

/* count_maps.py mirrors these two. */
struct jtrace__key {
	u64 account[jtrace_key_words];
	u64 counter;
};

struct jtrace__sum {
	u64 amount;
	u64 parent;
	char process_name[16];
};

/* FNV-1a. The compiler works it out. */
JTRACE__INLINE u64 jtrace__hash(const char *text, u64 length)
{
	u64 hash = 0xcbf29ce484222325ULL;

#pragma unroll
	for (u64 i = 0; i < length; i++)
		hash = (hash ^ (u8)text[i]) * 0x100000001b3ULL;
	return hash;
}

JTRACE__INLINE u64 jtrace__peek(void *pointer, u64 offset, u32 size)
{
	u64 address, value = 0;

	/* By way of memory, so that the verifier forgets what it knew of the pointer. */
	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	bpf_probe_read_kernel(&value, size, (void *)(address + offset));
	return value;
}

JTRACE__INLINE void *jtrace__only_element(void *array)
{
	u32 index = 0;

	return bpf_map_lookup_elem(array, &index);
}

/* As find_task_state() in the ledger. */
JTRACE__INLINE void *jtrace__find(void *task)
{
	void *state = jtrace__only_element(JTRACE__MAP(state)), *known = 0;

	if (state && JTRACE__WORD(state, ledger_state, spare_tasks)) {
		u64 address = (u64)task;

		known = bpf_map_lookup_elem(JTRACE__MAP(spare_tasks), &address);
	}
	known = known ?: jtrace__task_storage(JTRACE__MAP(tasks), task, 0, 0);
	if (!known || !*JTRACE__AT(known, task_state, ready) || !*JTRACE__AT(known, task_state, in_target))
		return 0;
	return known;
}

/* As nearest_marking_process() in the ledger. */
JTRACE__INLINE u64 jtrace__marking_process(void *task)
{
	u64 ancestor = jtrace_field(task, task_struct, group_leader);

#pragma nounroll
	for (int depth = 0; depth < 64; depth++) {
		u64 pid = jtrace_field(ancestor, task_struct, tgid);
		u64 process = jtrace_field(ancestor, task_struct, start_time) + (pid << 42);

		if (!pid)
			break;
		if (bpf_map_lookup_elem(JTRACE__MAP(timelines), &process))
			return process;
		ancestor = jtrace_field(jtrace_field(ancestor, task_struct, real_parent), task_struct, group_leader);
	}
	return 0;
}

JTRACE__INLINE int jtrace__take_edge(void *key, void *timeline, u64 number)
{
	u64 offset = number % jtrace_timeline_edges * jtrace_edge_bytes;
	void *edge = JTRACE__AT(timeline, timeline, edges) + offset;
	u64 phase = JTRACE__WORD(edge, edge, phase), occurrence_ns = JTRACE__WORD(edge, edge, occurrence_ns);

	if (JTRACE__WORD(edge, edge, seal) != JTRACE__WORD(edge, edge, time_ns) + phase + 3 * occurrence_ns + number + 1)
		return 0;
	JTRACE__WORD(key, account_key, phase) = phase;
	JTRACE__WORD(key, account_key, occurrence_ns) = occurrence_ns;
	return 1;
}

/* The ledger tells a task of other threads' phases only at its next charge, so this looks ahead. */
JTRACE__INLINE void jtrace__catch_up(void *key, void *task, void *known, void *state)
{
	if (JTRACE__WORD(known, task_state, edges_seen) == JTRACE__WORD(state, ledger_state, edges_published))
		return;
	u64 process = JTRACE__WORD(known, task_state, timeline);

	if (JTRACE__WORD(known, task_state, timelines_seen) != JTRACE__WORD(state, ledger_state, timelines_created))
		process = jtrace__marking_process(task) ?: process;
	void *timeline = bpf_map_lookup_elem(JTRACE__MAP(timelines), &process);
	if (!timeline)
		return;
	u64 edges = JTRACE__WORD(timeline, timeline, edge_count);

	/* The latest may be half written. */
	if (edges && !jtrace__take_edge(key, timeline, edges - 1) && edges > 1)
		jtrace__take_edge(key, timeline, edges - 2);
}

JTRACE__INLINE void jtrace__book(void *half, struct jtrace__key *key, void *task, void *known, u64 amount)
{
	struct jtrace__sum *sum = bpf_map_lookup_elem(half, key);

	if (!sum) {
		struct jtrace__sum blank = { .parent = JTRACE__WORD(known, task_state, parent) };
		u64 leader = jtrace_field(task, task_struct, group_leader);

		bpf_probe_read_kernel(blank.process_name, sizeof(blank.process_name),
				      (void *)(leader + jtrace_offset(task_struct, comm)));
		bpf_map_update_elem(half, key, &blank, BPF_NOEXIST);
		sum = bpf_map_lookup_elem(half, key);
	}
	if (!sum) /* full */
		sum = bpf_map_lookup_elem(JTRACE__MAP(spills), &key->counter);
	if (sum)
		lock_xadd(&sum->amount, amount);
}

JTRACE__INLINE void jtrace__add(void *task, u64 counter, s64 amount)
{
	void *known = amount > 0 ? jtrace__find(task) : 0;

	if (!known)
		return;
	void *state = jtrace__only_element(JTRACE__MAP(state)), *cpu = jtrace__only_element(JTRACE__MAP(cpus));
	if (!state || !cpu || !JTRACE__WORD(state, ledger_state, window_start_ns))
		return;
	struct jtrace__key key = { .counter = counter };

	__builtin_memcpy(key.account, (u64 *)JTRACE__AT(known, task_state, key), sizeof(key.account));
	jtrace__catch_up(key.account, task, known, state);

	/* User space does not empty a half while the ledger counts a writer. */
	lock_xadd((u64 *)JTRACE__AT(cpu, cpu_state, writers), 1);
	int half = *(volatile u32 *)JTRACE__AT(state, ledger_state, half);
	jtrace__book(half ? JTRACE__MAP(counts_1) : JTRACE__MAP(counts_0), &key, task, known, amount);
	lock_xadd((u64 *)JTRACE__AT(cpu, cpu_state, writers), -1);
}
