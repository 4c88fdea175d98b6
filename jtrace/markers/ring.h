/*
 * The memory through which markers reach a tracer that has no BPF. Any thread of any process
 * appends events to it, and none ever waits. target/channel.py has the other end.
 */
#pragma once

#include "kinds.h"
#include "raw.h"

#define RING_BYTES (32UL << 20)
#define NAME_BYTES 128
#define DETAIL_BYTES 256

struct usage { u64 cpu_ns, faults, switches, read_bytes, write_bytes, user_ns, system_ns, major_faults, peak_bytes; };

struct event {
	u64 seal; /* its position plus one, stored last */
	u16 size, kind, name_bytes, detail_bytes;
	u32 pid, thread, parent_pid, has_name;
	u64 time_ns;
	u64 token, bytes; /* a zone's; else the memory in use and its peak since the exec, or 0 */
	struct usage usage; /* the thread's for a zone, else the process's */
	char text[]; /* the name, and then a zone's site, or the usage of the process's reaped children */
};

struct ring {
	u64 secret; /* 0 once the tracer has left */
	u64 pid_namespace, ipc_namespace, owner_uid;
	long clock_offset_ns; /* of the tracer's time namespace */
	u64 dropped_zones, dropped_others, strangers;
	u64 unheard[UNHEARD_CAUSES];
	u64 head, tail;
	u32 bell, is_waiting;
	/* An event that begins near the end runs on into the spare bytes. */
	char events[RING_BYTES + sizeof(struct event) + NAME_BYTES + DETAIL_BYTES];
};

enum { FUTEX_WAIT, FUTEX_WAKE };
enum { CLOCK_MONOTONIC = 1, CLOCK_PROCESS, CLOCK_THREAD };

static inline u64 clock_ns(long clock)
{
	long time[2] = {};

	call(CLOCK_GETTIME, clock, (long)time, 0, 0, 0);
	return time[0] * 1000000000 + time[1];
}

static inline struct event *event_at(struct ring *ring, u64 position)
{
	return (struct event *)&ring->events[position % RING_BYTES & ~7UL];
}
