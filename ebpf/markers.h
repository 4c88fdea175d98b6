/* What happens at a marker: reading it, which may sleep, and then acting on it, which may not. */
#pragma once

#include "adoption.h"
#include "counters.h"
#include "phases.h"
#include "zones.h"

INLINE struct marker *marker_of(void *registers)
{
	return element(&markers, bpf_get_attach_cookie(registers));
}

/* Where the task remembers this marker's name. It is 0 at first, and always unless it is a literal. */
INLINE u64 *recall_literal(void *registers, struct task_state *known, struct marker *marker, u64 address)
{
	/* The same file, loaded at the same place, has the same text at an address. */
	u64 place = mix(mix(marker->literal_in, instruction_pointer(registers)), address);
	u64 slot = (place >> 32) % REMEMBERED_LITERALS;

	KEEP(slot);
	struct literal *literal = &known->literals[slot % REMEMBERED_LITERALS];
	if (literal->place != place || !marker->literal_in)
		*literal = (struct literal){ place };
	return &literal->name;
}

/* Returns the path if it has been stored; else 0. */
INLINE u64 stored_path(struct zone_stack *stack, u64 name)
{
	struct open_zone *parent = innermost_zone(stack);
	u64 path = child_path(parent ? parent->path : 0, name), slot = (path >> 32) % REMEMBERED_PATHS;

	KEEP(slot);
	u64 *remembered = &stack->stored_paths[slot % REMEMBERED_PATHS];
	if (*remembered == path || bpf_map_lookup_elem(&zone_paths, &path))
		return *remembered = path;
	return 0;
}

/* Returns the path of a zone that is new; 0 if it needs none, or there is no room for it. */
INLINE u64 store_path(struct marker *marker, struct task_state *known, struct zone_stack *stack, u64 name,
		      struct marked_name *text, u64 site, const int may_sleep)
{
	struct open_zone *parent = innermost_zone(stack);
	u64 parent_path = parent ? parent->path : 0, path = child_path(parent_path, name);

	if (!name || (parent && parent->is_other) || find_zone_named(stack, name))
		return 0;
	if (stack->depth >= MAX_ZONE_DEPTH)
		return 0;

	struct zone_path *draft = &stack->draft;
	draft->parent = parent_path;
	draft->given_name = marker->given_name;
	draft->trap = marker->trap;
	draft->name = *text;
	if (!site || read_text(draft->site, sizeof(draft->site), site, may_sleep) >= sizeof(draft->site))
		draft->site[0] = 0;
	state.has_zones = 1;
	return insert_fairly(&zone_paths, path, draft, TABLE_ZONE_PATHS, current_holder(known), MAX_ZONE_PATHS) ? path : 0;
}

/* Reads a marker's name, and stores the phase or the zone's path if it is new. */
INLINE int learn_name(struct marker *marker, struct marker_call *call, u64 address, u64 site, const int may_sleep)
{
	if (!marker || !call)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *known = known_task(task);
	union name_buffer buffer = { .name = {} };

	if (!known)
		return 0;
	u64 name = marker->given_name ?: read_name(&buffer, known, address, may_sleep);
	if (marker->action == MARK_PHASE) {
		call->name = intern_phase(known, name, &buffer.name);
		return 0;
	}
	struct zone_stack *stack = find_zone_stack(known, task);
	call->name = name;
	if (stack && name)
		call->path = stored_path(stack, name) ?:
			     store_path(marker, known, stack, name, &buffer.name, site, may_sleep);
	return 0;
}

/* Functions of their own, for their stack. The verifier keeps one that may sleep from the other program. */
GLOBAL int learn_name_sleepable(struct marker *marker, struct marker_call *call, u64 address, u64 site)
{
	return learn_name(marker, call, address, site, 1);
}

GLOBAL int learn_name_atomic(struct marker *marker, struct marker_call *call, u64 address, u64 site)
{
	return learn_name(marker, call, address, site, 0);
}

/* Sets the name of a phase, or with a stack, the name and the path of a zone. */
INLINE void identify(void *registers, struct marker *marker, struct task_state *known, struct zone_stack *stack,
		     struct marker_call *call, const int may_sleep)
{
	u64 address = read_argument(registers, marker, NAME_ARGUMENT, may_sleep);
	u64 *literal = recall_literal(registers, known, marker, address);

	call->name = *literal;
	if (call->name && (!stack || (call->path = stored_path(stack, call->name))))
		return;
	u64 site = read_argument(registers, marker, DETAIL_ARGUMENT, may_sleep);
	(may_sleep ? learn_name_sleepable : learn_name_atomic)(marker, call, address, site);
	if (call->name != PHASE_OTHER)
		*literal = call->name;
}

/* The kernel follows only so many returns of a thread at once. */
INLINE int misses_return(struct task_struct *task)
{
	struct uprobe_task *probing = FIELD_EXISTS(task->utask) ? PEEK(task->utask) : NULL;

	return probing && FIELD_EXISTS(probing->depth) && PEEK(probing->depth) >= MAX_URETPROBE_DEPTH;
}

INLINE void read_token(void *registers, struct marker *marker, struct marker_call *call, const int may_sleep)
{
	u64 value = read_argument(registers, marker, TOKEN_ARGUMENT, may_sleep);

	if (marker->given_name) {
		call->stack_pointer = value;
		call->is_unique = marker->trap == TRAP_FUNCTION;
		call->token = call->is_unique ? mix(marker->given_name, value) & ~ANY_ORDER : mix(marker->given_name, 0) | ANY_ORDER;
	} else {
		call->is_unique = value != 0;
		call->token = value;
	}
}

/* The usual cases, with few calls: against speculation, some processors make each cost 15 ns. */
INLINE int act_plainly(struct zone_stack *stack, struct marker_call *call, u32 action)
{
	if (action == BEGIN_ZONE && call->path && stack->depth < MAX_ZONE_DEPTH) {
		open_zone(stack, call, call->path, call->now_ns, 0);
		return 1;
	}
	struct open_zone *zone = innermost_zone(stack);

	if (action != END_ZONE || !zone || (zone->token ^ call->token) | zone->repeats | stack->too_deep)
		return 0;
	record_end(zone, call, 1);
	stack->depth--;
	return 1;
}

GLOBAL int act_on_zone(struct zone_stack *stack, struct marker_call *call, u32 action)
{
	if (action == BEGIN_ZONE)
		return begin_zone(stack, call);
	if (action == SUSPEND_ZONE)
		return suspend_zone(stack, call);
	if (action == RESUME_ZONE)
		return resume_zone(stack, call);
	return end_zone(stack, call, action);
}

/* Returns the time. A sleepable program may not use a perf event array, so it cannot read counters. */
INLINE u64 charge_at_marker(struct task_state *known, struct task_struct *task, struct cpu_state *cpu,
			    const int may_sleep)
{
	if (!may_sleep)
		credit_counters(known, cpu);
	u64 now_ns = clock_ns(), runtime_ns = runtime_now(known, task, cpu, now_ns);

	if (config.counters || !defer_charge(known, task, cpu, runtime_ns, now_ns))
		charge(known, cpu, runtime_ns, now_ns);
	return now_ns;
}

INLINE void on_phase_marker(void *registers, struct marker *marker, struct task_state *known,
			    struct task_struct *task, struct cpu_state *cpu, const int may_sleep)
{
	struct marker_call call = { .name = PHASE_UNMARKED };

	if (marker->action == MARK_PHASE)
		identify(registers, marker, known, NULL, &call, may_sleep);
	begin_writing(known, cpu);
	u64 now_ns = charge_at_marker(known, task, cpu, may_sleep);
	if (known->in_target)
		start_phase(known, call.name, now_ns, 1);
	end_writing(known, cpu);
}

INLINE void forget_stale_zones(struct task_state *known, struct zone_stack *stack)
{
	u64 round = ONCE(state.zones_round), is_fresh = mask_if_equal(known->zones_round, round);

	stack->depth &= is_fresh;
	stack->too_deep &= is_fresh;
	known->key.zone &= is_fresh;
	known->may_have_missed_begins |= ~is_fresh & 1;
	known->zones_round = round;
}

INLINE void on_zone_marker(void *registers, struct marker *marker, struct task_state *known,
			   struct task_struct *task, struct cpu_state *cpu, const int may_sleep)
{
	if (state.zones_for != EVERY_PROCESS && state.zones_for != known->key.process)
		return;
	if (known->stack_place == NO_ZONE_STACK)
		create_zone_stack(known);
	struct zone_stack *stack = find_zone_stack(known, task);

	if (!stack) {
		count_loss(LOST_UNFOLLOWED_MARKERS);
		known->may_have_missed_begins = 1;
		return;
	}
	forget_stale_zones(known, stack);
	struct marker_call call = { .process = known->key.process, .may_have_missed_begins = known->may_have_missed_begins };

	read_token(registers, marker, &call, may_sleep);
	if (marker->action == BEGIN_ZONE) {
		struct open_zone *innermost = innermost_zone(stack);

		if (marker->trap == TRAP_FUNCTION && misses_return(task)) {
			count_loss(LOST_ZONE_DEPTH);
			return;
		}
		if (marker->given_name || (call.token && innermost && innermost->token == call.token))
			abandon_earlier_attempt(stack, &call, known, cpu);
		identify(registers, marker, known, stack, &call, may_sleep);
	} else {
		call.bytes = read_argument(registers, marker, DETAIL_ARGUMENT, may_sleep);
	}

	begin_writing(known, cpu);
	call.now_ns = charge_at_marker(known, task, cpu, may_sleep);
	call.half = known->half;
	if (!ONCE(state.zones_ended_ns)) {
		if (!act_plainly(stack, &call, marker->action))
			act_on_zone(stack, &call, marker->action);
		known->key.zone = innermost_path(stack);
	}
	end_writing(known, cpu);
}

INLINE int on_marker(void *registers, const int may_sleep)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct task_state *known = known_or_adopted(task);
	struct cpu_state *cpu = element(&cpus, 0);
	struct marker *marker = marker_of(registers);

	if (!known && is_live() && belongs_to_target(untracked(task)))
		count_loss(LOST_UNFOLLOWED_MARKERS);
	if (!known || !cpu || !marker)
		return 0;
	/* A task that has just moved may have joined the target; the charge finds out. */
	if (!known->in_target && (u64)task->cgroups == known->css_set && !is_due_to_join(known, task))
		return 0;
	if (marker->action >= BEGIN_ZONE)
		on_zone_marker(registers, marker, known, task, cpu, may_sleep);
	else if (marker->action == NOTICE)
		state.notices |= 1 << read_argument(registers, marker, NAME_ARGUMENT, may_sleep) % NOTICES;
	else
		on_phase_marker(registers, marker, known, task, cpu, may_sleep);
	return 0;
}

/* Brings in the pages that a program which may not sleep is about to read. */
INLINE int touch_texts(void *registers)
{
	struct task_state *known = known_task(bpf_get_current_task_btf());
	struct marker *marker = marker_of(registers);
	char text[SITE_BYTES];

	if (!known || !known->in_target || !marker || marker->given_name)
		return 0;
	if (marker->action == MARK_PHASE || marker->action == BEGIN_ZONE)
		read_text(text, NAME_BYTES + 1, read_argument(registers, marker, NAME_ARGUMENT, 1), 1);
	u64 site = marker->action == BEGIN_ZONE ? read_argument(registers, marker, DETAIL_ARGUMENT, 1) : 0;
	if (site)
		read_text(text, sizeof(text), site, 1);
	return 0;
}
