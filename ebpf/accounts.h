/* Moving what a task has used into its account. */
#pragma once

#include "maps.h"

/* Shares of a slice are fixed-point. */
#define SHARE_BITS 20
#define WHOLE_SHARE (1ULL << SHARE_BITS)

INLINE void name_account(struct account *account, const char *name)
{
	if (bpf_probe_read_kernel_str(account->name, sizeof(account->name), name) > 0)
		account->named_ns = clock_ns();
}

/* By value, as Linux 6.1 takes no key from memory that a global function was handed. */
INLINE struct account *find_account(struct account_key key, u8 half)
{
	struct account *account;

	/* Kept as two calls: the verifier makes a call direct only if it has one map. */
	if (half) {
		account = bpf_map_lookup_elem(&accounts_1, &key);
		BARRIER();
	} else {
		account = bpf_map_lookup_elem(&accounts_0, &key);
		KEEP(account);
	}
	return account;
}

/* The account of a task in the target. */
INLINE struct account *open_account(struct task_state *task)
{
	struct account_key key = task->key;
	struct account *account = find_account(key, task->half);

	if (account)
		return account;

	void *half = task->half ? (void *)&accounts_1 : (void *)&accounts_0;
	bpf_map_update_elem(half, &key, &state.blank_account, UPDATE_IF_ABSENT);
	account = bpf_map_lookup_elem(half, &key);
	if (!account) {
		count_loss(LOST_ACCOUNTS);
		return element(&shared_accounts, ACCOUNT_SPILL);
	}
	ATOMIC_ADD(state.accounts_opened[task->half & 1], 1);
	account->parent = task->parent;
	if (task->leader)
		name_account(account, ((struct task_struct *)task->leader)->comm);
	return account;
}

/* Books a share of all that the task has used and not yet been charged for. */
GLOBAL int book(struct task_state *task, u64 share)
{
	if (!task)
		return 0;
	struct account *account =
		task->in_target ? open_account(task) : element(&shared_accounts, ACCOUNT_OTHERS);
	if (!account)
		return 0;

	for (u64 i = 0; i < MAX_TOTALS && i < totals_in_use(); i++) {
		u64 owed = ONCE(task->seen[i]) - task->booked[i];

		if (!owed)
			continue;
		if (share < WHOLE_SHARE)
			owed = owed * share >> SHARE_BITS;
		task->booked[i] += owed;
		ATOMIC_ADD(account->totals[i], owed);
	}
	if (task->rss_pages > account->peak_rss_pages)
		account->peak_rss_pages = task->rss_pages;
	return 0;
}

/* The place to set amounts aside for the task's account; NULL if another account has it. */
INLINE struct deferred *find_deferred(struct task_state *task)
{
	u64 slot = ((task->key.phase ^ task->key.zone) >> 32) % DEFERRED_ACCOUNTS;

	KEEP(slot);
	struct deferred *deferred = &task->deferred[slot % DEFERRED_ACCOUNTS];
	u64 bit = 1 << slot;
	if (!(task->has_deferred & bit)) {
		*deferred = (struct deferred){ task->key.phase, task->key.occurrence_ns, task->key.zone };
		task->has_deferred |= bit;
		return deferred;
	}
	u64 differs = (deferred->phase ^ task->key.phase) | (deferred->zone ^ task->key.zone) |
		      (deferred->occurrence_ns ^ task->key.occurrence_ns);
	return differs ? NULL : deferred;
}

GLOBAL int book_one_deferred(struct task_state *task, u64 slot)
{
	if (!task || slot >= DEFERRED_ACCOUNTS || !(task->has_deferred >> slot & 1))
		return 0;
	KEEP(slot);
	struct deferred *deferred = &task->deferred[slot % DEFERRED_ACCOUNTS];
	u64 phase = task->key.phase, occurrence_ns = task->key.occurrence_ns, zone = task->key.zone;

	task->key.phase = deferred->phase;
	task->key.occurrence_ns = deferred->occurrence_ns;
	task->key.zone = deferred->zone;
	struct account *account = open_account(task);
	task->key.phase = phase;
	task->key.occurrence_ns = occurrence_ns;
	task->key.zone = zone;
	if (!account)
		return 0;
	ATOMIC_ADD(account->totals[CPU_NS], deferred->cpu_ns);
	ATOMIC_ADD(account->totals[BESIDE_SIBLING_NS], deferred->beside_sibling_ns);
	ATOMIC_ADD(account->marks, deferred->marks);
	ATOMIC_ADD(account->merged_wall_ns, deferred->merged_wall_ns);
	account->peak_rss_pages = larger(account->peak_rss_pages, task->rss_pages);
	return 0;
}

GLOBAL int book_deferred(struct task_state *task)
{
	if (!task)
		return 0;
	for (u64 slot = 0; slot < DEFERRED_ACCOUNTS; slot++)
		book_one_deferred(task, slot);
	task->has_deferred = 0;
	return 0;
}
