/*
 * jtrace's markers for C and C++. SPDX-License-Identifier: MIT
 *
 *   JTRACE_PHASE(name)              the whole process is in this phase until the next
 *   JTRACE_ZONE(name)               a zone of this thread, to the end of the scope
 *   JTRACE_ZONE_BYTES(name, bytes)  the same, with an amount of data for its throughput
 *   JTRACE_ZONE_BEGIN(name)         a zone of this thread, until...
 *   JTRACE_ZONE_END()               ...this
 *
 * A name is a `const char *` that need not outlive the marker. Each marker is a USDT probe: no-op
 * instructions, and a test of two variables, until a tracer attaches. With JTRACE_DISABLE, and on systems
 * other than Linux on x86-64 and arm64, they compile to nothing and their arguments are not evaluated.
 *
 * Names that end in an underscore are private.
 */
#ifndef JTRACE_H
#define JTRACE_H

#if defined(JTRACE_DISABLE) || !defined(__linux__) || !defined(__GNUC__) || !defined(__LP64__) || \
	!(defined(__x86_64__) || defined(__aarch64__))

#define JTRACE_PHASE(name) ((void)sizeof(name))
#define JTRACE_ZONE(name) ((void)sizeof(name))
#define JTRACE_ZONE_BYTES(name, bytes) ((void)sizeof(name), (void)sizeof(bytes))
#define JTRACE_ZONE_BEGIN(name) ((void)sizeof(name))
#define JTRACE_ZONE_END() ((void)0)

#else

#pragma GCC system_header

#define JTRACE_PHASE(name) jtrace_phase_(name, __builtin_constant_p(name))
#define JTRACE_ZONE(name) JTRACE_ZONE_BYTES(name, 0)
#define JTRACE_ZONE_BYTES(name, bytes) JTRACE_SCOPE_(JTRACE_JOIN_(jtrace_zone_, __COUNTER__), name, bytes)
#define JTRACE_ZONE_BEGIN(name) jtrace_begin_(name, __builtin_constant_p(name), JTRACE_SITE_, 0)
#define JTRACE_ZONE_END() jtrace_end_()

#define JTRACE_PASTE_(a, b) a##b
#define JTRACE_JOIN_(a, b) JTRACE_PASTE_(a, b)
#define JTRACE_QUOTE_(text) #text
#define JTRACE_TEXT_(macro) JTRACE_QUOTE_(macro)
#define JTRACE_SITE_ __FILE__ ":" JTRACE_TEXT_(__LINE__)
#define JTRACE_INLINE_ static __inline__ __attribute__((__always_inline__, __unused__))

/* The variable's address is the token that pairs the two ends. It holds the bytes. */
#define JTRACE_SCOPE_(variable, name, bytes)                                                    \
	unsigned long variable __attribute__((__cleanup__(jtrace_leave_), __unused__)) =        \
		jtrace_enter_(name, __builtin_constant_p(name), JTRACE_SITE_, (unsigned long)&variable, \
			      (unsigned long)(bytes))

#ifdef __x86_64__
/* Newer kernels turn the 10-byte no-op into a call, which is cheaper than a trap on the first. */
#define JTRACE_NO_OP_ ".byte 0x90, 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0"
#define JTRACE_ARGUMENT_(number) "8@{|%%}%" #number
#define JTRACE_IN_REGISTER_(x86_64, arm64) __asm__(x86_64)
#define JTRACE_CONSTANT_ "$"
#define JTRACE_NO_OP_WORD_ 0x90909090
#else
#define JTRACE_IN_REGISTER_(x86_64, arm64) __asm__(arm64)
#define JTRACE_CONSTANT_ ""
#define JTRACE_NO_OP_ "nop"
#define JTRACE_NO_OP_WORD_ 0xd503201f
#define JTRACE_ARGUMENT_(number) "8@%" #number
#endif
/* Any register works. These are the ones that jtrace reads fastest. */
#define JTRACE_NAME_ JTRACE_IN_REGISTER_("rdi", "x0")
#define JTRACE_DETAIL_ JTRACE_IN_REGISTER_("rsi", "x1")
#define JTRACE_TOKEN_ JTRACE_IN_REGISTER_("rdx", "x2")
/* A last argument of this size says that the name is a literal, which a tracer need read only once. */
#define JTRACE_LITERAL_ " 1@" JTRACE_CONSTANT_ "1"
#define JTRACE_ONE_ JTRACE_ARGUMENT_(0)
#define JTRACE_TWO_ JTRACE_ONE_ " " JTRACE_ARGUMENT_(1)
#define JTRACE_THREE_ JTRACE_TWO_ " " JTRACE_ARGUMENT_(2)

/* An SDT note, version 3. The flag "?" lets the linker drop it with an unused inline function. */
#define JTRACE_PROBE_(probe, semaphore, arguments)                            \
	"770: " JTRACE_NO_OP_ "\n"                                            \
	".pushsection .note.stapsdt, \"?\", %%note\n"                         \
	".balign 4\n"                                                         \
	".4byte 8, 772f - 771f, 3\n"                                          \
	".asciz \"stapsdt\"\n"                                                \
	"771: .8byte 770b, _.stapsdt.base, " semaphore "\n"                   \
	".asciz \"jtrace\", \"" probe "\", \"" arguments "\"\n"               \
	"772: .balign 4\n"                                                    \
	".popsection\n"                                                       \
	".ifndef _.stapsdt.base\n"                                            \
	".pushsection .stapsdt.base, \"aG\", %%progbits, .stapsdt.base, comdat\n" \
	".weak _.stapsdt.base\n"                                              \
	".hidden _.stapsdt.base\n"                                            \
	"_.stapsdt.base: .byte 0\n"                                           \
	".size _.stapsdt.base, 1\n"                                           \
	".popsection\n"                                                       \
	".endif\n"

#ifndef JTRACE_ZONE_SEMAPHORE_
#define JTRACE_ZONE_SEMAPHORE_ "0"
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef void jtrace_listener_(int kind, const char *name, const char *site, unsigned long token, unsigned long bytes);
enum { JTRACE_PHASE_KIND_, JTRACE_BEGIN_KIND_, JTRACE_END_KIND_ };

/*
 * A tracer that attaches in the middle of a phase reads the name here, and one that has no BPF sets
 * the listener. The layout and the section are fixed.
 */
struct jtrace_phase_record_ {
	const char *volatile name;
	const char *volatile name_at_fork;
	volatile char copy[136];
	jtrace_listener_ *volatile listener;
};
__attribute__((__weak__, __visibility__("default"), __section__(".jtrace.phase"), __aligned__(32)))
struct jtrace_phase_record_ jtrace_current_phase_;

/*
 * The gate. jtrace's probes belong to one process, so a forked child has none for a moment. If its
 * parent is traced, it waits for them at its first marker. The layouts and the sections are fixed.
 */
struct jtrace_gate_state_ {
	char signature[15];
	volatile char is_forking;
	/* Each has a byte for each of eight tracers. Only a tracer sets its byte of the last. */
	volatile unsigned long traced_by, awaited, opened;
};
__attribute__((__weak__, __visibility__("hidden"), __section__(".jtrace.gate")))
struct jtrace_gate_state_ jtrace_gate_ = { "jtrace-gate", 0, 0, 0, 0 };

/* They never run. Each tracer puts a probe on one, which the kernel removes however that tracer ends. */
extern __attribute__((__weak__, __visibility__("hidden"))) const unsigned int jtrace_no_ops_[8];
__attribute__((__section__(".jtrace.no_ops"))) const unsigned int jtrace_no_ops_[8] = {
	JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_,
	JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_, JTRACE_NO_OP_WORD_
};

/* It spins, since a sandbox might kill the program for any system call. The limit is about half a second. */
static __attribute__((__noinline__, __cold__, __unused__)) void jtrace_wait_at_gate_(void)
{
	long turns = 1L << 30;

	while (jtrace_gate_.awaited & ~jtrace_gate_.opened && --turns)
		;
	jtrace_gate_.awaited = 0;
}

JTRACE_INLINE_ void jtrace_pass_gate_(void)
{
	if (__builtin_expect(jtrace_gate_.awaited != 0, 0))
		jtrace_wait_at_gate_();
}

JTRACE_INLINE_ void jtrace_tell_(int kind, const char *name, const char *site, unsigned long token, unsigned long bytes)
{
	jtrace_listener_ *listener = jtrace_current_phase_.listener;

	if (__builtin_expect(listener != 0, 0))
		listener(kind, name, site, token, bytes);
}

JTRACE_INLINE_ void jtrace_phase_(const char *name, int is_literal)
{
	const char *kept = name;

	jtrace_pass_gate_();
	if (!is_literal && name) {
		int at = 0;

		for (; at < 128 && name[at]; at++)
			jtrace_current_phase_.copy[at] = name[at];
		jtrace_current_phase_.copy[at] = 0;
		kept = (const char *)jtrace_current_phase_.copy;
	}
	jtrace_current_phase_.name = kept;
	{
		register const char *name_ JTRACE_NAME_ = name;

		if (is_literal)
			__asm__ __volatile__(JTRACE_PROBE_("phase", "0", JTRACE_ONE_ JTRACE_LITERAL_) : : "r"(name_) : "memory");
		else
			__asm__ __volatile__(JTRACE_PROBE_("phase", "0", JTRACE_ONE_) : : "r"(name_) : "memory");
	}
	jtrace_tell_(JTRACE_PHASE_KIND_, name, 0, 0, 0);
}

JTRACE_INLINE_ void jtrace_begin_(const char *name, int is_literal, const char *site, unsigned long token)
{
	jtrace_pass_gate_();

	register const char *name_ JTRACE_NAME_ = name;
	register const char *site_ JTRACE_DETAIL_ = site;
	register unsigned long token_ JTRACE_TOKEN_ = token;

	if (is_literal)
		__asm__ __volatile__(JTRACE_PROBE_("zone_begin", JTRACE_ZONE_SEMAPHORE_, JTRACE_THREE_ JTRACE_LITERAL_)
				     : : "r"(name_), "r"(site_), "r"(token_) : "memory");
	else
		__asm__ __volatile__(JTRACE_PROBE_("zone_begin", JTRACE_ZONE_SEMAPHORE_, JTRACE_THREE_)
				     : : "r"(name_), "r"(site_), "r"(token_) : "memory");
	jtrace_tell_(JTRACE_BEGIN_KIND_, name, site, token, 0);
}

JTRACE_INLINE_ void jtrace_end_(void)
{
	__asm__ __volatile__(JTRACE_PROBE_("zone_end", JTRACE_ZONE_SEMAPHORE_, "") : : : "memory");
	jtrace_tell_(JTRACE_END_KIND_, 0, 0, 0, 0);
}

JTRACE_INLINE_ void jtrace_end_token_(unsigned long token, unsigned long bytes)
{
	register unsigned long token_ JTRACE_TOKEN_ = token;
	register unsigned long bytes_ JTRACE_DETAIL_ = bytes;

	__asm__ __volatile__(JTRACE_PROBE_("zone_end", JTRACE_ZONE_SEMAPHORE_, JTRACE_TWO_)
			     :
			     : "r"(token_), "r"(bytes_)
			     : "memory");
	jtrace_tell_(JTRACE_END_KIND_, 0, 0, token, bytes);
}

JTRACE_INLINE_ unsigned long jtrace_enter_(const char *name, int is_literal, const char *site,
					   unsigned long token, unsigned long bytes)
{
	jtrace_begin_(name, is_literal, site, token);
	return bytes;
}

JTRACE_INLINE_ void jtrace_leave_(unsigned long *variable)
{
	jtrace_end_token_((unsigned long)variable, *variable);
}

static __attribute__((__unused__)) void jtrace_before_fork_(void)
{
	unsigned long traced_by = 0;
	int tracer;

	jtrace_pass_gate_();
	for (tracer = 0; tracer < 8; tracer++)
		if (((const volatile unsigned int *)jtrace_no_ops_)[tracer] != JTRACE_NO_OP_WORD_)
			traced_by |= 1UL << 8 * tracer;
	jtrace_gate_.traced_by = traced_by;
	jtrace_gate_.opened = 0;
	jtrace_gate_.is_forking = 1;
}

static __attribute__((__unused__)) void jtrace_after_fork_in_parent_(void)
{
	jtrace_gate_.is_forking = 0;
}

/* A child follows its parent's phase until it marks its own, so the tracer must tell them apart. */
static __attribute__((__unused__)) void jtrace_after_fork_(void)
{
	if (jtrace_current_phase_.name)
		jtrace_current_phase_.name_at_fork = jtrace_current_phase_.name;
	jtrace_current_phase_.name = 0;
	jtrace_gate_.awaited = jtrace_gate_.traced_by;
	jtrace_gate_.is_forking = 0;
}

#if __STDC_HOSTED__
int jtrace_pthread_atfork_(void (*)(void), void (*)(void), void (*)(void)) __asm__("pthread_atfork");
__attribute__((__weak__, __visibility__("hidden"))) char jtrace_gates_forks_;

static __attribute__((__constructor__)) void jtrace_watch_forks_(void)
{
	if (!jtrace_gates_forks_)
		jtrace_pthread_atfork_(jtrace_before_fork_, jtrace_after_fork_in_parent_, jtrace_after_fork_);
	jtrace_gates_forks_ = 1;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
#endif
