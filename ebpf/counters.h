/* Perf counters. They count per CPU; the ledger hands each delta to the task that was running. */
#pragma once

#include "maps.h"

#define ENOENT 2

INLINE long read_counter(u64 counter, u64 reading[COUNTER_TOTALS])
{
	u64 index = counter * config.possible_cpus + bpf_get_smp_processor_id();

	if (config.has_counter_times)
		return bpf_perf_event_read_value(&perf_events, index, reading, 8 * COUNTER_TOTALS);

	s64 value = bpf_perf_event_read(&perf_events, index);
	reading[0] = value;
	reading[1] = reading[2] = 0;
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
	if (error) {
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

/* With no task, as for the idle loop, the counts are dropped. */
INLINE void credit_counters(struct task_state *task, struct cpu_state *cpu)
{
	for (u64 counter = 0; counter < MAX_COUNTERS && counter < config.counters; counter++)
		credit_counter(task, cpu, counter);
}
