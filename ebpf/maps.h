/* All state of the ledger. docs/architecture.md explains who may write what. */
#pragma once

#include "task_maps.h"

#define MAX_ACCOUNTS 16384
#define MAX_ZONE_DEPTH 64
#define MAX_SPAN_BUCKETS 32768
#define REMEMBERED_PATHS 32
#define TABS_PER_CPU 32
#define MAX_SUSPENDED_ZONES 32768
#define SPARE_ZONE_STACKS 512

const volatile struct config config = {};
struct ledger_state state = {};

struct zone_stack {
	u64 depth;
	u64 too_deep; /* begins that found no room, and whose ends have no token */
	struct open_zone zones[MAX_ZONE_DEPTH + 1]; /* the last is for (other) */
	u64 stored_paths[REMEMBERED_PATHS]; /* spares a lookup */
	struct zone_path draft; /* too large for a program's stack */
};

/* A marker, once it has been read. A phase has only a name. */
struct marker_call {
	u64 name;
	u64 path;
	u64 token;
	u64 stack_pointer;
	u64 bytes;
	u64 process;
	u64 now_ns;
	u8 half;
	u8 is_unique; /* no other open zone has its token */
	u8 may_have_missed_begins;
};

struct cpu_state {
	/* These two come first, for user space to find. */
	u64 busy_ns;
	u64 life; /* grows when the CPU goes offline, which stops its perf events for good */
	/* The last moment at which the running task's run time was known exactly. */
	u64 anchor_ns;
	u64 anchor_runtime_ns;
	u64 anchor_switches;
	u64 switched_in_ns;
	u64 window_start_ns; /* the ledger's, once this CPU's work before then is booked */
	u64 clock_read_ns;
	u64 hiwater_pages;
	u64 runtime_before_timer_ns;
	u64 writers; /* interruptible programs in flight */
	u64 sibling_busy_ns;
	u64 counted_life; /* one more than the life in which its counters were opened */
	u64 uncounted_since_ns;
	u64 flushed_life;
	u64 tabs_opened;
	u32 sibling; /* one more than its number, so that a new CPU has none */
	u32 anchor_pid;
	u32 cpu_class;
	u64 counters[COUNTER_TOTALS * MAX_COUNTERS];
};

struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct cpu_state);
} cpus SEC(".maps");

struct tab {
	u64 number, cpu_ns, switches, beside_sibling_ns;
	struct account_key key;
	u8 half, in_target;
};

struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, TABS_PER_CPU);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct tab);
} tabs SEC(".maps");

/* Sized at load: one for each possible CPU, and each on a cache line of its own. */
struct core_clock { u64 clock, padding[7]; };
struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct core_clock);
} core_clocks SEC(".maps");

/* One half fills while user space empties the other, so an account lives for one window. */
struct account_map {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, MAX_ACCOUNTS);
	MAP_NUMBER(key_size, sizeof(struct account_key));
	MAP_NUMBER(value_size, sizeof(struct account));
} accounts_0 SEC(".maps"), accounts_1 SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_PERCPU_ARRAY);
	MAP_NUMBER(max_entries, SHARED_ACCOUNTS);
	MAP_NUMBER(key_size, sizeof(u32));
	MAP_NUMBER(value_size, sizeof(struct account));
} shared_accounts SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_PERF_EVENT_ARRAY);
	MAP_NUMBER(max_entries, 1); /* sized at load: counters times possible CPUs */
	MAP_NUMBER(key_size, sizeof(u32));
	MAP_NUMBER(value_size, sizeof(u32));
} perf_events SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, MAX_PHASE_NAMES);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct marked_name);
} phase_names SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, MAX_TIMELINES);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct timeline);
} timelines SEC(".maps");

/* User space zeroes those of a table of names when it has emptied it. */
struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, SHARED_TABLES);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct shares);
} shares SEC(".maps");

/* Never written: these are too large to start from the stack. */
union blank {
	struct timeline timeline;
	struct task_state task;
	struct zone_stack zones;
};
struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, union blank);
} blanks SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct task_state);
} stand_in SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_ARRAY);
	MAP_NUMBER(max_entries, MAX_MARKER_KINDS);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct marker);
} markers SEC(".maps");

/* Only threads that open a zone get one. */
struct {
	MAP_NUMBER(type, MAP_TASK_STORAGE);
	MAP_NUMBER(map_flags, MAP_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, struct zone_stack);
} zone_stacks SEC(".maps");

/* As spare_tasks. */
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, SPARE_ZONE_STACKS);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct zone_stack);
} spare_stacks SEC(".maps");

/* Each path may also have an (other) below it. */
struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, 2 * MAX_ZONE_PATHS);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct zone_path);
} zone_paths SEC(".maps");

/* Halves, as for accounts. */
struct span_map {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, MAX_SPAN_BUCKETS);
	MAP_NUMBER(key_size, sizeof(u64));
	MAP_NUMBER(value_size, sizeof(struct span_sums));
} zone_spans_0 SEC(".maps"), zone_spans_1 SEC(".maps");

struct {
	MAP_NUMBER(type, MAP_HASH);
	MAP_NUMBER(max_entries, MAX_SUSPENDED_ZONES);
	MAP_TYPE(key, struct suspended_key);
	MAP_TYPE(value, struct open_zone);
} suspended_zones SEC(".maps");

/* Read by the tracing loop. */
struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 512 * 1024);
} events SEC(".maps");

/* Read by the thread that looks for markers. */
struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 256 * 1024);
} code_events SEC(".maps");

/* Read by the thread that follows network namespaces. */
struct {
	MAP_NUMBER(type, MAP_RINGBUF);
	MAP_NUMBER(max_entries, 256 * 1024);
} network_events SEC(".maps");

INLINE void *element(void *array, u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

/* The tracer's monotonic clock. */
INLINE u64 clock_ns(void)
{
	return bpf_ktime_get_ns() + config.clock_offset_ns;
}

INLINE void count_loss(enum loss kind)
{
	ATOMIC_ADD(state.lost[kind], 1);
}

INLINE u64 totals_in_use(void)
{
	return FIRST_COUNTER + COUNTER_TOTALS * config.counters;
}
