/* Layouts that the kernel programs share with Python. records.py mirrors them. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#define COMM_BYTES 16
#define PHASE_NAME_BYTES 128
#define PATH_BYTES 256
#define MAX_COUNTERS 16
#define TIMELINE_EDGES 64

/* Columns of an account. Each perf counter adds three: value, enabled and running time. */
enum total { CPU_NS, PAGE_FAULTS, CONTEXT_SWITCHES, READ_BYTES, WRITE_BYTES, USER_NS, SYSTEM_NS, FIRST_COUNTER };
#define COUNTER_TOTALS 3
#define MAX_TOTALS (FIRST_COUNTER + COUNTER_TOTALS * MAX_COUNTERS)

enum target_kind { TARGET_ALL, TARGET_TREE, TARGET_LAUNCHED, TARGET_CGROUP };

/* Every other phase id is a hash of the name, with the top bit set. */
enum reserved_phase { PHASE_START, PHASE_UNKNOWN, PHASE_OTHER };

/* Set in the id of a v1 cgroup: each hierarchy numbers its cgroups from 1. */
#define CGROUP_V1 (1ULL << 63)
#define NO_HIERARCHY (-1)

enum loss {
	LOST_ACCOUNTS,
	LOST_TASKS,
	LOST_PHASE_NAMES,
	LOST_PHASE_EDGES,
	LOST_PHASE_OCCURRENCES,
	LOST_MARKING_PROCESSES,
	LOST_EVENTS,
	LOST_COUNTER_READS,
	LOSS_KINDS
};

/* Fixed at load, so the verifier drops the branches that are not needed. */
struct config {
	u64 target_cgroup;
	u32 target_kind;
	u32 root_pid;
	u32 tracer_pid;
	s32 v1_hierarchy; /* used for tasks at the root of v2, or for all if !use_v2 */
	u32 use_v2;
	u32 counters;
	u32 possible_cpus;
	u32 has_fetch_atomics;
	u32 has_counter_times;
	u32 follow_occurrences;
};

struct account_key {
	u64 process;
	u64 cgroup;
	u64 phase;
	u64 occurrence_ns; /* when this occurrence of the phase began; 0 if merged */
	u32 pid;
	u32 cpu_class;
};

/* The maps hold only the totals in use. */
struct account {
	char name[COMM_BYTES];
	u64 named_ns;
	u64 exited;
	u64 peak_rss_pages;
	u64 marks;
	u64 merged_wall_ns;
	u64 totals[MAX_TOTALS];
};

/* Per-CPU accounts that always have room. They are cumulative. */
enum shared_account { ACCOUNT_OTHERS, ACCOUNT_SPILL, SHARED_ACCOUNTS };

struct ledger_state {
	u64 lost[LOSS_KINDS];
	u64 foreign_marks;
	u64 timelines_created;
	u64 edges_published;
	u64 started_ns;
	u64 window_start_ns;
	u64 pid_namespace;
	u32 pid_level;
	u32 half;
	struct account blank_account;
};

struct flush_request {
	u64 window_end_ns;
	u64 closing_half;
	u64 cpu_class;
	u64 reopened_counters;
};

struct phase_name {
	char text[PHASE_NAME_BYTES];
	u64 unread_address; /* set when user space must fetch the text */
	u32 pid;
	u32 cut;
};

struct edge {
	u64 time_ns;
	u64 phase;
	u64 occurrence_ns;
	u64 seal;
};

/* The latest phase edges of one marking process. */
struct timeline {
	u64 edge_count;
	u64 followers;
	u64 ended;
	u64 budget_since_ns;
	u64 budget_used;
	struct edge edges[TIMELINE_EDGES];
};

enum event_kind { EVENT_SPAN, EVENT_CGROUP_REMOVED, EVENT_CODE_MAPPED, EVENT_EXEC };

struct span_event {
	u64 kind;
	u64 process;
	u64 phase;
	u64 begin_ns; /* 0 at a first marker, which ends no span */
	u64 end_ns;
};

struct cgroup_event {
	u64 kind;
	u64 cgroup;
	u64 parent;
	char name[PATH_BYTES];
};

struct code_event {
	u64 kind;
	u32 pid;
	u32 parent_pid;
	u64 inode; /* this and the path are sent for EVENT_EXEC only */
	char path[PATH_BYTES];
};

/* Where a marker's argument is. It travels in the probe's 64-bit cookie. */
enum argument_kind { ARGUMENT_VALUE, ARGUMENT_MEMORY };
#define NO_REGISTER 0xff
struct argument {
	s32 displacement;
	u8 kind;
	u8 base; /* registers are word indexes into struct pt_regs */
	u8 index;
	u8 scale;
};
