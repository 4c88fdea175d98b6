/* Layouts that the sampler of stacks shares with Python. stack_records.py mirrors them. */
#pragma once

#include "records.h"

/* For the kernel's part of a stack, and for the user's. It is perf_event_max_stack's default. */
#define MAX_DEPTH 127
#define NO_STACK 0

/* User space writes this to turn to the other map of counts. */
struct round {
	u64 number;
	u64 room; /* for new stacks; the rest of the map is for the samples that then have none */
	u64 used;
};

struct sample_key {
	u64 stack;
	u64 process;
	u64 phase;
	u64 window_start_ns;
	u32 pid;
	u32 event;
};

struct sample_sums {
	u64 samples;
	u64 events;
};

/* Sent once for each new key. The addresses follow: the kernel's, then the user's, leaf first. */
struct stack_head {
	u64 stack;
	u64 round;
	u64 time_ns;
	u64 born_boot_ns;
	char name[COMM_BYTES];
	u32 pid;
	u32 own_pid; /* as the process itself sees it */
	u32 uid;
	u32 kernel_depth;
};
