/* The program's end of the ring: each marker reads its own clocks, and appends them. */
#include "preload.h"
#include "ring.h"

#define MAX_RINGS 4
#ifdef __x86_64__
#define VDSO_CLOCK "__vdso_clock_gettime"
#else
#define VDSO_CLOCK "__kernel_clock_gettime"
#endif
#define RECORD_SECTION ".jtrace.phase"
/* Until there is this much to read, the tracer is woken only for phases. */
#define WAKING_BYTES (256 << 10)
/* Reading the process's status costs ten markers, so a storm of phases goes without. */
#define STATUS_GAP_NS 1000000
/* This many read it all the same: the first phases, and the first markers once a sandbox is being prepared. */
#define CAREFUL_MARKERS 16
/* Under a lower limit on its address space, a program might miss the room that a ring takes. */
#define LEAST_ADDRESS_SPACE (8 * RING_BYTES)

enum {
	RUSAGE_CHILDREN = -1, RUSAGE_SELF, RUSAGE_THREAD,
	PR_GET_NAME = 16, SHM_REMAP = 040000, READ_AND_WRITE = 3, FIXED_AND_EMPTY = 0x4032, RLIMIT_AS = 9, ENOMEM = 12,
};

typedef void listener(int kind, const char *name, const char *site, u64 token, u64 bytes);

/* jtrace.h's */
struct phase_record { const char *name, *name_at_fork; char copy[136]; listener *listener; };

extern IMPORT int *__errno_location(void);
extern IMPORT int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

/* Once mapped, an address stays so: another thread may be about to write there. */
static struct ring *rings[MAX_RINGS];
static int is_in_use[MAX_RINGS];
static const char *phase_found;
static long clock_offset_ns;
static int (*vdso_clock)(int clock, long *time);

static int is_heard(int slot)
{
	return is_in_use[slot] && rings[slot]->secret;
}

/* The vDSO's clock needs no system call, so it can be read before a filter has been looked for. Strict mode forbids it. */
static u64 monotonic_ns(void)
{
	long time[2];

	if (!vdso_clock || vdso_clock(CLOCK_MONOTONIC, time))
		return clock_ns(CLOCK_MONOTONIC);
	return time[0] * 1000000000 + time[1];
}

static void read_usage(long who, struct usage *usage)
{
	struct { long user[2], system[2], peak_kib, a[3], minor, major, b, in, out, c[3], waits, preemptions; } used;

	if (call(GETRUSAGE, who, (long)&used, 0, 0, 0))
		for (u64 i = 0; i < sizeof(used); i++)
			((volatile char *)&used)[i] = 0;
	usage->user_ns = used.user[0] * 1000000000 + used.user[1] * 1000;
	usage->system_ns = used.system[0] * 1000000000 + used.system[1] * 1000;
	usage->faults = used.minor + used.major;
	usage->switches = used.waits + used.preemptions;
	usage->read_bytes = 512 * used.in;
	usage->write_bytes = 512 * used.out;
	usage->major_faults = used.major;
	usage->peak_bytes = 1024 * used.peak_kib;
	usage->cpu_ns = who == RUSAGE_CHILDREN ? usage->user_ns + usage->system_ns :
						 clock_ns(who == RUSAGE_THREAD ? CLOCK_THREAD : CLOCK_PROCESS);
}

static u16 length(const char *text, u16 limit)
{
	u16 size = 0;

	while (text && size < limit && ((const volatile char *)text)[size])
		size++;
	return size;
}

static void append(struct ring *ring, enum kind kind, const char *name, const char *site, u64 token, u64 bytes)
{
	int is_zone = kind >= ZONE_BEGIN && kind <= NOTICE;
	u16 name_bytes = length(name, NAME_BYTES);
	u16 detail_bytes = is_zone ? length(site, DETAIL_BYTES - 1) : sizeof(struct usage);
	u64 size = (sizeof(struct event) + name_bytes + detail_bytes + 7) & ~7UL, position;
	long used;
	struct usage own, reaped;

	/* Zones nest, so after one is dropped the rest would mislead. They leave room for phases. */
	long room = !is_zone ? RING_BYTES : ring->dropped_zones ? 0 : RING_BYTES * 7 / 8;
	u64 *dropped = is_zone ? &ring->dropped_zones : &ring->dropped_others;

	if (room)
		read_usage(is_zone ? RUSAGE_THREAD : RUSAGE_SELF, &own);
	if (!is_zone)
		read_usage(RUSAGE_CHILDREN, &reaped);
	u64 time_ns = room ? monotonic_ns() - clock_offset_ns + ring->clock_offset_ns : 0;
	do {
		position = LOAD(ring->head);
		/* Below 0 if the tracer has moved on since, and then the swap fails. */
		used = position + size - LOAD(ring->tail);
		if (!room || used > room) {
			COUNT(*dropped);
			return;
		}
	} while (!SWAP(ring->head, position, position + size));

	struct event *event = event_at(ring, position);

	event->size = size;
	event->kind = kind;
	event->name_bytes = name_bytes;
	event->detail_bytes = detail_bytes;
	event->pid = call(GETPID, 0, 0, 0, 0, 0);
	event->thread = call(GETTID, 0, 0, 0, 0, 0);
	event->parent_pid = is_zone ? 0 : call(GETPPID, 0, 0, 0, 0, 0);
	event->has_name = name != 0;
	event->time_ns = time_ns;
	event->token = token;
	event->bytes = bytes;
	copy(&event->usage, &own, sizeof(own));
	copy(event->text, name, name_bytes);
	copy(event->text + name_bytes, is_zone ? site : (char *)&reaped, detail_bytes);
	STORE(event->seal, position + 1);

	if (kind == PHASE || kind == PHASE_RESET || used > WAKING_BYTES) {
		COUNT(ring->bell);
		if (__atomic_exchange_n(&ring->is_waiting, 0, __ATOMIC_SEQ_CST))
			call(FUTEX, (long)&ring->bell, FUTEX_WAKE, 1, 0, 0);
	}
}

/* The memory figures come from /proc: getrusage's peak may be that of the program before the exec. */
static void tell(enum kind kind, const char *name, const struct process_status *status)
{
	for (int i = 0; i < MAX_RINGS; i++)
		if (is_heard(i))
			append(rings[i], kind, name, 0, status->rss_bytes, status->peak_bytes);
}

int allows_markers(const struct seccomp_filter *filter)
{
	static const u32 calls[] = { GETRUSAGE, CLOCK_GETTIME, GETPID, GETTID, GETPPID, FUTEX };

	for (u64 i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		if (!filter_allows(filter, calls[i]))
			return 0;
	return 1;
}

/* A phase reads it for the memory figures. It also shows a filter that was installed without libc. */
static int is_status_due(int is_phase)
{
	static u64 read_ns, phases, markers_in_preparation;
	int is_due = is_preparing_sandbox() && markers_in_preparation++ < CAREFUL_MARKERS;

	if (is_phase && (phases++ < CAREFUL_MARKERS || monotonic_ns() - read_ns > STATUS_GAP_NS)) {
		read_ns = monotonic_ns();
		return 1;
	}
	return is_due;
}

static void on_marker(int kind, const char *name, const char *site, u64 token, u64 bytes)
{
	int is_phase = kind == PHASE || kind == PHASE_RESET;
	struct process_status status = {};

	if (begin_calls()) {
		if (is_status_due(is_phase))
			check_status(&status);
		end_calls();
	}
	if (!begin_marker_calls()) {
		count_unheard(SANDBOXED_MARKERS, 1);
		return;
	}
	if (is_phase)
		tell(kind, name, &status);
	else
		for (int i = 0; i < MAX_RINGS; i++)
			if (is_heard(i))
				append(rings[i], kind, name, site, token, bytes);
	end_calls();
}

void tell_of_process(enum kind kind)
{
	struct process_status status = {};
	char name[16];

	if (!is_listening() || !begin_calls())
		return;
	if (kind == FORKED || kind == EXECUTED || check_status(&status))
		tell(kind, call(PRCTL, PR_GET_NAME, (long)name, 0, 0, 0) ? 0 : name, &status);
	end_calls();
}

void count_unheard(enum unheard cause, long amount)
{
	for (int i = 0; i < MAX_RINGS && cause != HEARD; i++)
		if (is_heard(i))
			ADD(rings[i]->unheard[cause], amount);
}

int is_listening(void)
{
	return is_in_use[0] | is_in_use[1] | is_in_use[2] | is_in_use[3];
}

static int is_record(int file, const struct elf_header *header, const struct elf_section *section)
{
	struct elf_section names;
	char name[sizeof(RECORD_SECTION)];

	return section->flags == (SHF_WRITE | SHF_ALLOC) && section->size &&
	       section->size % sizeof(struct phase_record) == 0 &&
	       call(PREAD, file, (long)&names, sizeof(names),
		    header->sections_at + header->names_section * sizeof(names), 0) == sizeof(names) &&
	       call(PREAD, file, (long)name, sizeof(name), names.offset + section->name, 0) == sizeof(name) &&
	       starts_with(name, RECORD_SECTION, sizeof(name));
}

static int is_dynamic(int file, const struct elf_header *header, const struct elf_section *section)
{
	return section->type == 6;
}

void connect_markers(const struct link_map *object, int file)
{
	u64 found = find_section(file, is_record);
	struct phase_record *record = (void *)(object->address + found - 1);

	if (is_listening())
		watch_sandbox_in(object);
	if (!found && has_marker_notes(file))
		count_unheard(FOREIGN_MARKER_FILES, 1);
	/* The path may lead to another file by now, whose addresses would be wrong. */
	if (!found || object->address + find_section(file, is_dynamic) - 1 != object->dynamic_section)
		return;
	record->listener = is_listening() ? on_marker : 0;
	phase_found = phase_found ?: record->name;
}

static u64 inode_of(const char *path)
{
	struct file_status status;

	return call(FSTATAT, AT_FDCWD, (long)path, (long)&status, 0, 0) ? 0 : status.inode;
}

static int has_address_space(void)
{
	u64 limits[2];

	return call(PRLIMIT, 0, RLIMIT_AS, 0, (long)limits, 0) || limits[0] >= LEAST_ADDRESS_SPACE;
}

enum unheard obstacle_to_joining(void)
{
	if (!is_listening())
		return HEARD;
	u64 ipc_namespace = inode_of("/proc/thread-self/ns/ipc"), uid = call(GETEUID, 0, 0, 0, 0, 0);

	for (int i = 0; i < MAX_RINGS; i++)
		if (is_heard(i) && (ipc_namespace != rings[i]->ipc_namespace || (uid && uid != rings[i]->owner_uid)))
			return UNREACHED_PROGRAMS;
	return has_address_space() ? HEARD : SHORT_OF_MEMORY;
}

/* The PIDs of another namespace would be taken for those of other processes. */
static int is_stranger(struct ring *ring)
{
	if (inode_of("/proc/thread-self/ns/pid") == ring->pid_namespace)
		return 0;
	COUNT(ring->strangers);
	return 1;
}

static void leave(int slot)
{
	is_in_use[slot] = 0;
	call(MMAP, (long)rings[slot], sizeof(struct ring), READ_AND_WRITE, FIXED_AND_EMPTY, -1);
}

static void after_fork(void)
{
	struct process_status status;

	if (!is_listening())
		return;
	int is_unfiltered = check_status(&status);

	if (!begin_marker_calls())
		return;
	/* A process has no parent in its own PID namespace if it is the first there. */
	int is_new_namespace = !call(GETPPID, 0, 0, 0, 0, 0);

	end_calls();
	for (int i = 0; i < MAX_RINGS; i++) {
		if (is_heard(i) && is_new_namespace)
			COUNT(rings[i]->strangers);
		else if (is_heard(i) || !is_in_use[i])
			continue;
		is_in_use[i] = 0;
		if (is_unfiltered)
			leave(i);
	}
	if (is_unfiltered)
		clock_offset_ns = read_clock_offset_ns();
	tell_of_process(FORKED);
}

/* Returns the slot, or -1. After the tracer's death, the id may be that of someone else's memory. */
static int join(long id, u64 secret)
{
	static int watches_forks;
	long address = call(SHMAT, id, 0, 0, 0, 0);
	int slot = 0;

	if (address < 0)
		return -1;
	while (slot < MAX_RINGS && is_in_use[slot])
		slot++;
	if (slot == MAX_RINGS || ((struct ring *)address)->secret != secret || is_stranger((void *)address))
		slot = -1;
	else if (rings[slot] && call(SHMAT, id, (long)rings[slot], SHM_REMAP, 0, 0) < 0)
		slot = -1;
	if (slot < 0 || rings[slot])
		call(SHMDT, address, 0, 0, 0, 0);
	else
		rings[slot] = (void *)address;
	if (slot < 0)
		return -1;
	if (__register_atfork && !watches_forks++)
		__register_atfork(0, 0, after_fork, 0);
	vdso_clock = vdso_function(VDSO_CLOCK);
	clock_offset_ns = read_clock_offset_ns();
	is_in_use[slot] = 1;
	return slot;
}

/*
 * For each tracer, JTRACE_CHANNEL has its memory's id and secret, and its number of seccomp filters.
 * A further filter might kill the program for a call of ours.
 */
int find_channel(char **environment)
{
	const char *value = VARIABLE(environment, "JTRACE_CHANNEL");
	struct process_status status;

	if (!*value || !read_status(&status))
		return 0;
	for (int i = 0; *value && i < MAX_RINGS; i++) {
		u64 id = take_number(&value), secret = take_number(&value), filters = take_number(&value);

		trust_filters(filters);
		if (secret && status.seccomp_filters <= filters && has_address_space())
			join(id, secret);
	}
	tell_of_process(EXECUTED);
	return is_listening();
}

/* A filter that was installed without libc might kill the program even for looking for it. */
__attribute__((destructor)) static void at_exit(void)
{
	if (!is_preparing_sandbox())
		tell_of_process(EXITING);
}

/*
 * The rings count against the limit on locked memory. Where that fails the program, they make way, which
 * is safe only while no other thread could be writing there.
 */
EXPORT int mlockall(int flags)
{
	struct process_status status;

	if (!NEXT(mlockall)(flags))
		return 0;
	if (!is_listening() || *__errno_location() != ENOMEM || !check_status(&status) || status.threads != 1)
		return -1;
	count_unheard(SHORT_OF_MEMORY, 1);
	for (int i = 0; i < MAX_RINGS; i++) {
		is_in_use[i] = 0;
		if (rings[i])
			call(MUNMAP, (long)rings[i], sizeof(struct ring), 0, 0, 0);
		rings[i] = 0;
	}
	return NEXT(mlockall)(flags);
}

/* For a session, which begins in a program that is running. The caller serialises these two. */
EXPORT int jtrace_listen(long id, u64 secret)
{
	trust_present_filters();
	int slot = join(id, secret);

	if (slot >= 0) {
		phase_found = 0;
		visit_objects(connect_markers);
		append(rings[slot], phase_found ? PHASE_FOUND : READING, phase_found, 0, 0, 0);
	}
	return slot;
}

EXPORT void jtrace_stop_listening(int slot)
{
	struct process_status status;

	if (!check_status(&status)) {
		is_in_use[slot] = 0;
		return;
	}
	if (is_in_use[slot])
		append(rings[slot], READING, 0, 0, 0, 0);
	leave(slot);
	if (!is_listening())
		visit_objects(connect_markers);
}

/* The CPU time that one zone marker takes. */
EXPORT u64 jtrace_marker_cost_ns(struct ring *ring, int markers)
{
	vdso_clock = vdso_function(VDSO_CLOCK);
	u64 start_ns = clock_ns(CLOCK_THREAD);

	for (int i = 0; i < markers; i++)
		append(ring, ZONE_END, 0, 0, 0, 0);
	return (clock_ns(CLOCK_THREAD) - start_ns) / markers;
}
