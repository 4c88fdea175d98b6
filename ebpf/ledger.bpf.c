/* The ledger's hooks. Each one finds the running task and charges it. */

#include "markers.h"
#include "tabs.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Timers can fire far more often than the tick. */
#define MIN_TICK_GAP_NS 500000ULL
#define MAX_RECKONING_NS 50000ULL

/* Where switches come thick and fast, the scheduler's own measure of the slice stands in for the clock. */
INLINE u64 time_of_switch(struct cpu_state *cpu, struct task_struct *prev, struct task_struct *next)
{
	u64 reckoned_ns = cpu->anchor_ns + prev->se.sum_exec_runtime - cpu->anchor_runtime_ns;

	if (prev->pid && next->pid && cpu->anchor_pid == prev->pid && reckoned_ns - cpu->clock_read_ns < MAX_RECKONING_NS)
		return reckoned_ns;
	return cpu->clock_read_ns = clock_ns();
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *args)
{
	struct task_struct *prev = (void *)args[1], *next = (void *)args[2];
	struct cpu_state *cpu = element(&cpus, 0);

	if (!cpu || !is_live())
		return 0;
	struct task_state *known = known_or_adopted(prev);
	u64 now_ns = time_of_switch(cpu, prev, next);

	credit_counters(known, cpu);
	/* Counters change at every switch. */
	struct tab *tab = config.counters ? NULL : tab_for(prev);

	if (known && !known->busy && !(tab && put_on_tab(known, prev, cpu, tab, now_ns))) {
		known->half = ONCE(state.half);
		charge(known, cpu, prev->se.sum_exec_runtime, now_ns);
		if (tab)
			open_tab(known, prev, cpu, tab);
		if (prev->__state == TASK_DEAD)
			close_task(known, !prev->signal->live.counter, now_ns);
	} else if (!known || known->busy) {
		take_sibling_time(cpu, now_ns);
		if (!known && prev->__state == TASK_DEAD) /* its last chance */
			count_loss(LOST_TASKS);
	}
	set_busy(next->pid != 0, now_ns);
	cpu->anchor_pid = -1;
	anchor(cpu, next, now_ns);
	return 0;
}

SEC("tp_btf/hrtimer_expire_entry")
int before_timer(void *args)
{
	struct cpu_state *cpu = element(&cpus, 0);

	if (cpu)
		cpu->runtime_before_timer_ns = bpf_get_current_task_btf()->se.sum_exec_runtime;
	return 0;
}

/*
 * A timer that moved the run time was the scheduler's tick. Riding on it bounds the slice of a
 * task that never switches, and adds no interrupt to an idle CPU.
 */
SEC("tp_btf/hrtimer_expire_exit")
int after_timer(void *args)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_state *cpu = element(&cpus, 0);
	u64 runtime_ns = task->se.sum_exec_runtime;

	if (!cpu || !is_live() || runtime_ns == cpu->runtime_before_timer_ns)
		return 0;
	u64 now_ns = clock_ns();
	if (cpu->anchor_pid == task->pid && now_ns - cpu->anchor_ns < MIN_TICK_GAP_NS)
		return 0;

	struct task_state *known = known_or_adopted(task);
	if (!known || known->busy)
		return 0;
	/* Soft timers run with interrupts on. */
	begin_writing(known, cpu);
	credit_counters(known, cpu);
	charge(known, cpu, runtime_ns, now_ns);
	anchor(cpu, task, now_ns);
	end_writing(known, cpu);
	return 0;
}

/*
 * User space runs this on each CPU to close a window, which ends at the first of those runs. Returns the
 * writers still in flight.
 */
SEC("raw_tp")
int flush(struct flush_request *request)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_state *cpu = element(&cpus, 0);

	if (!cpu)
		return 0;
	if (state.half == request->closing_half) {
		ONCE(state.half) = !request->closing_half;
		ONCE(state.window_start_ns) = clock_ns();
	}
	if (request->is_last)
		state.zones_ended_ns = state.window_start_ns;
	state.opened_process = request->opened_process;
	if (state.zones_for != request->zones_for && state.zones_for)
		state.zones_round++;
	state.zones_for = request->zones_for;
	settle_tabs();
	cpu->flushed_life = cpu->life;
	cpu->cpu_class = request->cpu_class;
	set_sibling(cpu, request->sibling, clock_ns());
	set_busy(task->pid != 0, clock_ns()); /* for a CPU that has not switched yet */

	struct task_state *known = known_or_adopted(task);
	if (!known)
		credit_counters(NULL, cpu);
	if (known && !known->busy) {
		begin_writing(known, cpu);
		if (cpu->anchor_pid != task->pid)
			anchor(cpu, task, clock_ns());
		credit_counters(known, cpu);
		u64 now_ns = clock_ns();

		finish_window(known, cpu, runtime_now(known, task, cpu, now_ns), now_ns);
		end_writing(known, cpu);
	}
	u64 writers = ONCE(cpu->writers);

	if (!writers)
		cpu->window_start_ns = state.window_start_ns;
	return writers;
}

/* A CPU can leave and return within one window, as all but one do when the machine sleeps. */
SEC("tp_btf/cpuhp_enter")
int on_hotplug_step(u64 *args)
{
	u32 number = args[0];
	int goal = args[1], step = args[2];
	struct cpu_state *cpu = element(&cpus, 0);

	if (!cpu || number != bpf_get_smp_processor_id() || goal >= step)
		return 0;
	if (is_counting(cpu))
		cpu->uncounted_since_ns = clock_ns();
	BARRIER();
	cpu->life++;
	return 0;
}

/* User space runs this on a CPU once it has opened its counters, in the given life. */
SEC("raw_tp")
int start_counting(u64 *life)
{
	struct cpu_state *cpu = element(&cpus, 0);

	if (!cpu || !config.counters)
		return 0;
	credit_gap(known_task(bpf_get_current_task_btf()), cpu);
	credit_each_counter(NULL, cpu);
	cpu->counted_life = *life + 1;
	return 0;
}

/* User space runs this once, in its own thread, before it attaches anything. */
SEC("raw_tp")
int introduce_tracer(void *args)
{
	learn_pid_namespace(bpf_get_current_task_btf());
	state.started_ns = bpf_ktime_get_ns();
	return 0;
}

/* Takes a baseline of every task, and gives each one in the target an account, asleep or not. */
SEC("iter/task")
int census(struct task_iterator *iterator)
{
	struct task_struct *task = iterator->task;

	if (!task)
		return 0;
	if (!task->exit_state && !known_task(task))
		adopt(task, IN_CENSUS);
	struct task_state *known = task->exit_state ? NULL : known_task(task);

	/* User space checks this: a command that the census has missed would be lost. */
	if (config.target_kind == TARGET_LAUNCHED && (known || task->exit_state) &&
	    visible_thread(untracked(task)) == config.root_pid)
		state.launcher_exec_id = task->self_exec_id + 1;
	if (known && known->in_target && (task->pid == task->tgid || task->group_leader->exit_state)) {
		find_leader(known, task);
		observe_memory(known, task);
		observe_network(known, task);
		book(known, WHOLE_SHARE);
	}
	return 0;
}

/* Unlike sched_process_fork, this also sees the threads that the kernel makes, as for io_uring and vhost. */
SEC("tp_btf/task_newtask")
int on_birth(u64 *args)
{
	struct task_struct *task = bpf_get_current_task_btf(), *child = (void *)args[0];
	struct task_state *parent = known_task(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!child->pid) /* a new CPU's idle task */
		return 0;
	if (!parent || !cpu || is_due_to_join(parent, task)) {
		adopt(child, AT_BIRTH);
		return 0;
	}
	begin_writing(parent, cpu);
	inherit(parent, child);
	end_writing(parent, cpu);
	return 0;
}

/* Returns the time. */
INLINE u64 charge_now(struct task_state *known, struct task_struct *task, struct cpu_state *cpu)
{
	credit_counters(known, cpu);
	u64 now_ns = clock_ns();

	charge(known, cpu, runtime_now(known, task, cpu, now_ns), now_ns);
	return now_ns;
}

SEC("tp_btf/sched_process_exec")
int on_exec(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct task_state *known = known_or_adopted(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu || !is_live())
		return 0;
	if (!known->in_target && (u64)task->cgroups == known->css_set && !is_due_to_join(known, task))
		return 0;

	begin_writing(known, cpu);
	/* For a launched command, this hands the launcher's work to the others. */
	u64 now_ns = charge_now(known, task, cpu);

	abandon_all_zones(known, task, now_ns, known->half);
	known->may_have_missed_begins = 0;
	known->thread = known->key.pid;
	cpu->hiwater_pages = 0;
	known->known_peak_pages = task->signal->maxrss;
	if (known->in_target)
		announce_exec(known);
	end_writing(known, cpu);
	return 0;
}

SEC("tp_btf/task_rename")
int on_rename(u64 *args)
{
	struct task_struct *renamed = (void *)args[0], *task = bpf_get_current_task_btf();
	struct task_state *known = known_task(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu || !known->in_target || renamed->pid != task->tgid || !is_live())
		return 0;
	begin_writing(known, cpu);
	find_leader(known, task);
	struct account *account = open_account(known);
	if (account)
		name_account(account, (void *)args[1]);
	end_writing(known, cpu);
	return 0;
}

/* The last look at the memory, which is gone by the last switch. That switch may be missed, too. */
SEC("tp_btf/sched_process_exit")
int on_exit(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct task_state *known = known_task(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu || !known->in_target || !is_live())
		return 0;
	begin_writing(known, cpu);
	u64 now_ns = charge_now(known, task, cpu);

	abandon_all_zones(known, task, now_ns, known->half);
	/* The command itself is not freed while the trace lasts. */
	if (config.target_kind == TARGET_LAUNCHED && known->key.pid != config.root_pid) {
		known->is_dying = 1;
		ATOMIC_ADD(state.dying_tasks, 1);
	}
	end_writing(known, cpu);
	return 0;
}

/* Closes a task whose last switch was missed. */
SEC("tp_btf/sched_process_free")
int on_free(u64 *args)
{
	struct task_struct *task = (void *)args[0];
	struct task_state *known = known_task(task);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu || known->closed)
		return 0;
	/* A task can be released while it still runs its last instructions. */
	if (task->__state != TASK_DEAD)
		return 0;
	u64 now_ns = clock_ns();

	begin_writing(known, cpu);
	known->leader = 0;
	book_deferred(known);
	observe_usage(known, task, task->se.sum_exec_runtime);
	book(known, WHOLE_SHARE);
	close_task(known, !task->signal->live.counter, now_ns);
	ATOMIC_ADD(cpu->writers, -1); /* its state may be another task's by now */
	return 0;
}

SEC("tp_btf/cgroup_rmdir")
int on_cgroup_removed(u64 *args)
{
	announce_removal((void *)args[0]);
	return 0;
}

SEC("raw_tp")
int on_injected_phase(struct phase_request *context)
{
	struct phase_request request = { context->kind, context->process, context->phase, context->time_ns };
	struct task_state *known = element(&stand_in, 0);
	struct cpu_state *cpu = element(&cpus, 0);

	if (!known || !cpu)
		return 0;
	begin_writing(known, cpu);
	inject_phase(&request, known);
	end_writing(known, cpu);
	return 0;
}

/* Runs after the last flush, which has stopped the markers. */
SEC("iter/task")
int end_open_zones(struct task_iterator *iterator)
{
	struct task_struct *task = iterator->task;
	struct task_state *known = task ? known_task(task) : NULL;

	if (known)
		abandon_all_zones(known, task, state.zones_ended_ns, !state.half);
	return 0;
}

/* Writes out all that may hold the id of a phase or a zone, so that user space can forget the other names. */
SEC("iter/task")
int list_names(struct task_iterator *iterator)
{
	struct task_struct *task = iterator->task;
	struct task_state *known = task ? known_task(task) : NULL;
	void *output = iterator->meta->output;

	if (!known || !(known->timeline | known->stack_place | (known->key.phase > PHASE_UNMARKED)))
		return 0;
	bpf_seq_write(output, &known->key, sizeof(known->key));
	bpf_seq_write(output, known->deferred, sizeof(known->deferred));
	bpf_seq_write(output, known->literals, sizeof(known->literals));
	struct zone_stack *stack = find_zone_stack(known, task);

	if (stack) {
		bpf_seq_write(output, stack->zones, sizeof(stack->zones));
		bpf_seq_write(output, stack->stored_paths, sizeof(stack->stored_paths));
	}
	return 0;
}

/* Once the trace is over, the calling thread joins it, to measure what a marker costs. */
SEC("raw_tp")
int begin_trial(void *args)
{
	struct task_state *known = known_task(bpf_get_current_task_btf());

	if (known)
		known->in_target = 1;
	state.zones_ended_ns = 0;
	state.zones_for = EVERY_PROCESS;
	return 0;
}

SEC("uprobe.s")
int on_marker_sleepable(void *registers)
{
	return on_marker(registers, 1);
}

SEC("uprobe")
int on_marker_atomic(void *registers)
{
	return on_marker(registers, 0);
}

/* Runs just before on_marker_atomic where that one is needed for its counters. */
SEC("uprobe.s")
int before_marker(void *registers)
{
	return touch_texts(registers);
}
