/* Perf counters. They count per CPU; the ledger hands each delta to the task that was running. */
#pragma once

#include "maps.h"

#define ENOENT 2
#define EBUSY 16

enum { VALUE, ENABLED_NS, RUNNING_NS };

INLINE long read_counter(u64 counter, u64 reading[COUNTER_TOTALS])
{
	u64 index = counter * config.possible_cpus + bpf_get_smp_processor_id();

	if (config.has_counter_times)
		return bpf_perf_event_read_value(&perf_events, index, reading, 8 * COUNTER_TOTALS);

	/* Here counters are pinned: each runs all the time, or gives EBUSY. */
	s64 value = bpf_perf_event_read(&perf_events, index);
	reading[VALUE] = value;
	reading[ENABLED_NS] = reading[RUNNING_NS] = clock_ns();
	return value < 0 && value > -4096 ? value : 0;
}

/* Fails if a switch moved the baseline first; that switch has then credited the task. */
INLINE int move_baseline(u64 *baseline, u64 from, u64 to)
{
	if (config.has_fetch_atomics)
		return __sync_val_compare_and_swap(baseline, from, to) == from;
	if (ONCE(*baseline) != from)
		return 0;
	ONCE(*baseline) = to;
	return 1;
}

GLOBAL int credit_counter(struct task_state *task, struct cpu_state *cpu, u64 counter)
{
	u64 before[COUNTER_TOTALS], after[COUNTER_TOTALS];

	if (!cpu || counter >= MAX_COUNTERS)
		return 0;
	u64 *baseline = &cpu->counters[COUNTER_TOTALS * counter];
	for (int i = 0; i < COUNTER_TOTALS; i++)
		before[i] = ONCE(baseline[i]);

	long error = read_counter(counter, after);
	int is_displaced = !config.has_counter_times && error == -EBUSY;
	if (is_displaced) {
		after[VALUE] = before[VALUE];
		after[RUNNING_NS] = before[RUNNING_NS];
	} else if (error) {
		/* No entry: this kind of core does not have the event. */
		if (error != -ENOENT)
			count_loss(LOST_COUNTER_READS);
		return 0;
	}
	for (int i = 0; i < COUNTER_TOTALS; i++) {
		if (!move_baseline(&baseline[i], before[i], after[i]) || after[i] < before[i])
			after[i] = before[i];
	}
	if (!task)
		return 0;
	KEEP(task);
	for (int i = 0; i < COUNTER_TOTALS; i++)
		ATOMIC_ADD(task->seen[FIRST_COUNTER + COUNTER_TOTALS * counter + i], after[i] - before[i]);
	return 0;
}

INLINE int is_counting(struct cpu_state *cpu)
{
	return ONCE(cpu->counted_life) == ONCE(cpu->life) + 1;
}

/* Time on a CPU without counters is enabled but not running, so that reports show the gap. */
GLOBAL int credit_gap(struct task_state *task, struct cpu_state *cpu)
{
	if (!cpu)
		return 0;
	u64 since_ns = ONCE(cpu->uncounted_since_ns), now_ns = clock_ns();

	if (!move_baseline(&cpu->uncounted_since_ns, since_ns, now_ns) || !since_ns || !task)
		return 0;
	for (u64 counter = 0; counter < MAX_COUNTERS && counter < config.counters; counter++)
		ATOMIC_ADD(task->seen[FIRST_COUNTER + COUNTER_TOTALS * counter + ENABLED_NS], now_ns - since_ns);
	return 0;
}

INLINE void credit_each_counter(struct task_state *task, struct cpu_state *cpu)
{
	for (u64 counter = 0; counter < MAX_COUNTERS && counter < config.counters; counter++)
		credit_counter(task, cpu, counter);
}

GLOBAL int credit_counts_or_gap(struct task_state *task, struct cpu_state *cpu)
{
	if (!cpu)
		return 0;
	if (is_counting(cpu))
		credit_each_counter(task, cpu);
	else
		credit_gap(task, cpu);
	return 0;
}

/* With no task, as for the idle loop, the counts are dropped. */
INLINE void credit_counters(struct task_state *task, struct cpu_state *cpu)
{
	if (config.counters)
		credit_counts_or_gap(task, cpu);
}
