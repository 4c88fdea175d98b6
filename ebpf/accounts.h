/* Moving what a task has used into its account. */
#pragma once

#include "maps.h"

/* Shares of a slice are fixed-point. */
#define SHARE_BITS 20
#define WHOLE_SHARE (1ULL << SHARE_BITS)

INLINE void name_account(struct account *account, const char *name)
{
	if (bpf_probe_read_kernel_str(account->name, sizeof(account->name), name) > 0)
		account->named_ns = bpf_ktime_get_ns();
}

/* The account of a task in the target. */
INLINE struct account *open_account(struct task_state *task)
{
	/* Linux 6.1 takes no key from memory that a global function was handed. */
	struct account_key key = task->key;
	struct account *account;

	/* Kept as two calls: the verifier makes a call direct only if it has one map. */
	if (task->half) {
		account = bpf_map_lookup_elem(&accounts_1, &key);
		BARRIER();
	} else {
		account = bpf_map_lookup_elem(&accounts_0, &key);
		KEEP(account);
	}
	if (account)
		return account;

	void *half = task->half ? (void *)&accounts_1 : (void *)&accounts_0;
	bpf_map_update_elem(half, &key, &state.blank_account, UPDATE_IF_ABSENT);
	account = bpf_map_lookup_elem(half, &key);
	if (!account) {
		count_loss(LOST_ACCOUNTS);
		return element(&shared_accounts, ACCOUNT_SPILL);
	}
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
