/* Which cgroup a task is charged to. */
#pragma once

#include "code_events.h"
#include "networks.h"

#define MAX_HIERARCHIES 24
#define MAX_CGROUP_DEPTH 64

INLINE u64 cgroup_id(struct cgroup *cgroup)
{
	struct kernfs_node *node = PEEK(cgroup->kn);
	struct cgroup_root *root = PEEK(cgroup->root);

	return PEEK(node->id) | (PEEK(root->hierarchy_id) ? CGROUP_V1 : 0);
}

INLINE struct cgroup *parent_cgroup(struct cgroup *cgroup)
{
	void *parent = PEEK(cgroup->self.parent);

	return parent ? parent - FIELD_OFFSET(cgroup->self) : NULL;
}

/* Returns an address, as a global function cannot return a pointer. */
GLOBAL u64 charged_cgroup(u64 css_set_address)
{
	struct css_set *set = (void *)css_set_address;
	struct cgroup *unified = PEEK(set->dfl_cgrp);

	/* On a hybrid machine, a container may sit at the root of v2 and have only v1 cgroups. */
	if (config.v1_hierarchy == NO_HIERARCHY || (config.use_v2 && PEEK(unified->level)))
		return (u64)unified;

	struct list_head *node = &set->cgrp_links;
	for (int i = 0; i < MAX_HIERARCHIES; i++) {
		node = PEEK(*(struct list_head **)node); /* its `next` */
		if (node == &set->cgrp_links)
			break;
		struct cgrp_cset_link *link = NULL;
		link = (void *)node - FIELD_OFFSET(link->cgrp_link);
		struct cgroup *cgroup = PEEK(link->cgrp);
		struct cgroup_root *root = PEEK(cgroup->root);
		if (PEEK(root->hierarchy_id) == config.v1_hierarchy)
			return (u64)cgroup;
	}
	return (u64)unified;
}

GLOBAL int within_target_cgroup(u64 cgroup_address)
{
	struct cgroup *cgroup = (void *)cgroup_address;

	for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
		if (cgroup_id(cgroup) == config.target_cgroup)
			return 1;
		cgroup = parent_cgroup(cgroup);
	}
	return 0;
}

/* Called when a task is first seen, and when it has moved. */
GLOBAL int place_in_cgroup(struct task_state *task, u64 css_set_address)
{
	if (!task)
		return 0;
	u64 cgroup = charged_cgroup(css_set_address);

	task->css_set = css_set_address;
	if (config.target_kind == TARGET_CGROUP) {
		task->in_target = task->key.pid != config.tracer_pid && within_target_cgroup(cgroup);
		/* A task that left keeps its last cgroup inside, for the news of its exit. */
		if (!task->in_target) {
			leave_network(task);
			announce_leaving(task);
			return 0;
		}
		task->was_in_target = 1;
	}
	task->key.cgroup = cgroup_id((void *)cgroup);
	return 0;
}

/* A cgroup may be gone before user space asks for its path, so it leaves its name behind. */
INLINE void announce_removal(struct cgroup *cgroup)
{
	struct cgroup_root *root = PEEK(cgroup->root);
	int hierarchy = PEEK(root->hierarchy_id);

	if (hierarchy ? hierarchy != config.v1_hierarchy : !config.use_v2)
		return;

	struct cgroup_event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);
	if (!event) {
		count_loss(LOST_EVENTS);
		return;
	}
	struct kernfs_node *node = PEEK(cgroup->kn);
	event->kind = EVENT_CGROUP_REMOVED;
	event->cgroup = cgroup_id(cgroup);
	event->parent = cgroup_id(parent_cgroup(cgroup));
	bpf_probe_read_kernel_str(event->name, sizeof(event->name), PEEK(node->name));
	bpf_ringbuf_submit(event, 0);
}
