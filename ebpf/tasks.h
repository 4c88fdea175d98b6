/* A task's life in the ledger: it is charged again and again, and then closed. */
#pragma once

#include "cgroups.h"
#include "siblings.h"
#include "timelines.h"

/* Where there is a tick, the scheduler's figure is at most this old. */
#define LONGEST_TICK_NS 10000000ULL

INLINE struct task_state *known_task(struct task_struct *task)
{
	struct task_state *known = find_task_state(task, &state);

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
	observe_code(known, task, mm);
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

/* Whether it is the launched command, and has not yet joined the target although it has run its exec. */
INLINE int is_due_to_join(struct task_state *known, struct task_struct *task)
{
	return config.target_kind == TARGET_LAUNCHED && !known->in_target && known->key.pid == config.root_pid &&
	       task->self_exec_id + 1 != state.launcher_exec_id;
}

/*
 * On a CPU without a tick, the scheduler's figure can be a second old, and so can a baseline. When the
 * figure catches up, what exceeds the time since the baseline was work from before the trace.
 */
INLINE void skip_earlier_work(struct task_state *known, u64 runtime_ns, u64 now_ns)
{
	if (!config.has_tickless_cpus || !known->runtime_lead_ns)
		return;
	s64 excess_ns = runtime_ns - now_ns - known->runtime_lead_ns;

	if (excess_ns > 0) {
		known->runtime_lead_ns += excess_ns;
		known->seen[CPU_NS] += excess_ns;
		known->booked[CPU_NS] += excess_ns;
	}
}

/* Books what the task running on this CPU had used by `now_ns`, in the half that its state names. */
GLOBAL int charge_half(struct task_state *known, struct cpu_state *cpu, u64 runtime_ns, u64 now_ns)
{
	if (!known || !cpu)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();

	skip_earlier_work(known, runtime_ns, now_ns);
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
		/* Any charge will do, as the kernel skips the hook of an exec while another runs on the CPU. */
		if (is_due_to_join(known, task)) {
			known->in_target = 1;
			known->exec_pages = 0;
			state.root_key = known->key;
		}
		return 0;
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
	known->charged_ns = larger(known->charged_ns, now_ns);
	return 0;
}

/*
 * A window ends at one moment for all CPUs, however late each gets its flush. So the first charge
 * after that moment books the part of the slice that came before it in the closing half.
 */
INLINE void finish_window(struct task_state *known, struct cpu_state *cpu, u64 runtime_ns, u64 now_ns)
{
	u64 end_ns = ONCE(state.window_start_ns);

	if (cpu->window_start_ns == end_ns)
		return;
	u64 late_ns = larger(now_ns, end_ns) - end_ns;
	u8 half = known->half;

	cpu->window_start_ns = end_ns;
	known->half = ONCE(state.half) ^ 1;
	if (runtime_ns > known->seen[CPU_NS] + late_ns || known->has_deferred)
		charge_half(known, cpu, larger(runtime_ns, late_ns) - late_ns, now_ns - late_ns);
	known->half = half;
}

/* Books all that the task running on this CPU has used, up to `runtime_ns`. */
INLINE void charge(struct task_state *known, struct cpu_state *cpu, u64 runtime_ns, u64 now_ns)
{
	finish_window(known, cpu, runtime_ns, now_ns);
	charge_half(known, cpu, runtime_ns, now_ns);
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
	u64 has_changed = used_more_than_cpu(known, task) | (ONCE(state.edges_published) ^ known->edges_seen) |
			  (ONCE(state.window_start_ns) ^ cpu->window_start_ns);

	if ((u64)task->cgroups != known->css_set)
		return 0;
	struct deferred *deferred = has_changed || !known->in_target ? NULL : find_deferred(known);
	if (!deferred)
		return 0;
	skip_earlier_work(known, runtime_ns, now_ns);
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
	if (config.has_tickless_cpus)
		cpu->anchor_switches = task->nvcsw + task->nivcsw;
}

/* The most that a task can have run since its anchor. A missed switch may hide a sleep of any length. */
INLINE u64 longest_run_ns(struct task_struct *task, struct cpu_state *cpu)
{
	if (config.has_tickless_cpus && cpu->anchor_switches == task->nvcsw + task->nivcsw)
		return ~0ULL;
	return LONGEST_TICK_NS;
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
	u64 estimate_ns = anchor_runtime_ns + smaller(now_ns - anchor_ns, longest_run_ns(task, cpu));

	known->estimated_ns = now_ns;
	return known->estimated_runtime_ns = larger(estimate_ns, scheduler_ns);
}

INLINE void release_spare(u64 task_address)
{
	if (state.spare_tasks && !bpf_map_delete_elem(&spare_tasks, &task_address))
		ATOMIC_ADD(state.spare_tasks, -1);
}

/* After a dead task's last charge. Its state must not be written again. */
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
	if (known->is_dying)
		ATOMIC_ADD(state.dying_tasks, -1);
	u64 address = known->address;

	if (known->stack_place == IN_SPARE)
		bpf_map_delete_elem(&spare_stacks, &address);
	release_spare(address);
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
