/* A task's life in the ledger: adopted, charged again and again, and closed. */
#pragma once

#include "cgroups.h"
#include "siblings.h"
#include "timelines.h"

/* The scheduler's figure is at most one tick old, and a tick is at most this long. */
#define LONGEST_TICK_NS 10000000ULL

INLINE struct task_state *known_task(struct task_struct *task)
{
	struct task_state *known = bpf_task_storage_get(&tasks, task, NULL, 0);

	return known && known->ready ? known : NULL;
}

INLINE void observe_usage(struct task_state *known, struct task_struct *task, u64 runtime_ns)
{
	/* An estimate may have run ahead; the scheduler's figure then catches up. */
	if (runtime_ns > known->seen[CPU_NS])
		known->seen[CPU_NS] = runtime_ns;
	known->seen[PAGE_FAULTS] = task->min_flt + task->maj_flt;
	known->seen[CONTEXT_SWITCHES] = task->nvcsw + task->nivcsw;
	known->seen[USER_NS] = task->utime;
	known->seen[SYSTEM_NS] = task->stime;
	if (FIELD_EXISTS(task->ioac.read_bytes)) {
		known->seen[READ_BYTES] = task->ioac.read_bytes;
		known->seen[WRITE_BYTES] = task->ioac.write_bytes;
	}
}

INLINE u64 resident_pages(struct task_struct *task, struct mm_struct *mm)
{
	struct mm_struct___atomic_rss *old = (void *)mm;
	s64 pages;

	if (FIELD_EXISTS(old->rss_stat)) {
		s64 counts[4]; /* those kernels' verifiers cannot step into an array of atomics */

		bpf_probe_read_kernel(counts, sizeof(counts), &old->rss_stat);
		pages = counts[MM_FILEPAGES] + counts[MM_ANONPAGES] + counts[MM_SHMEMPAGES];
	} else {
		pages = mm->rss_stat[MM_FILEPAGES].count + mm->rss_stat[MM_ANONPAGES].count +
			mm->rss_stat[MM_SHMEMPAGES].count;
	}
	if (FIELD_EXISTS(task->rss_stat))
		pages += task->rss_stat.count[MM_FILEPAGES] + task->rss_stat.count[MM_ANONPAGES] +
			 task->rss_stat.count[MM_SHMEMPAGES];
	return pages > 0 ? pages : 0;
}

INLINE void observe_memory(struct task_state *known, struct task_struct *task)
{
	struct mm_struct *mm = task->mm;

	if (!mm)
		return;
	known->rss_pages = resident_pages(task, mm);
	observe_code(known, mm);
}

/* Memory that came and went between two charges shows only in the kernel's high-water marks. */
INLINE u64 peak_since_last_charge(struct task_state *known, struct task_struct *task, struct cpu_state *cpu)
{
	struct mm_struct *mm = task->mm;
	u64 peak_pages, before_pages;

	if (mm) {
		peak_pages = mm->hiwater_rss;
		before_pages = cpu->anchor_pid == task->pid ? cpu->hiwater_pages : peak_pages;
		cpu->hiwater_pages = peak_pages;
	} else { /* exiting */
		peak_pages = task->signal->maxrss;
		before_pages = known->known_peak_pages;
	}
	known->known_peak_pages = larger(known->known_peak_pages, larger(peak_pages, known->rss_pages));
	return peak_pages > before_pages ? peak_pages : 0;
}

INLINE struct task_state *create_task(struct task_struct *task)
{
	struct task_state *known = bpf_task_storage_get(&tasks, task, NULL, STORAGE_CREATE);

	if (!known) {
		count_loss(LOST_TASKS);
		return NULL;
	}
	identify_task(known, untracked(task));
	known->known_peak_pages = task->signal->maxrss;
	return known;
}

/* For a task whose birth was not seen. */
INLINE struct task_state *adopt(struct task_struct *task)
{
	struct task_state *known = create_task(task);

	if (!known)
		return NULL;
	if (task->start_time < state.started_ns) {
		observe_usage(known, task, task->se.sum_exec_runtime);
		known->may_have_missed_begins = 1;
		for (int i = 0; i < FIRST_COUNTER; i++)
			known->booked[i] = known->seen[i];
	}
	if (config.target_kind == TARGET_ALL)
		known->in_target = 1;
	else if (config.target_kind == TARGET_TREE)
		known->in_target = descends_from_root(untracked(task));
	else if (config.target_kind == TARGET_LAUNCHED)
		/* The root itself joins at its exec. */
		known->in_target = known->key.pid != config.root_pid && descends_from_root(untracked(task));
	known->key.phase = config.target_kind == TARGET_LAUNCHED ? PHASE_START : PHASE_UNKNOWN;
	place_in_cgroup(known, untracked(task->cgroups));
	known->ready = 1;
	return known;
}

INLINE void inherit(struct task_state *parent, struct task_struct *child_task)
{
	struct task_state *child = create_task(child_task);

	if (!child)
		return;
	child->in_target = parent->in_target;
	child->key.phase = parent->key.phase;
	child->key.occurrence_ns = parent->key.occurrence_ns;
	child->key.cgroup = parent->key.cgroup;
	child->may_have_missed_begins = parent->may_have_missed_begins || parent->key.zone;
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
	child->ready = 1;
}

INLINE void find_leader(struct task_state *known, struct task_struct *task)
{
	if (task->pid == task->tgid)
		known->leader = (u64)task;
	else /* an exiting thread can outlive its leader's memory */
		known->leader = task->flags & PF_EXITING ? 0 : (u64)task->group_leader;
}

/* All ones if they are equal. Without a branch, which the verifier would have to walk. */
INLINE u64 mask_if_equal(u64 ours, u64 theirs)
{
	u64 difference = ours ^ theirs, negated = -difference;

	KEEP(negated);
	return ((difference | negated) >> 63) - 1;
}

INLINE void follow_view(struct task_state *known)
{
	known->key.thread = known->thread & mask_if_equal(known->key.process, state.opened_process);
	known->key.zone &= mask_if_equal(known->zones_round, state.zones_round);
}

/* Books all that the task running on this CPU has used, up to `runtime_ns`. */
INLINE void charge(struct task_state *known, struct task_struct *task, struct cpu_state *cpu,
		   u64 runtime_ns, u64 now_ns)
{
	u64 before_ns = known->seen[CPU_NS];

	observe_usage(known, task, runtime_ns);
	cpu->busy_ns += known->seen[CPU_NS] - before_ns;
	known->seen[BESIDE_SIBLING_NS] += take_sibling_time(cpu, now_ns);
	known->key.cpu_class = cpu->cpu_class;
	follow_view(known);
	find_leader(known, task);
	if (known->has_deferred)
		book_deferred(known);
	if ((u64)task->cgroups != known->css_set)
		place_in_cgroup(known, untracked(task->cgroups));
	if (!known->in_target) {
		book(known, WHOLE_SHARE);
		return;
	}
	if (cpu->anchor_pid == task->pid)
		known->charged_ns = larger(known->charged_ns, cpu->switched_in_ns);
	observe_memory(known, task);
	observe_network(known, task);
	u64 rss_pages = known->rss_pages;
	known->rss_pages = larger(rss_pages, peak_since_last_charge(known, task, cpu));

	follow_phases(known, task, now_ns);
	book(known, WHOLE_SHARE);
	known->rss_pages = rss_pages;
	known->charged_ns = now_ns;
}

/* Not 0 if it has faulted or done I/O since its last charge. */
INLINE u64 used_more_than_cpu(struct task_state *known, struct task_struct *task)
{
	u64 has_changed = (task->min_flt + task->maj_flt) ^ known->booked[PAGE_FAULTS];

	if (FIELD_EXISTS(task->ioac.read_bytes))
		has_changed |= (task->ioac.read_bytes ^ known->booked[READ_BYTES]) |
			       (task->ioac.write_bytes ^ known->booked[WRITE_BYTES]);
	return has_changed;
}

/*
 * A charge for markers, which may come a million times a second. If the task has used nothing but
 * CPU time, that is set aside. Returns whether it was.
 */
INLINE int defer_charge(struct task_state *known, struct task_struct *task, struct cpu_state *cpu,
			u64 runtime_ns, u64 now_ns)
{
	u64 has_changed = used_more_than_cpu(known, task) | (ONCE(state.edges_published) ^ known->edges_seen);

	if ((u64)task->cgroups != known->css_set)
		return 0;
	struct deferred *deferred = has_changed || !known->in_target ? NULL : find_deferred(known);
	if (!deferred)
		return 0;
	known->seen[CPU_NS] = larger(runtime_ns, known->seen[CPU_NS]);
	deferred->cpu_ns += known->seen[CPU_NS] - known->booked[CPU_NS];
	cpu->busy_ns += known->seen[CPU_NS] - known->booked[CPU_NS];
	deferred->beside_sibling_ns += take_sibling_time(cpu, now_ns);
	known->booked[CPU_NS] = known->seen[CPU_NS];
	known->charged_ns = now_ns;
	return 1;
}

INLINE void anchor(struct cpu_state *cpu, struct task_struct *task, u64 now_ns)
{
	if (cpu->anchor_pid != task->pid) {
		struct mm_struct *mm = task->mm;

		cpu->anchor_pid = task->pid;
		cpu->switched_in_ns = now_ns;
		cpu->hiwater_pages = mm ? mm->hiwater_rss : 0;
	}
	cpu->anchor_ns = now_ns;
	cpu->anchor_runtime_ns = task->se.sum_exec_runtime;
}

/* Between ticks the scheduler's figure is stale, so the clock supplies the rest. */
INLINE u64 runtime_now(struct task_state *known, struct task_struct *task, struct cpu_state *cpu, u64 now_ns)
{
	u64 scheduler_ns = task->se.sum_exec_runtime;
	/* In this order, an interrupt in between can only make the estimate smaller. */
	u64 anchor_runtime_ns = ONCE(cpu->anchor_runtime_ns);
	u64 anchor_ns = ONCE(cpu->anchor_ns);

	if (cpu->anchor_pid != task->pid || now_ns < anchor_ns)
		return scheduler_ns;
	/* An anchor lags by microseconds. Starting from it each time would starve brief spans. */
	if (known->estimated_ns > anchor_ns) {
		anchor_ns = known->estimated_ns;
		anchor_runtime_ns = known->estimated_runtime_ns;
	}
	u64 since_ns = now_ns - anchor_ns;
	u64 estimate_ns = anchor_runtime_ns + (since_ns < LONGEST_TICK_NS ? since_ns : LONGEST_TICK_NS);
	known->estimated_ns = now_ns;
	return known->estimated_runtime_ns = larger(estimate_ns, scheduler_ns);
}

/* After a dead task's last charge. */
GLOBAL int close_task(struct task_state *known, int process_ended, u64 now_ns)
{
	if (!known)
		return 0;
	known->closed = 1;
	if (!process_ended)
		announce_thread_end(known);
	if (process_ended && (known->in_target || known->was_in_target)) {
		struct account *account = open_account(known);

		if (account)
			account->exited = 1;
		leave_network(known);
		/* The root's last phase runs on for the moment that the trace takes to end. */
		if (state.timelines_created && !(config.root_pid && known->key.pid == config.root_pid))
			end_timeline(known->key.process, now_ns);
	}
	leave_timeline(known);
	return 0;
}

/*
 * Brackets the work of a program that a switch or an interrupt can land in. Those leave a busy
 * task alone, and user space does not empty a half while a writer may hold one of its accounts.
 */
INLINE void begin_writing(struct task_state *known, struct cpu_state *cpu)
{
	ATOMIC_ADD(cpu->writers, 1);
	ONCE(known->busy) = 1;
	BARRIER();
	known->half = ONCE(state.half);
	known->tab = 0; /* its account may change */
}

INLINE void end_writing(struct task_state *known, struct cpu_state *cpu)
{
	BARRIER();
	ONCE(known->busy) = 0;
	ATOMIC_ADD(cpu->writers, -1);
}
