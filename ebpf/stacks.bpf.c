/*
 * Counting sampled stacks by process and phase. This may run in an NMI, so it only reads the
 * ledger's maps. The kernel never runs it inside itself.
 */

#include "edges.h"
#include "stack_records.h"
#include "task_maps.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define USER_STACK (1 << 8)
#define RING_NO_WAKEUP 1
#define RING_FORCE_WAKEUP 2
#define REMEMBERED_PROGRAMS 256

/* The registers come first, and their size depends on the architecture. */
struct bpf_perf_event_data {
	u64 sample_period;
} __attribute__((preserve_access_index));

struct draft {
	struct stack_head head;
	u64 addresses[2 * MAX_DEPTH + 1];
	u64 announced[REMEMBERED_PROGRAMS];
};

/* These two, and the maps of tasks, are replaced by the ledger's at load. */
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct timeline);
} timelines SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct ledger_state);
} ledger SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct round);
} rounds SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct draft);
} drafts SEC(".maps");

/* One fills while user space empties the other. They and the ring are sized at load. */
struct sample_map {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 1);
	MAP_NUMBER(key_size, sizeof(struct sample_key));
	MAP_NUMBER(value_size, sizeof(struct sample_sums));
} samples_0 SEC(".maps"), samples_1 SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 1024 * 1024);
} new_stacks SEC(".maps");

u64 dropped_samples;

INLINE void *only_element(void *array)
{
	u32 index = 0;

	return bpf_map_lookup_elem(array, &index);
}

/* The task's own phase is as old as its last charge, and another thread may have marked since. */
INLINE u64 current_phase(struct task_state *known)
{
	u64 process = known->key.process;
	struct timeline *timeline = bpf_map_lookup_elem(&timelines, &process);
	struct edge edge;

	if (!timeline && (process = known->timeline))
		timeline = bpf_map_lookup_elem(&timelines, &process);
	if (timeline && read_edge(timeline, ONCE(timeline->edge_count) - 1, &edge))
		return edge.phase;
	return known->key.phase;
}

INLINE u64 read_stack(void *context, u64 *addresses, u64 flags)
{
	u64 depth = (u64)bpf_get_stack(context, addresses, MAX_DEPTH * sizeof(u64), flags) / sizeof(u64);

	KEEP(depth);
	return depth <= MAX_DEPTH ? depth : 0;
}

GLOBAL u64 hash_stack(u64 hash, u64 depth)
{
	struct draft *draft = only_element(&drafts);

	for (u64 i = 0; draft && i < 2 * MAX_DEPTH && i < depth; i++)
		hash = mix(hash, draft->addresses[i]);
	return hash | 1;
}

/* The first stack of newly mapped code wakes user space, to get at the files while they are there. */
INLINE int send_stack(struct draft *draft, struct task_struct *task, u64 program, u64 depth)
{
	struct task_struct *leader = PEEK(task->group_leader);
	struct pid *pid = PEEK(leader->thread_pid);
	struct upid *innermost = pid->numbers + PEEK(pid->level);
	u64 *announced = &draft->announced[program % REMEMBERED_PROGRAMS];
	u64 flags = *announced == program ? RING_NO_WAKEUP : RING_FORCE_WAKEUP;

	*announced = program;
	draft->head.time_ns = bpf_ktime_get_ns();
	draft->head.born_boot_ns = PEEK(leader->start_boottime);
	draft->head.own_pid = PEEK(innermost->nr);
	draft->head.uid = bpf_get_current_uid_gid();
	bpf_probe_read_kernel(draft->head.name, COMM_BYTES, leader->comm);
	return !bpf_ringbuf_output(&new_stacks, draft, sizeof(draft->head) + depth * sizeof(u64), flags);
}

/* The cookie is the event's number. Returning 0 tells perf to write nothing. */
SEC("perf_event")
int on_sample(struct bpf_perf_event_data *context)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct ledger_state *state = only_element(&ledger);
	struct task_state *known = state ? find_task_state(task, state) : NULL;

	if (!known || !known->ready || !known->in_target)
		return 0;
	struct round *round = only_element(&rounds);
	struct draft *draft = only_element(&drafts);
	if (!round || !draft)
		return 0;

	struct sample_key key = {
		.process = known->key.process,
		.phase = current_phase(known),
		.window_start_ns = state->window_start_ns,
		.pid = known->key.pid,
		.event = bpf_get_attach_cookie(context),
	};
	u64 kernel_depth = read_stack(context, draft->addresses, 0), depth = kernel_depth;
	struct mm_struct *mm = PEEK(task->mm);
	/* Outside the tracer's PID namespace, nothing could name the addresses. */
	if (mm && key.pid)
		depth += read_stack(context, draft->addresses + kernel_depth, USER_STACK);
	/* The same addresses mean something else after an exec, or in other libraries. */
	u64 program = mix(mix(mix(0, key.process), task->self_exec_id), PEEK(mm->exec_vm));
	key.stack = hash_stack(program, depth);

	u64 number = ONCE(round->number);
	void *samples = number & 1 ? (void *)&samples_1 : (void *)&samples_0;
	struct sample_sums *sums = bpf_map_lookup_elem(samples, &key);
	if (!sums) {
		struct sample_sums blank = {};

		draft->head.stack = key.stack;
		draft->head.round = number;
		draft->head.pid = key.pid;
		draft->head.kernel_depth = kernel_depth;
		if (round->used < round->room && send_stack(draft, task, program, depth))
			ATOMIC_ADD(round->used, 1);
		else
			key.stack = NO_STACK;
		bpf_map_update_elem(samples, &key, &blank, UPDATE_IF_ABSENT);
		sums = bpf_map_lookup_elem(samples, &key);
	}
	if (!sums) {
		ATOMIC_ADD(dropped_samples, 1);
		return 0;
	}
	ATOMIC_ADD(sums->samples, 1);
	ATOMIC_ADD(sums->events, context->sample_period);
	return 0;
}
