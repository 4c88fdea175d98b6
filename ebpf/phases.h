/* Starting a phase. */
#pragma once

#include "arguments.h"
#include "tasks.h"

/* Each process may have this many occurrences kept apart in each period. */
#define OCCURRENCE_BUDGET 2000
#define BUDGET_PERIOD_NS 1000000000ULL
/* A span this long is sent even past the budget: user space may have seen it open. */
#define LONG_SPAN_NS 1000000ULL

/* Returns the id of the phase with this name, and stores the name if it is new. */
INLINE u64 intern_phase(struct task_state *known, u64 phase, const struct marked_name *name)
{
	if (phase && (bpf_map_lookup_elem(&phase_names, &phase) ||
		      insert_fairly(&phase_names, phase, name, TABLE_PHASE_NAMES, current_holder(known), MAX_PHASE_NAMES)))
		return phase;
	count_loss(LOST_PHASE_NAMES);
	return PHASE_OTHER;
}

INLINE struct timeline *own_timeline(struct task_state *known)
{
	u64 process = known->key.process;
	struct timeline *timeline = find_timeline(process);

	if (!timeline) {
		void *blank = element(&blanks, 0);
		u64 holder = current_holder(known);

		if (!blank || !has_share(TABLE_TIMELINES, holder, MAX_TIMELINES))
			return NULL;
		long error = bpf_map_update_elem(&timelines, &process, blank, UPDATE_IF_ABSENT);

		timeline = find_timeline(process);
		if (!timeline)
			return NULL;
		if (!error) { /* else another thread came first */
			timeline->holder = holder;
			count_share(TABLE_TIMELINES, holder, 1);
		}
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

GLOBAL int count_in_account(struct task_state *known, u64 marks, u64 merged_wall_ns)
{
	struct account *account = known ? open_account(known) : NULL;

	if (account) {
		ATOMIC_ADD(account->marks, marks);
		ATOMIC_ADD(account->merged_wall_ns, merged_wall_ns);
	}
	return 0;
}

/* Only a storm of markers is set aside. An occurrence that is kept apart shows at once. */
INLINE void count_in_phase(struct task_state *known, int keep_apart, u64 marks, u64 merged_wall_ns)
{
	struct deferred *deferred = keep_apart || known->is_stand_in ? NULL : find_deferred(known);

	if (deferred) {
		deferred->marks += marks;
		deferred->merged_wall_ns += merged_wall_ns;
	} else {
		count_in_account(known, marks, merged_wall_ns);
	}
}

/* Reports the span that a new edge ends: as an event, or else as a sum in its account. */
INLINE void end_span(struct task_state *known, struct edge *last, int keep_apart, u64 now_ns)
{
	if (now_ns <= last->time_ns)
		return;
	if ((keep_apart || now_ns - last->time_ns >= LONG_SPAN_NS) &&
	    send_span(known->key.process, last->phase, last->time_ns, now_ns))
		return;

	u64 begin_ns = larger(last->time_ns, state.window_start_ns);
	known->key.phase = last->phase;
	known->key.occurrence_ns = last->occurrence_ns;
	if (now_ns > begin_ns)
		count_in_phase(known, keep_apart, 0, now_ns - begin_ns);
}

GLOBAL int start_phase(struct task_state *known, u64 phase, u64 now_ns, u64 marks)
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
	if (!number) {
		timeline->unmarked_phase = known->key.phase;
		send_span(known->key.process, known->key.phase, 0, now_ns);
	} else if (read_edge(timeline, number - 1, &edge)) {
		end_span(known, &edge, keep_apart || edge.occurrence_ns, now_ns);
	}
	if (phase == PHASE_UNMARKED)
		phase = timeline->unmarked_phase;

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
	known->edges_seen++; /* if it had seen all the others, it need not look for this one */
	if (marks)
		count_in_phase(known, keep_apart, marks, 0);
	return 0;
}

/* For a phase that user space has learnt of. No task marked it, so a stand-in does. */
INLINE int inject_phase(const struct phase_request *request, struct task_state *stand_in)
{
	u64 process = request->process ?: state.root_key.process;

	if (request->kind == INJECT_END)
		return end_timeline(process, request->time_ns);
	if (!process || (request->kind == INJECT_FOUND && find_timeline(process)))
		return 0;
	stand_in->is_stand_in = 1;
	stand_in->key = state.root_key;
	stand_in->key.process = process;
	stand_in->key.phase = PHASE_START;
	start_phase(stand_in, request->phase, request->time_ns, request->kind == INJECT_TOKEN);
	leave_timeline(stand_in);
	return 0;
}
