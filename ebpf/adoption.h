/* Giving a task its state: at its birth, in the census, or when a hook finds it without one. */
#pragma once

#include "tasks.h"

enum occasion { AT_BIRTH, IN_CENSUS, WHILE_RUNNING };

GLOBAL int belongs_to_target(u64 task_address)
{
	struct task_struct *task = (void *)task_address;

	if (config.target_kind == TARGET_ALL)
		return 1;
	u32 pid = visible_pid(task_address);

	if (config.target_kind == TARGET_CGROUP)
		return pid != config.tracer_pid && within_target_cgroup(charged_cgroup((u64)PEEK(task->cgroups)));
	/* A launched command joins at its exec. */
	if (config.target_kind == TARGET_LAUNCHED && pid == config.root_pid)
		return state.launcher_exec_id && PEEK(task->self_exec_id) + 1 != state.launcher_exec_id;
	return descends_from_root(task_address);
}

/* By a change of that release that types show. */
INLINE int is_before_6_2(void)
{
	struct mm_struct___atomic_rss *old = NULL;

	return FIELD_EXISTS(old->rss_stat);
}

/* Half of the spares are kept for the target's tasks that are born or run during the trace. */
GLOBAL int take_spare(u64 task_address, u32 occasion)
{
	struct task_struct *task = (void *)task_address;
	int is_wanted = belongs_to_target(task_address) || (config.root_pid && visible_pid(task_address) == config.root_pid);
	u64 room = is_wanted && occasion != IN_CENSUS ? SPARE_TASKS : SPARE_TASKS / 2;
	void *blank = element(&blanks, 0);

	/* A bystander needs none until it runs. */
	if (!blank || (!is_wanted && occasion != WHILE_RUNNING))
		return 0;
	/*
	 * Before Linux 6.2, a hook that has interrupted another's lookup finds no storage although there
	 * is some. A second state would count the work twice.
	 */
	if (occasion == WHILE_RUNNING && is_before_6_2() && PEEK(task->bpf_storage))
		return 0;
	if (state.spare_tasks < room && !bpf_map_update_elem(&spare_tasks, &task_address, blank, UPDATE_IF_ABSENT)) {
		ATOMIC_ADD(state.spare_tasks, 1);
		return 1;
	}
	count_loss(LOST_TASKS); /* each later hook tries again */
	return 0;
}

/* Returns NULL if there is no room, or if another hook is filling the state in. */
INLINE struct task_state *create_task(struct task_struct *task, const enum occasion occasion)
{
	u64 address = untracked(task);

	if (occasion == AT_BIRTH)
		release_spare(address); /* of an earlier task here, whose end was missed */
	/* Of two tracers that race, the loser succeeds at its second try. */
	if (!bpf_task_storage_get(&tasks, task, NULL, STORAGE_CREATE) &&
	    !bpf_task_storage_get(&tasks, task, NULL, STORAGE_CREATE))
		take_spare(address, occasion);
	struct task_state *known = find_task_state(task, &state);

	if (!known || known->address)
		return NULL;
	ONCE(known->address) = address;
	BARRIER();
	identify_task(known, address);
	known->known_peak_pages = task->signal->maxrss;
	return known;
}

/* What a task used before the trace is not counted. */
INLINE void take_baseline(struct task_state *known, struct task_struct *task, const enum occasion occasion)
{
	struct cpu_state *cpu = occasion == WHILE_RUNNING ? element(&cpus, 0) : NULL;

	if (cpu && cpu->anchor_pid == task->pid) {
		observe_usage(known, task, cpu->anchor_runtime_ns);
	} else {
		observe_usage(known, task, task->se.sum_exec_runtime);
		known->runtime_lead_ns = known->seen[CPU_NS] - clock_ns();
	}
	for (int i = 0; i < FIRST_COUNTER; i++)
		known->booked[i] = known->seen[i];
}

/* For a task that has nothing to inherit from. */
INLINE void adopt(struct task_struct *task, const enum occasion occasion)
{
	struct task_state *known = create_task(task, occasion);

	if (!known)
		return;
	if (task->start_time < state.started_ns)
		take_baseline(known, task, occasion);
	else
		known->charged_ns = task->start_time + config.clock_offset_ns;
	known->may_have_missed_begins = task->start_time < state.started_ns || occasion == WHILE_RUNNING;
	known->in_target = belongs_to_target(known->address);
	known->key.phase = config.target_kind == TARGET_LAUNCHED ? PHASE_START : PHASE_UNKNOWN;
	place_in_cgroup(known, untracked(task->cgroups));
	BARRIER();
	known->ready = 1;
}

GLOBAL int adopt_current(void)
{
	adopt(bpf_get_current_task_btf(), WHILE_RUNNING);
	return 0;
}

/* False until the first flush, so that only the census takes baselines until then. */
INLINE int is_live(void)
{
	return ONCE(state.window_start_ns) != 0;
}

/* The state of the running task. NULL for the idle task, and if there is no room for one. */
INLINE struct task_state *known_or_adopted(struct task_struct *task)
{
	if (!task->pid)
		return NULL;
	struct task_state *known = known_task(task);

	if (known || !is_live())
		return known;
	adopt_current();
	return known_task(task);
}

INLINE void inherit(struct task_state *parent, struct task_struct *child_task)
{
	struct task_state *child = create_task(child_task, AT_BIRTH);

	if (!child)
		return;
	child->in_target = parent->in_target;
	child->key.phase = parent->key.phase;
	child->key.occurrence_ns = parent->key.occurrence_ns;
	child->key.cgroup = parent->key.cgroup;
	child->may_have_missed_begins = parent->may_have_missed_begins | (parent->key.zone >> 63);
	child->timelines_seen = parent->timelines_seen;
	child->edges_seen = parent->edges_seen;
	if (parent->timeline)
		join_timeline(child, parent->timeline, parent->next_edge);
	if ((u64)child_task->cgroups == parent->css_set) {
		child->css_set = parent->css_set;
		child->was_in_target = child->in_target;
	}
	if (child->in_target)
		observe_network(child, child_task);
	announce_fork(parent, child, child_task);
	BARRIER();
	child->ready = 1;
}
