/*
 * Where a task's state is kept. The sampler of stacks shares these maps.
 *
 * Task storage is allocated on demand, and without reclaim. So the kernel refuses it in a memory
 * cgroup that is full, if only of page cache, and when two tracers first meet a task at once. Such
 * a task gets a spare: an entry of a map whose memory was all taken at load.
 */
#pragma once

#include "helpers.h"
#include "kernel_types.h"
#include "task_state.h"

#define SPARE_TASKS 2048

struct {
	MAP_NUMBER(type, MAP_TASK_STORAGE);
	MAP_NUMBER(map_flags, MAP_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, struct task_state);
} tasks SEC(".maps");

/* By the task's address. */
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, SPARE_TASKS);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct task_state);
} spare_tasks SEC(".maps");

/* A spare comes first, so that a task that has come by both always uses the same one. */
INLINE struct task_state *find_task_state(struct task_struct *task, struct ledger_state *ledger)
{
	struct task_state *spare = NULL;

	if (ONCE(ledger->spare_tasks)) {
		u64 address = (u64)task;

		spare = bpf_map_lookup_elem(&spare_tasks, &address);
	}
	return spare ?: bpf_task_storage_get(&tasks, task, NULL, 0);
}
