/* What the ledger keeps for each task. The sampler of stacks reads it too. */
#pragma once

#include "records.h"

#define DEFERRED_ACCOUNTS 8
#define REMEMBERED_LITERALS 8

/* What markers have set aside, for the next charge to book. */
struct deferred {
	u64 phase, occurrence_ns, zone;
	u64 cpu_ns, beside_sibling_ns, marks, merged_wall_ns;
};

struct literal {
	u64 place; /* a hash of its marker and its address */
	u64 name;
};

enum stack_place { NO_ZONE_STACK, IN_TASK_STORAGE, IN_SPARE };

struct task_state {
	struct account_key key;
	u64 address; /* of the task */
	u64 leader; /* address of the thread that names the process; 0 once it may be gone */
	u64 parent; /* of the process */
	u64 thread;
	u64 zones_round;
	u64 css_set;
	u64 tab; /* the number of the one that it may add to, or 0 */
	u64 network, network_cgroup; /* as user space last heard them */
	u64 charged_ns;
	u64 estimated_ns; /* when the run time was last estimated, and as what */
	u64 estimated_runtime_ns;
	u64 runtime_lead_ns; /* its baseline less the time then; 0 unless the baseline may be stale */
	u64 rss_pages;
	u64 exec_pages;
	u64 known_peak_pages;

	u64 timeline; /* the process whose phases this task follows, or 0 */
	u64 next_edge;
	u64 timelines_seen;
	u64 edges_seen;

	u8 ready;
	u8 in_target;
	u8 was_in_target;
	u8 is_dying; /* it is counted in the ledger's dying_tasks */
	u8 closed;
	u8 half;
	u8 is_stand_in;
	u8 may_have_missed_begins;
	u8 stack_place;
	u8 busy; /* a program that can be interrupted is changing this state */

	u64 has_deferred;
	struct deferred deferred[DEFERRED_ACCOUNTS];
	struct literal literals[REMEMBERED_LITERALS];

	u64 seen[MAX_TOTALS];
	u64 booked[MAX_TOTALS];
};
