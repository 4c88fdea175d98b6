/*
 * Fair shares of the tables that markers fill. A user may take an entry while holding fewer than are
 * free, so one gets half of a table at most, the next half of the rest, and so on.
 */
#pragma once

#include "maps.h"

/* Root's services are told apart by their cgroups. Other users can make cgroups at will. */
INLINE u64 current_holder(struct task_state *known)
{
	if (!config.has_many_users)
		return 0;
	u32 uid = bpf_get_current_uid_gid();

	return mix(mix(0, uid), uid ? 0 : known->key.cgroup) >> 32;
}

/* `limit` is for one holder. A table that has many is twice as large. */
GLOBAL int has_share(u32 table, u64 holder, u64 limit)
{
	struct shares *held = element(&shares, table);

	return held && held->by_holder[holder % SHARE_HOLDERS] + held->total < 2 * limit;
}

GLOBAL int count_share(u32 table, u64 holder, int change)
{
	struct shares *held = element(&shares, table);

	if (held) {
		ATOMIC_ADD(held->by_holder[holder % SHARE_HOLDERS], change);
		ATOMIC_ADD(held->total, change);
	}
	return 0;
}

/* Returns whether the key is in the map now. */
INLINE int insert_fairly(void *map, u64 key, const void *value, enum shared_table table, u64 holder, u64 limit)
{
	if (!has_share(table, holder, limit))
		return 0;
	long error = bpf_map_update_elem(map, &key, value, UPDATE_IF_ABSENT);

	if (!error)
		count_share(table, holder, 1);
	return !error || (int)error == -EEXIST;
}
