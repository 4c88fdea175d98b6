/* Runs a seccomp filter that the kernel has accepted, to learn whether it allows a system call. */
#include "preload.h"

#ifdef __x86_64__
#define AUDIT_ARCH 0xc000003e
#else
#define AUDIT_ARCH 0xc00000b7
#endif
#define MAX_STEPS 20000
#define MAX_DEPTH 32

/* The classic BPF instructions that filters are made of. Any other counts as a refusal. */
enum { LOAD_WORD = 0x20, AND = 0x54, JUMP = 0x05, IF_EQUAL = 0x15, IF_GREATER = 0x25, IF_AT_LEAST = 0x35, IF_ANY_BIT = 0x45, RETURN = 0x06 };
enum { NUMBER_OFFSET = 0, ARCH_OFFSET = 4, ACTION_BITS = 0xffff0000, ALLOW = 0x7fff0000 };

struct run { const struct seccomp_filter *filter; u32 number, steps; };

static int is_true(u16 condition, u32 value, u32 operand)
{
	switch (condition) {
	case IF_EQUAL:
		return value == operand;
	case IF_GREATER:
		return value > operand;
	case IF_AT_LEAST:
		return value >= operand;
	default:
		return (value & operand) != 0;
	}
}

/* The call's arguments are unknown, so a jump that depends on one must lead to ALLOW either way. */
static int allows_from(struct run *run, u32 at, int depth)
{
	int is_known = 0;
	u32 value = 0;

	while (at < run->filter->count && run->steps++ < MAX_STEPS) {
		const struct filter_step *step = &run->filter->steps[at++];

		switch (step->code) {
		case LOAD_WORD:
			is_known = step->operand == NUMBER_OFFSET || step->operand == ARCH_OFFSET;
			value = step->operand == NUMBER_OFFSET ? run->number : AUDIT_ARCH;
			break;
		case AND:
			value &= step->operand;
			break;
		case JUMP:
			at += step->operand;
			break;
		case IF_EQUAL:
		case IF_GREATER:
		case IF_AT_LEAST:
		case IF_ANY_BIT:
			if (!is_known && (depth == MAX_DEPTH || !allows_from(run, at + step->if_true, depth + 1)))
				return 0;
			at += is_known && is_true(step->code, value, step->operand) ? step->if_true : step->if_false;
			break;
		default:
			return step->code == RETURN && (step->operand & ACTION_BITS) == ALLOW;
		}
	}
	return 0;
}

int filter_allows(const struct seccomp_filter *filter, u32 number)
{
	struct run run = { filter, number };

	return allows_from(&run, 0, 0);
}
