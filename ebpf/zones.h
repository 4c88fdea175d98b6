/*
 * A thread's stack of open zones. What a zone uses goes to the thread's account, whose key holds
 * the innermost path. Only durations are recorded here.
 */
#pragma once

#include "arguments.h"
#include "tasks.h"

/* Set in the token of a zone that may outlive the one around it. Others end with their scope. */
#define ANY_ORDER 1ULL

INLINE struct zone_stack *find_zone_stack(struct task_state *known, struct task_struct *task)
{
	if (known->stack_place != IN_SPARE)
		return bpf_task_storage_get(&zone_stacks, task, NULL, 0);
	u64 address = known->address;

	return bpf_map_lookup_elem(&spare_stacks, &address);
}

/* At the running thread's first zone marker. */
GLOBAL int create_zone_stack(struct task_state *known)
{
	void *blank = element(&blanks, 0);

	if (!known || !blank)
		return 0;
	u64 address = known->address;

	if (bpf_task_storage_get(&zone_stacks, bpf_get_current_task_btf(), NULL, STORAGE_CREATE))
		known->stack_place = IN_TASK_STORAGE;
	else if (!bpf_map_update_elem(&spare_stacks, &address, blank, 0))
		known->stack_place = IN_SPARE;
	return 0;
}

INLINE struct open_zone *zone_at(struct zone_stack *stack, u64 index)
{
	KEEP(index);
	if (index > MAX_ZONE_DEPTH)
		return NULL;
	KEEP(index);
	return &stack->zones[index];
}

INLINE struct open_zone *innermost_zone(struct zone_stack *stack)
{
	return zone_at(stack, stack->depth - 1);
}

INLINE u64 innermost_path(struct zone_stack *stack)
{
	struct open_zone *zone = innermost_zone(stack);

	return zone ? zone->path : 0;
}

INLINE u64 child_path(u64 parent, u64 name)
{
	return (mix(mix(parent, name), name) & ~(u64)BUCKET_MASK) | 1ULL << 63;
}

/* Eight buckets for each power of two. Without branches, which the verifier would walk. */
INLINE u64 duration_bucket(u64 duration_ns)
{
	u64 octaves = 0;

	for (u64 step = 32; step; step /= 2) {
		u64 rest = duration_ns >> 3 >> step;

		KEEP(rest);
		u64 negated = -rest;
		KEEP(negated);
		u64 shift = (negated >> 63) * step;
		duration_ns >>= shift;
		octaves += shift;
	}
	return 8 * octaves + duration_ns;
}

GLOBAL int record_span(u64 path, u64 bucket, u64 duration_ns, u64 bytes, u64 half)
{
	u64 key = path | bucket;
	struct span_sums *sums;

	if (half) { /* two calls, as in find_account */
		sums = bpf_map_lookup_elem(&zone_spans_1, &key);
		BARRIER();
	} else {
		sums = bpf_map_lookup_elem(&zone_spans_0, &key);
		KEEP(sums);
	}
	if (!sums) {
		void *map = half ? (void *)&zone_spans_1 : (void *)&zone_spans_0;
		struct span_sums first = { .min_ns = duration_ns };

		bpf_map_update_elem(map, &key, &first, UPDATE_IF_ABSENT);
		sums = bpf_map_lookup_elem(map, &key);
		if (!sums) {
			count_loss(LOST_ZONE_SPANS);
			return 0;
		}
	}
	ATOMIC_ADD(sums->count, 1);
	ATOMIC_ADD(sums->wall_ns, duration_ns);
	if (bytes)
		ATOMIC_ADD(sums->bytes, bytes);
	if (duration_ns < sums->min_ns)
		sums->min_ns = duration_ns;
	if (duration_ns > sums->max_ns)
		sums->max_ns = duration_ns;
	return 0;
}

INLINE void record_end(struct open_zone *zone, struct marker_call *call, int is_finished)
{
	u64 duration_ns = call->now_ns > zone->begin_ns ? call->now_ns - zone->begin_ns : 0;

	if (!zone->begin_ns)
		return;
	if (is_finished)
		record_span(zone->path, duration_bucket(duration_ns), duration_ns, call->bytes, call->half);
	else
		record_span(zone->path, BUCKET_UNFINISHED, duration_ns, 0, call->half);
}

/* The depth of the innermost zone with this token, or this name; 0 if there is none. */
INLINE u64 search_zones(struct zone_stack *stack, u64 wanted, const int by_name)
{
	if (!stack)
		return 0;
	for (u64 i = 0; i <= MAX_ZONE_DEPTH; i++) {
		u64 depth = ONCE(stack->depth) - i;
		struct open_zone *zone = zone_at(stack, depth - 1);

		if (!zone)
			break;
		if ((by_name ? zone->name : zone->token) == wanted)
			return depth;
	}
	return 0;
}

GLOBAL u64 find_zone(struct zone_stack *stack, u64 token)
{
	return search_zones(stack, token, 0);
}

GLOBAL u64 find_zone_named(struct zone_stack *stack, u64 name)
{
	return search_zones(stack, name, 1);
}

/* Returns 0 at the top of the stack. */
GLOBAL int move_zone_down(struct zone_stack *stack, u64 index)
{
	if (!stack || index >= stack->depth)
		return 0;
	struct open_zone *zone = zone_at(stack, index), *below = zone_at(stack, index - 1);

	if (zone && below)
		*below = *zone;
	return 1;
}

/* Handles and generators may leave in any order. */
GLOBAL int remove_zone(struct zone_stack *stack, u64 depth)
{
	if (!stack)
		return 0;
	for (int i = 0; i < MAX_ZONE_DEPTH && depth < stack->depth && move_zone_down(stack, depth + i); i++)
		;
	stack->depth--;
	stack->too_deep = 0;
	return 0;
}

/* Gives up the innermost zone, unless it is outside `depth` or its token has one of `spared_bits`. */
GLOBAL int abandon_zone(struct zone_stack *stack, struct marker_call *call, u64 depth, u64 spared_bits)
{
	if (!stack || !call || stack->depth <= depth)
		return 0;
	struct open_zone *zone = innermost_zone(stack);

	if (!zone || zone->token & spared_bits)
		return 0;
	record_end(zone, call, 0);
	stack->depth--;
	stack->too_deep = 0;
	return 1;
}

GLOBAL int abandon_zones(struct zone_stack *stack, struct marker_call *call, u64 depth, u64 spared_bits)
{
	for (int i = 0; i <= MAX_ZONE_DEPTH && abandon_zone(stack, call, depth, spared_bits); i++)
		;
	return 0;
}

INLINE struct open_zone *push_zone(struct zone_stack *stack)
{
	struct open_zone *zone = zone_at(stack, stack->depth);

	if (zone)
		stack->depth++;
	return zone;
}

INLINE void open_zone(struct zone_stack *stack, struct marker_call *call, u64 path, u64 begin_ns, int is_other)
{
	struct open_zone *zone = push_zone(stack);

	if (zone)
		*zone = (struct open_zone){ path, call->name, call->token, begin_ns,
					    .stack_pointer = call->stack_pointer, .is_other = is_other };
}

/* The child of the innermost zone that takes what is past a limit. 0 if that is the zone itself. */
GLOBAL u64 other_path(void)
{
	/* Found again: Linux 6.1 stores no value from memory that a global function was handed. */
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *known = known_task(task);
	struct zone_stack *stack = known ? find_zone_stack(known, task) : NULL;

	if (!stack)
		return 0;
	struct open_zone *parent = innermost_zone(stack);
	u64 parent_path = parent ? parent->path : 0, path = child_path(parent_path, OTHER_NAME);

	if (parent && parent->is_other)
		return 0;
	stack->draft.parent = parent_path;
	stack->draft.given_name = OTHER_NAME;
	if (bpf_map_lookup_elem(&zone_paths, &path))
		return path;
	state.has_zones = 1;
	int error = bpf_map_update_elem(&zone_paths, &path, &stack->draft, UPDATE_IF_ABSENT);

	if (!error && config.has_many_users) /* it is never refused, but user space must know that the table fills */
		count_share(TABLE_ZONE_PATHS, current_holder(known), 1);
	return !error || error == -EEXIST ? path : 0;
}

/* A begin may get no end, as when an error jumps out of the span. */
GLOBAL int abandon_earlier_attempt(struct zone_stack *stack, struct marker_call *call, struct task_state *known,
				   struct cpu_state *cpu)
{
	if (!stack || !call || !known || !cpu)
		return 0;
	u64 depth = find_zone(stack, call->token);
	struct open_zone *earlier = zone_at(stack, depth - 1);

	/* A recursion would be further down the call stack. */
	if (!earlier || earlier->stack_pointer > call->stack_pointer)
		return 0;
	begin_writing(known, cpu);
	call->half = known->half;
	call->now_ns = clock_ns();
	record_end(earlier, call, 0);
	remove_zone(stack, depth);
	end_writing(known, cpu);
	return 0;
}

GLOBAL int begin_zone(struct zone_stack *stack, struct marker_call *call)
{
	if (!stack || !call)
		return 0;
	struct open_zone *parent = innermost_zone(stack);
	u64 parent_path = parent ? parent->path : 0, path = call->path;
	struct open_zone *outermost = zone_at(stack, (call->name ? find_zone_named(stack, call->name) : 0) - 1);

	if (outermost) {
		record_span(outermost->path, BUCKET_RECURSED, 0, 0, call->half);
		/* The end of a token that was never stacked does nothing. */
		if (call->is_unique)
			return 0;
		struct open_zone *next_to_end = zone_at(stack, find_zone(stack, call->token) - 1);
		if (next_to_end && outermost->token == call->token) {
			next_to_end->repeats++;
			return 0;
		}
		path = 0;
	} else if (stack->depth >= MAX_ZONE_DEPTH || !path) {
		count_loss(stack->depth >= MAX_ZONE_DEPTH ? LOST_ZONE_DEPTH : LOST_ZONE_NAMES);
		path = stack->depth > MAX_ZONE_DEPTH ? 0 : other_path();
	}
	if (stack->depth > MAX_ZONE_DEPTH)
		stack->too_deep += !call->is_unique;
	else if (path)
		open_zone(stack, call, path, call->now_ns, path != call->path);
	else /* it only holds a place for its end */
		open_zone(stack, call, parent_path, 0, parent && parent->is_other);
	return 0;
}

GLOBAL int end_zone(struct zone_stack *stack, struct marker_call *call, u32 action)
{
	if (!stack || !call)
		return 0;
	if (stack->too_deep && !call->is_unique) {
		stack->too_deep--;
		return 0;
	}
	u64 depth = find_zone(stack, call->token);
	struct open_zone *zone = zone_at(stack, depth - 1);

	if (zone && zone->repeats) {
		zone->repeats--;
	} else if (zone) {
		if (action != CANCEL_ZONE)
			record_end(zone, call, action == END_ZONE);
		if (call->is_unique && depth < stack->depth)
			abandon_zones(stack, call, depth, call->token & ANY_ORDER ? ~0ULL : ANY_ORDER);
		remove_zone(stack, depth);
	} else if (call->is_unique) {
		struct suspended_key key = { call->process, call->token };
		struct open_zone *suspended = bpf_map_lookup_elem(&suspended_zones, &key);

		if (suspended) {
			record_end(suspended, call, action == END_ZONE);
			bpf_map_delete_elem(&suspended_zones, &key);
		}
	} else if (!call->may_have_missed_begins) {
		count_loss(LOST_ZONE_ENDS);
	}
	return 0;
}

GLOBAL int suspend_zone(struct zone_stack *stack, struct marker_call *call)
{
	if (!stack || !call)
		return 0;
	u64 depth = find_zone(stack, call->token);
	struct open_zone *zone = zone_at(stack, depth - 1);
	struct suspended_key key = { call->process, call->token };

	if (!zone)
		return 0;
	struct open_zone suspended = *zone;

	suspended.suspended_ns = call->now_ns;
	if (bpf_map_update_elem(&suspended_zones, &key, &suspended, 0)) {
		count_loss(LOST_SUSPENDED_ZONES);
		record_end(zone, call, 0);
	}
	remove_zone(stack, depth);
	return 0;
}

GLOBAL int resume_zone(struct zone_stack *stack, struct marker_call *call)
{
	if (!stack || !call)
		return 0;
	struct suspended_key key = { call->process, call->token };
	struct open_zone *suspended = bpf_map_lookup_elem(&suspended_zones, &key);

	if (!suspended)
		return 0;
	struct open_zone *zone = push_zone(stack);
	if (!zone) {
		count_loss(LOST_ZONE_DEPTH);
		return 0;
	}
	*zone = *suspended;
	bpf_map_delete_elem(&suspended_zones, &key);
	return 0;
}

/* At an exec, an exit or the end of the trace. */
INLINE void abandon_all_zones(struct task_state *known, struct task_struct *task, u64 now_ns, u64 half)
{
	struct zone_stack *stack = known->key.zone ? find_zone_stack(known, task) : NULL;
	struct marker_call call = { .now_ns = now_ns, .half = half };

	if (stack && known->zones_round == state.zones_round)
		abandon_zones(stack, &call, 0, 0);
	known->key.zone = 0;
}
