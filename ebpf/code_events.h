/* Telling the tracer which of the target's processes may need probes. */
#pragma once

#include "maps.h"

/* Returns 0 if the ring is full. A process outside the tracer's PID namespace is not ours to probe. */
GLOBAL int announce_code(struct task_state *known, u64 kind, u64 parent_pid)
{
	if (!known || !known->key.pid)
		return 1;
	struct code_event event = { kind, known->key.pid, parent_pid, known->key.process };

	return !bpf_ringbuf_output(&code_events, &event, sizeof(event), 0);
}

/* Code that came may hold markers, and code that went needs no probes. If the ring is full, the next charge tries again. */
INLINE void observe_code(struct task_state *known, struct task_struct *task, struct mm_struct *mm)
{
	u64 exec_pages = mm->exec_vm;

	/* After vfork, the code is the parent's. */
	if (exec_pages != known->exec_pages && !task->vfork_done && announce_code(known, EVENT_CODE_CHANGED, 0))
		known->exec_pages = exec_pages;
}

INLINE void announce_exec(struct task_state *known)
{
	known->exec_pages = 0;
	announce_code(known, EVENT_EXECUTED, 0);
}

/* A child has its parent's code, but not its probes. Threads, and children of vfork, need none. */
INLINE void announce_fork(struct task_state *parent, struct task_state *child, struct task_struct *child_task)
{
	int is_told = !child->in_target || child_task->mm == bpf_get_current_task_btf()->mm ||
		      announce_code(child, EVENT_FORKED, parent->key.pid);

	child->exec_pages = is_told ? parent->exec_pages : 0;
}

/* The kernel ties a probe to the main thread, so a process that outlives it needs new ones. */
INLINE void announce_thread_end(struct task_state *known)
{
	if (known->in_target && known->thread == known->key.pid)
		announce_code(known, EVENT_CODE_CHANGED, 0);
}

/* A process that has moved out of the target's cgroup is a bystander again. */
INLINE void announce_leaving(struct task_state *known)
{
	if (known->was_in_target && known->thread == known->key.pid)
		announce_code(known, EVENT_LEFT, 0);
	known->exec_pages = 0;
}
