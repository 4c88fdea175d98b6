/* Who a task is. These take untracked pointers, so that they can walk up the process tree. */
#pragma once

#include "maps.h"

#define MAX_ANCESTORS 64

/* Unlike a PID, this is not reused. It survives exec, from any thread. */
INLINE u64 process_id(struct task_struct *task)
{
	struct task_struct *leader = PEEK(task->group_leader);

	return PEEK(leader->start_time) + ((u64)PEEK(task->tgid) << 42);
}

INLINE struct pid *at_tracers_level(struct pid *pid)
{
	return (void *)pid + state.pid_level * sizeof(struct upid);
}

/* The thread's id in the tracer's namespace; 0 if it has none there. */
GLOBAL u32 visible_thread(u64 task_address)
{
	struct pid *pid = PEEK(((struct task_struct *)task_address)->thread_pid);
	struct pid *shifted = at_tracers_level(pid);

	if (PEEK(pid->level) < state.pid_level || (u64)PEEK(shifted->numbers[0].ns) != state.pid_namespace)
		return 0;
	return PEEK(shifted->numbers[0].nr);
}

INLINE u32 visible_pid(u64 task_address)
{
	return visible_thread((u64)PEEK(((struct task_struct *)task_address)->group_leader));
}

GLOBAL int identify_task(struct task_state *known, u64 task_address)
{
	struct task_struct *task = (void *)task_address;

	if (!known)
		return 0;
	known->key.process = process_id(task);
	known->key.pid = visible_pid(task_address);
	known->thread = visible_thread(task_address);
	known->parent = process_id(PEEK(task->real_parent));
	return 0;
}

INLINE void learn_pid_namespace(struct task_struct *tracer)
{
	struct pid *pid = PEEK(tracer->thread_pid);

	state.pid_level = PEEK(pid->level);
	state.pid_namespace = (u64)PEEK(at_tracers_level(pid)->numbers[0].ns);
}

GLOBAL int descends_from_root(u64 task_address)
{
	struct task_struct *task = (void *)task_address;

	for (int depth = 0; depth < MAX_ANCESTORS && PEEK(task->pid); depth++) {
		u32 pid = visible_pid((u64)task);

		if (pid == config.root_pid)
			return 1;
		if (pid == config.tracer_pid)
			return 0;
		task = PEEK(task->real_parent);
	}
	return 0;
}
