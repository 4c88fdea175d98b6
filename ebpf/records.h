/* Layouts that the kernel programs share with Python. records.py mirrors them. */
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int s32;
typedef long long s64;

#define COMM_BYTES 16
#define NAME_BYTES 128
#define SITE_BYTES 256
#define PATH_BYTES 256
#define MAX_COUNTERS 16
#define TIMELINE_EDGES 64
#define MAX_MARKER_KINDS 4096
#define MAX_PHASE_NAMES 4096
#define MAX_TIMELINES 2048
#define MAX_ZONE_PATHS 4096
#define SHARE_HOLDERS 2048

/* Columns of an account. Each perf counter adds three: value, enabled and running time. */
enum total {
	CPU_NS, PAGE_FAULTS, CONTEXT_SWITCHES, READ_BYTES, WRITE_BYTES, USER_NS, SYSTEM_NS, BESIDE_SIBLING_NS,
	FIRST_COUNTER
};
#define COUNTER_TOTALS 3
#define MAX_TOTALS (FIRST_COUNTER + COUNTER_TOTALS * MAX_COUNTERS)

enum target_kind { TARGET_ALL, TARGET_TREE, TARGET_LAUNCHED, TARGET_CGROUP };

/* A marker's phase id is a hash of its name, with the top bit set. User space numbers its own. */
enum reserved_phase { PHASE_START, PHASE_UNKNOWN, PHASE_OTHER, PHASE_UNMARKED };

/* Set in the id of a v1 cgroup: each hierarchy numbers its cgroups from 1. */
#define CGROUP_V1 (1ULL << 63)
#define EVERY_PROCESS 1
#define NO_SIBLING 0xffffffff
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
	LOST_ZONE_NAMES,
	LOST_ZONE_DEPTH,
	LOST_ZONE_ENDS,
	LOST_ZONE_SPANS,
	LOST_SUSPENDED_ZONES,
	LOST_UNFOLLOWED_MARKERS,
	LOSS_KINDS
};

/* What the Python markers tell the reader of a report. */
enum notice { NOTICE_PROFILE_HOOK, NOTICE_NO_HOOK, NOTICES };

/* Fixed at load, so the verifier drops the branches that are not needed. */
struct config {
	u64 target_cgroup;
	s64 clock_offset_ns; /* of the tracer's time namespace */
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
	u32 is_arm64;
	u32 has_siblings;
	u32 has_tickless_cpus; /* booted with nohz_full */
	u32 has_many_users; /* whose markers must not crowd each other out */
	u32 own_network; /* the inode numbers of namespaces that are no container's */
	u32 host_network;
};

struct account_key {
	u64 process;
	u64 cgroup;
	u64 phase;
	u64 occurrence_ns; /* when this occurrence of the phase began; 0 if merged */
	u64 zone; /* the path of the innermost open zone, or 0 */
	u32 pid;
	u32 cpu_class;
	u64 thread; /* its id while the process is open in a view, else 0 */
};

/* The maps hold only the totals in use. */
struct account {
	char name[COMM_BYTES];
	u64 named_ns;
	u64 exited;
	u64 parent;
	u64 peak_rss_pages;
	u64 marks;
	u64 merged_wall_ns;
	u64 totals[MAX_TOTALS];
};

/* Per-CPU accounts that always have room. They are cumulative. */
enum shared_account { ACCOUNT_OTHERS, ACCOUNT_SPILL, SHARED_ACCOUNTS };

struct ledger_state {
	u64 accounts_opened[2]; /* in each half, ever */
	u64 lost[LOSS_KINDS];
	u64 timelines_created;
	u64 edges_published;
	u64 dying_tasks; /* descendants of a launched command that have exited, and are not yet closed */
	u64 spare_tasks; /* in use */
	u64 launcher_exec_id; /* one more than a launched command's self_exec_id before its exec */
	u64 started_ns; /* on the kernel's own clock, as a task's start_time is */
	u64 window_start_ns;
	u64 zones_ended_ns;
	u64 has_zones;
	u64 notices;
	u64 opened_process;
	u64 zones_for; /* a process, EVERY_PROCESS, or 0 */
	u64 zones_round; /* grows when that changes: zones that were open then may never be seen to end */
	struct account_key root_key;
	u64 pid_namespace;
	u32 pid_level;
	u32 half;
	struct account blank_account;
};

enum shared_table { TABLE_PHASE_NAMES, TABLE_ZONE_PATHS, TABLE_TIMELINES, SHARED_TABLES };

/* The entries that are taken in one of those. Users whose hashes collide have one share. */
struct shares {
	u32 total;
	u32 by_holder[SHARE_HOLDERS];
};

struct flush_request {
	u64 closing_half;
	u64 cpu_class;
	u64 is_last;
	u64 sibling; /* NO_SIBLING if it has none */
	u64 opened_process;
	u64 zones_for;
};

/* A printed token, a phase found under way, or the end of one whose process was already gone. */
enum injection { INJECT_TOKEN, INJECT_FOUND, INJECT_END };

struct phase_request {
	u64 kind;
	u64 process; /* 0 for the launched command */
	u64 phase;
	u64 time_ns;
};

struct marked_name {
	char text[NAME_BYTES];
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
	u64 holder; /* whose share of the table it takes */
	u64 followers;
	u64 ended;
	u64 budget_since_ns;
	u64 budget_used;
	u64 unmarked_phase; /* the one before its first edge */
	struct edge edges[TIMELINE_EDGES];
};

enum event_kind { EVENT_SPAN, EVENT_CGROUP_REMOVED, EVENT_CODE_CHANGED, EVENT_FORKED, EVENT_EXECUTED, EVENT_LEFT };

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

struct network_event {
	u64 cgroup;
	u32 pid;
	u32 network; /* 0 once it is in no container's, or has gone */
};

struct code_event {
	u64 kind;
	u32 pid;
	u32 parent_pid; /* for EVENT_FORKED */
	u64 process;
};

/* Where a marker's argument is. */
enum argument_kind { ARGUMENT_VALUE, ARGUMENT_MEMORY, ARGUMENT_IN_PLACE };
#define NO_REGISTER 0xff
struct argument {
	s32 displacement;
	u8 kind;
	u8 base; /* registers are word indexes into struct pt_regs */
	u8 index;
	u8 scale;
};

enum action { NOTICE, MARK_PHASE, RESET_PHASE, BEGIN_ZONE, END_ZONE, CANCEL_ZONE, DROP_ZONE, SUSPEND_ZONE, RESUME_ZONE };
/* How the kernel gets control at a marker, which decides what the marker costs. */
enum trap { TRAP_BREAKPOINT, TRAP_CALL, TRAP_FUNCTION };

/* The detail is a source site or an amount of bytes. For a given zone, the token is the stack pointer. */
enum argument_slot { NAME_ARGUMENT, DETAIL_ARGUMENT, TOKEN_ARGUMENT };

/* What to do at a probe. Its cookie is an index into an array of these. */
struct marker {
	struct argument arguments[3];
	u64 given_name; /* the number of a zone that the user made of other probes, else 0 */
	u64 literal_in; /* where the name cannot change, a number for the file; else 0 */
	u32 action;
	u32 trap;
};

#define OTHER_NAME 1
#define FIRST_GIVEN_NAME 2

/* A node of the tree of zones. Its key is a hash of its parent's key and its name. */
struct zone_path {
	u64 parent;
	u64 given_name;
	u64 trap;
	struct marked_name name;
	char site[SITE_BYTES];
};

struct open_zone {
	u64 path;
	u64 name;
	u64 token; /* what its end will present; 0 for a plain end */
	u64 begin_ns;
	u64 suspended_ns;
	u64 stack_pointer;
	u32 repeats; /* recursions that share its token */
	u32 is_other;
};

struct suspended_key {
	u64 process;
	u64 token;
};

/* The key of a group of spans is its path plus its bucket. The other buckets are durations. */
#define BUCKET_MASK 1023
enum special_bucket { BUCKET_UNFINISHED = 1000, BUCKET_RECURSED };

struct span_sums {
	u64 count;
	u64 wall_ns;
	u64 min_ns;
	u64 max_ns;
	u64 bytes;
};
