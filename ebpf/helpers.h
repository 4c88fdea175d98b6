/* The part of the BPF ABI that these programs use, so that building needs no headers. */
#pragma once

#include "records.h"

#define NULL ((void *)0)
#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks a global function once, not once for each path that calls it. */
#define GLOBAL __attribute__((noinline))
#define MAP_NUMBER(name, number) int(*name)[number]
#define MAP_TYPE(name, type) typeof(type) *name

#define ONCE(variable) (*(volatile typeof(variable) *)&(variable))
#define BARRIER() asm volatile("" ::: "memory")
/* Keeps a bounds check on the same register as the access that it guards. */
#define KEEP(variable) asm volatile("" : "+r"(variable))
/* Relaxed and unused, this is the plain locked add that arm64 had before Linux 5.18. */
#define ATOMIC_ADD(variable, amount) ((void)__atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED))

#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)
#define FIELD_OFFSET(field) __builtin_preserve_field_info(field, 0)

enum {
	MAP_HASH = 1,
	MAP_ARRAY = 2,
	MAP_PERF_EVENT_ARRAY = 4,
	MAP_PERCPU_ARRAY = 6,
	MAP_RINGBUF = 27,
	MAP_TASK_STORAGE = 29,
};
enum { EEXIST = 17 };
enum { UPDATE_IF_ABSENT = 1, MAP_NO_PREALLOC = 1, STORAGE_CREATE = 1 };

struct task_struct;

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static u64 (*const bpf_get_current_uid_gid)(void) = (void *)15;
static u64 (*const bpf_perf_event_read)(void *map, u64 index) = (void *)22;
static long (*const bpf_perf_event_read_value)(void *map, u64 index, void *out, u32 size) = (void *)55;
static long (*const bpf_get_stack)(void *context, void *out, u32 size, u64 flags) = (void *)67;
static long (*const bpf_probe_read_user)(void *out, u32 size, u64 address) = (void *)112;
static long (*const bpf_probe_read_kernel)(void *out, u32 size, const void *address) = (void *)113;
static long (*const bpf_probe_read_user_str)(void *out, u32 size, u64 address) = (void *)114;
static long (*const bpf_probe_read_kernel_str)(void *out, u32 size, const void *address) = (void *)115;
static long (*const bpf_seq_write)(void *output, const void *data, u32 size) = (void *)127;
static long (*const bpf_ringbuf_output)(void *map, void *data, u64 size, u64 flags) = (void *)130;
static void *(*const bpf_ringbuf_reserve)(void *map, u64 size, u64 flags) = (void *)131;
static void (*const bpf_ringbuf_submit)(void *data, u64 flags) = (void *)132;
static long (*const bpf_copy_from_user)(void *out, u32 size, u64 address) = (void *)148;
static void *(*const bpf_task_storage_get)(void *map, struct task_struct *task, void *value, u64 flags) = (void *)156;
static struct task_struct *(*const bpf_get_current_task_btf)(void) = (void *)158;
static u64 (*const bpf_get_attach_cookie)(void *context) = (void *)174;

INLINE u64 larger(u64 a, u64 b)
{
	return a > b ? a : b;
}

INLINE u64 smaller(u64 a, u64 b)
{
	return a < b ? a : b;
}

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* Reads a field through a pointer that the verifier does not track; 0 if it is bad. */
#define PEEK(field)                                                        \
	({                                                                 \
		typeof(field) peeked;                                      \
		bpf_probe_read_kernel(&peeked, sizeof(peeked), &(field)); \
		peeked;                                                    \
	})

/* Makes the verifier forget that this is a pointer, so that a global function can take it. */
INLINE u64 untracked(const void *pointer)
{
	u64 address;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}
