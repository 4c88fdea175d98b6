/*
 * Following phases. A marker only appends an edge to its process's timeline. Each task that
 * follows that timeline finds the edge when it is next charged, and splits its slice there.
 */
#pragma once

#include "accounts.h"
#include "edges.h"
#include "processes.h"
#include "shares.h"

/* By value, as Linux 6.1 takes no key from memory that a global function was handed. */
INLINE struct timeline *find_timeline(u64 process)
{
	return bpf_map_lookup_elem(&timelines, &process);
}

INLINE void delete_timeline(u64 process, struct timeline *timeline)
{
	u64 holder = timeline->holder;

	if (!bpf_map_delete_elem(&timelines, &process))
		count_share(TABLE_TIMELINES, holder, -1);
}

/* The last follower to leave frees the timeline. */
INLINE void leave_timeline(struct task_state *task)
{
	u64 process = task->timeline;
	struct timeline *timeline = process ? find_timeline(process) : NULL;

	if (timeline) {
		ATOMIC_ADD(timeline->followers, -1);
		if (!ONCE(timeline->followers) && timeline->ended)
			delete_timeline(process, timeline);
	}
	task->timeline = 0;
}

INLINE void join_timeline(struct task_state *task, u64 process, u64 next_edge)
{
	struct timeline *timeline = find_timeline(process);

	if (!timeline)
		return;
	ATOMIC_ADD(timeline->followers, 1);
	task->timeline = process;
	task->next_edge = next_edge;
}

/* The nearest process that has marked a phase, starting from the task's own; 0 if none. */
GLOBAL u64 nearest_marking_process(u64 task_address)
{
	struct task_struct *task = (void *)task_address;

	for (int depth = 0; depth < MAX_ANCESTORS && PEEK(task->pid); depth++) {
		u64 process = process_id(task);

		if (find_timeline(process))
			return process;
		task = PEEK(task->real_parent);
	}
	return 0;
}

/* Books the part of the slice that came before `time_ns`. */
GLOBAL int book_until(struct task_state *task, u64 time_ns, u64 now_ns)
{
	if (!task || time_ns <= task->charged_ns)
		return 0;
	book(task, ((time_ns - task->charged_ns) << SHARE_BITS) / (now_ns - task->charged_ns));
	task->charged_ns = time_ns;
	return 0;
}

/* Steps over the timeline's next edge. Returns 0 when there is no more to do for now. */
GLOBAL int cross_edge(struct task_state *task, struct timeline *timeline, u64 now_ns)
{
	if (!task || !timeline)
		return 0;
	u64 edge_count = ONCE(timeline->edge_count);
	struct edge edge;

	if (task->next_edge >= edge_count)
		return 0;
	int overrun = edge_count - task->next_edge > TIMELINE_EDGES;
	if (overrun)
		/* One more may be overwritten while this reads. */
		task->next_edge = edge_count - TIMELINE_EDGES + 2;

	if (!read_edge(timeline, task->next_edge, &edge)) {
		/* Its writer was interrupted. Wait for it, unless a later edge overtook it. */
		if (task->next_edge + 1 == edge_count)
			return 0;
		task->next_edge++;
		return 1;
	}
	if (overrun && edge.time_ns > task->charged_ns) {
		task->key.phase = PHASE_OTHER;
		task->key.occurrence_ns = 0;
		count_loss(LOST_PHASE_EDGES);
	}
	if (edge.time_ns > now_ns) /* it is for the next charge */
		return 0;
	book_until(task, edge.time_ns, now_ns);
	task->key.phase = edge.phase;
	task->key.occurrence_ns = edge.occurrence_ns;
	task->next_edge++;
	return 1;
}

/* Returns whether the task has reached the latest edge. */
GLOBAL int cross_edges(struct task_state *task, u64 now_ns)
{
	if (!task || !task->timeline)
		return 1;
	struct timeline *timeline = find_timeline(task->timeline);
	if (!timeline)
		return 1;

	for (int i = 0; i < TIMELINE_EDGES && cross_edge(task, timeline, now_ns); i++)
		;
	return task->next_edge >= ONCE(timeline->edge_count);
}

/* Brings the task's phase up to date, booking what it used in the phases on the way. */
INLINE void follow_phases(struct task_state *task, struct task_struct *kernel_task, u64 now_ns)
{
	u64 edges_published = ONCE(state.edges_published);

	if (task->edges_seen == edges_published)
		return;
	int caught_up = cross_edges(task, now_ns);

	u64 timelines_created = ONCE(state.timelines_created);
	if (task->timelines_seen != timelines_created) {
		task->timelines_seen = timelines_created;
		/* An orphan finds nobody, and stays with the timeline that it has. */
		u64 process = nearest_marking_process(untracked(kernel_task));
		if (process && process != task->timeline) {
			leave_timeline(task);
			join_timeline(task, process, 0);
			caught_up = cross_edges(task, now_ns);
		}
	}
	if (caught_up)
		task->edges_seen = edges_published;
}

/* Tells user space that a process's latest phase is over. Returns 0 if it could not. */
INLINE int send_span(u64 process, u64 phase, u64 begin_ns, u64 end_ns)
{
	struct span_event event = { EVENT_SPAN, process, phase, begin_ns, end_ns };

	if (!bpf_ringbuf_output(&events, &event, sizeof(event), 0))
		return 1;
	count_loss(LOST_EVENTS);
	return 0;
}

/* At a process's exit. Its followers stay in its last phase. */
GLOBAL int end_timeline(u64 process, u64 now_ns)
{
	struct timeline *timeline = find_timeline(process);
	struct edge last;

	if (!timeline || timeline->ended)
		return 0;
	if (read_edge(timeline, timeline->edge_count - 1, &last))
		send_span(process, last.phase, last.time_ns, now_ns);
	timeline->ended = 1;
	if (!ONCE(timeline->followers))
		delete_timeline(process, timeline);
	return 0;
}
