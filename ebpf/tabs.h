/*
 * Most switches bring nothing but a little CPU time. That goes on a tab of the CPU's, which takes
 * no search and no atomic. Only switches and flushes touch a CPU's tabs, so they never overlap.
 */
#pragma once

#include "tasks.h"

INLINE struct tab *tab_for(struct task_struct *task)
{
	return element(&tabs, (u32)task->pid % TABS_PER_CPU);
}

/* Returns whether that was all that there was to charge. */
INLINE int put_on_tab(struct task_state *known, struct task_struct *task, struct cpu_state *cpu,
		      struct tab *tab, u64 now_ns)
{
	u64 has_changed = (known->tab ^ tab->number) | ((u64)task->__state & TASK_DEAD) | used_more_than_cpu(known, task);

	has_changed |= tab->half ^ ONCE(state.half);
	if (known->in_target)
		has_changed |= ONCE(state.edges_published) ^ known->edges_seen;
	if (has_changed || !known->tab || (u64)task->cgroups != known->css_set)
		return 0;
	u64 runtime_ns = larger(task->se.sum_exec_runtime, known->seen[CPU_NS]), switches = task->nvcsw + task->nivcsw;

	cpu->busy_ns += runtime_ns - known->seen[CPU_NS];
	tab->cpu_ns += runtime_ns - known->booked[CPU_NS];
	tab->switches += switches - known->booked[CONTEXT_SWITCHES];
	tab->beside_sibling_ns += take_sibling_time(cpu, now_ns);
	known->seen[CPU_NS] = known->booked[CPU_NS] = runtime_ns;
	known->seen[CONTEXT_SWITCHES] = known->booked[CONTEXT_SWITCHES] = switches;
	known->charged_ns = now_ns;
	return 1;
}

GLOBAL int settle_tab(u64 slot)
{
	struct tab *tab = element(&tabs, slot);

	if (!tab)
		return 0;
	tab->number = 0;
	if (!(tab->cpu_ns | tab->switches))
		return 0;
	/* The charge that opened the tab has opened its account, if there was room. */
	struct account *account = tab->in_target ? find_account(tab->key, tab->half) : NULL;

	account = account ?: element(&shared_accounts, tab->in_target ? ACCOUNT_SPILL : ACCOUNT_OTHERS);
	if (account) {
		ATOMIC_ADD(account->totals[CPU_NS], tab->cpu_ns);
		ATOMIC_ADD(account->totals[CONTEXT_SWITCHES], tab->switches);
		ATOMIC_ADD(account->totals[BESIDE_SIBLING_NS], tab->beside_sibling_ns);
	}
	tab->cpu_ns = tab->switches = tab->beside_sibling_ns = 0;
	return 0;
}

GLOBAL int settle_tabs(void)
{
	for (u64 slot = 0; slot < TABS_PER_CPU; slot++)
		settle_tab(slot);
	return 0;
}

/* After a whole charge. A CPU that is going offline will get no flush, so it keeps no tabs. */
INLINE void open_tab(struct task_state *known, struct task_struct *task, struct cpu_state *cpu, struct tab *tab)
{
	known->tab = 0;
	if (cpu->life != cpu->flushed_life) {
		settle_tabs();
		return;
	}
	if (tab->cpu_ns | tab->switches)
		settle_tab((u32)task->pid % TABS_PER_CPU);
	tab->key = known->key;
	tab->half = known->half;
	tab->in_target = known->in_target;
	known->tab = tab->number = ++cpu->tabs_opened << 16 | bpf_get_smp_processor_id();
}
