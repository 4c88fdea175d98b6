/* Which of the target's processes are in a container's network namespace. */
#pragma once

#include "maps.h"

/* `network` is a namespace's inode number. Threads keep it too, as any of them may end the process. */
GLOBAL int follow_network(struct task_state *task, u64 network, u64 is_other_thread)
{
	if (!task || !network) /* an exiting task has none */
		return 0;
	if (network == config.own_network || network == config.host_network)
		network = 0;
	if (network == task->network && (!network || task->key.cgroup == task->network_cgroup))
		return 0;

	struct network_event event = { task->key.cgroup, task->key.pid, network };
	if (!is_other_thread && task->key.pid &&
	    bpf_ringbuf_output(&network_events, &event, sizeof(event), 0)) {
		count_loss(LOST_EVENTS); /* the next charge tries again */
		return 0;
	}
	task->network = network;
	task->network_cgroup = task->key.cgroup;
	return 0;
}

INLINE void observe_network(struct task_state *known, struct task_struct *task)
{
	u64 network = task->nsproxy->net_ns->ns.inum;

	if (known->network | (network ^ config.own_network)) /* spares most tasks a call */
		follow_network(known, network, task->pid ^ task->tgid);
}

INLINE void leave_network(struct task_state *known)
{
	follow_network(known, config.own_network, 0);
}
