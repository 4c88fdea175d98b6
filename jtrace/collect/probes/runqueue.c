/* Counts the time for which tasks were ready to run and had no CPU. A wait counts when it ends. */

BPF_HASH(ready_since_ns, u32, u64, 65536);

static void begin_wait(u64 task)
{
	if (!jtrace_in_target(task))
		return;
	u32 thread = jtrace_field(task, task_struct, pid);
	u64 now_ns = bpf_ktime_get_ns();

	/* A task that was preempted as it went to sleep is waiting already. */
	ready_since_ns.insert(&thread, &now_ns);
}

static void end_wait(u64 task)
{
	if (!jtrace_in_target(task))
		return;
	u32 thread = jtrace_field(task, task_struct, pid);
	u64 *since_ns = ready_since_ns.lookup(&thread);

	if (since_ns) {
		jtrace_count_for(task, "runqueue_wait_ns", bpf_ktime_get_ns() - *since_ns);
		ready_since_ns.delete(&thread);
	}
}

JTRACE_TRACEPOINT(sched_wakeup)
{
	begin_wait(ctx->args[0]);
	return 0;
}

JTRACE_TRACEPOINT(sched_wakeup_new)
{
	begin_wait(ctx->args[0]);
	return 0;
}

JTRACE_TRACEPOINT(sched_switch)
{
	u64 was_preempted = ctx->args[0], previous = ctx->args[1];

	if (jtrace_in_target(previous)) {
		u32 thread = jtrace_field(previous, task_struct, pid);

		/* It may have been woken while it ran. */
		ready_since_ns.delete(&thread);
		if (was_preempted || !jtrace_field(previous, task_struct, __state))
			begin_wait(previous);
	}
	end_wait(ctx->args[2]);
	return 0;
}
