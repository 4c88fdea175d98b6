/* The jtrace:phase probe: reading the name, and starting the phase. */
#pragma once

#include "counters.h"
#include "tasks.h"

#define PT_REGS_WORDS 40
/* Each process may have this many occurrences kept apart in each period. */
#define OCCURRENCE_BUDGET 2000
#define BUDGET_PERIOD_NS 1000000000ULL
/* A span this long is sent even past the budget: user space may have seen it open. */
#define LONG_SPAN_NS 1000000ULL

INLINE u64 read_register(void *registers, u8 word)
{
	u64 value = 0;

	if (word < PT_REGS_WORDS)
		bpf_probe_read_kernel(&value, sizeof(value), (u64 *)registers + word);
	return value;
}

INLINE u64 read_argument(void *registers, const int may_sleep)
{
	union { u64 cookie; struct argument argument; } probe = { bpf_get_attach_cookie(registers) };
	u64 value = read_register(registers, probe.argument.base) + (s64)probe.argument.displacement;

	if (probe.argument.kind != ARGUMENT_MEMORY)
		return value;
	u64 address = value + read_register(registers, probe.argument.index) * probe.argument.scale;
	if (bpf_probe_read_user(&value, sizeof(value), address) && may_sleep)
		bpf_copy_from_user(&value, sizeof(value), address);
	return value;
}

/* One byte more than is kept, to tell a name that fits from one that does not. */
union name_buffer {
	struct phase_name name;
	char text[PHASE_NAME_BYTES + 1];
	u64 words[PHASE_NAME_BYTES / 8];
};

/* Only a sleepable program can fault in a page that the process has never touched. */
INLINE long read_name(union name_buffer *buffer, u64 address, const int may_sleep)
{
	long size = bpf_probe_read_user_str(buffer->text, sizeof(buffer->text), address);
	char touched;

	if (size > 0 || !may_sleep)
		return size;
	bpf_copy_from_user(&touched, 1, address);
	size = bpf_probe_read_user_str(buffer->text, sizeof(buffer->text), address);
	if (size > 0)
		return size;
	bpf_copy_from_user(&touched, 1, address + PHASE_NAME_BYTES);
	return bpf_probe_read_user_str(buffer->text, sizeof(buffer->text), address);
}

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* Returns the id of the phase that the marker names, and stores the name if it is new. */
INLINE u64 intern_phase(struct task_state *known, u64 address, const int may_sleep)
{
	union name_buffer buffer = { .name = {} };
	long size = read_name(&buffer, address, may_sleep);
	u64 phase = 0;

	if (size > 0) {
		for (int i = 0; i < PHASE_NAME_BYTES / 8 && buffer.words[i]; i++)
			phase = mix(phase, buffer.words[i]);
		buffer.name.cut = size > PHASE_NAME_BYTES;
	} else if (address && !may_sleep) {
		phase = mix(mix(0, address), known->key.process);
		buffer.name.unread_address = address;
		buffer.name.pid = known->key.pid;
	} else {
		count_loss(LOST_PHASE_NAMES);
		return PHASE_OTHER;
	}
	phase |= 1ULL << 63;

	if (bpf_map_lookup_elem(&phase_names, &phase))
		return phase;
	bpf_map_update_elem(&phase_names, &phase, &buffer.name, UPDATE_IF_ABSENT);
	if (bpf_map_lookup_elem(&phase_names, &phase))
		return phase;
	count_loss(LOST_PHASE_NAMES);
	return PHASE_OTHER;
}

INLINE struct timeline *own_timeline(struct task_state *known)
{
	u64 process = known->key.process;
	struct timeline *timeline = find_timeline(process);

	if (!timeline) {
		struct timeline *blank = element(&blank_timeline, 0);

		if (!blank)
			return NULL;
		bpf_map_update_elem(&timelines, &process, blank, UPDATE_IF_ABSENT);
		timeline = find_timeline(process);
		if (!timeline)
			return NULL;
		ATOMIC_ADD(state.timelines_created, 1);
	}
	if (known->timeline != process) {
		leave_timeline(known);
		join_timeline(known, process, 0);
	}
	return timeline;
}

INLINE u64 claim_edge(struct timeline *timeline)
{
	if (config.has_fetch_atomics)
		return __sync_fetch_and_add(&timeline->edge_count, 1);
	return ONCE(timeline->edge_count)++;
}

INLINE int within_budget(struct timeline *timeline, u64 now_ns)
{
	if (now_ns - timeline->budget_since_ns >= BUDGET_PERIOD_NS) {
		timeline->budget_since_ns = now_ns;
		timeline->budget_used = 0;
	}
	if (++timeline->budget_used <= OCCURRENCE_BUDGET)
		return 1;
	count_loss(LOST_PHASE_OCCURRENCES);
	return 0;
}

/* Reports the span that a new edge ends: as an event, or else as a sum in its account. */
GLOBAL int end_span(struct task_state *known, struct edge *last, int keep_apart, u64 now_ns)
{
	if (!known || !last || now_ns <= last->time_ns)
		return 0;
	if ((keep_apart || now_ns - last->time_ns >= LONG_SPAN_NS) &&
	    send_span(known->key.process, last->phase, last->time_ns, now_ns))
		return 0;

	u64 begin_ns = larger(last->time_ns, state.window_start_ns);
	known->key.phase = last->phase;
	known->key.occurrence_ns = last->occurrence_ns;
	struct account *account = open_account(known);
	if (account && now_ns > begin_ns)
		ATOMIC_ADD(account->merged_wall_ns, now_ns - begin_ns);
	return 0;
}

GLOBAL int start_phase(struct task_state *known, u64 phase, u64 now_ns)
{
	if (!known)
		return 0;
	struct timeline *timeline = own_timeline(known);
	struct edge edge;

	if (!timeline) {
		count_loss(LOST_MARKING_PROCESSES);
		leave_timeline(known);
		known->key.phase = PHASE_OTHER;
		known->key.occurrence_ns = 0;
		return 0;
	}
	int keep_apart = within_budget(timeline, now_ns);
	u64 number = claim_edge(timeline);

	/* The span goes first: whoever sees the new edge must be able to find it. */
	if (!number)
		send_span(known->key.process, known->key.phase, 0, now_ns);
	else if (read_edge(timeline, number - 1, &edge))
		end_span(known, &edge, keep_apart || edge.occurrence_ns, now_ns);

	edge.time_ns = now_ns;
	edge.phase = phase;
	edge.occurrence_ns = keep_apart && config.follow_occurrences ? now_ns : 0;
	edge.seal = edge_seal(&edge, number);
	u64 slot = number % TIMELINE_EDGES;
	KEEP(slot);
	timeline->edges[slot % TIMELINE_EDGES] = edge;
	ATOMIC_ADD(state.edges_published, 1);

	known->next_edge = number + 1;
	known->key.phase = phase;
	known->key.occurrence_ns = edge.occurrence_ns;
	struct account *account = open_account(known);
	if (account)
		ATOMIC_ADD(account->marks, 1);
	return 0;
}

/* A sleepable program may not use a perf event array, so it cannot read counters. */
INLINE int mark_phase(void *registers, const int may_sleep)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *known = known_task(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu)
		return 0;
	/* A task that has just moved may have joined the target; the charge finds out. */
	if (!known->in_target && (u64)task->cgroups == known->css_set) {
		ATOMIC_ADD(state.foreign_marks, 1);
		return 0;
	}
	u64 phase = intern_phase(known, read_argument(registers, may_sleep), may_sleep);

	begin_writing(known, cpu);
	if (!may_sleep)
		credit_counters(known, cpu);
	u64 now_ns = bpf_ktime_get_ns();
	charge(known, task, cpu, runtime_now(known, task, cpu, now_ns), now_ns);
	if (known->in_target)
		start_phase(known, phase, now_ns);
	end_writing(known, cpu);
	return 0;
}
