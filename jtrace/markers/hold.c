/*
 * Makes a process wait until the tracer has given it probes: when it has loaded a file with
 * markers or is about to execute one, and when it is the new child of a process that has some.
 * Others never wait. The wait ends with the tracer's answer, with its death, or at a time limit.
 */
#include "preload.h"

#define HOLD_LIMIT_S 2
/*
 * For each tracer, JTRACE_HOLD has the socket's abstract name and then a secret, of this many
 * characters each. Then comes a star, for every file to be held, or a dash; the tracer's number of
 * seccomp filters; and a comma if there are more.
 */
#define PART_CHARS 32
#define MAX_TRACERS 3
#define NO_FILE (-1)
/* A parent that forked faster than the tracer can follow would leave its children to time out. */
#define FORKS_BETWEEN_WAITS 16

enum reason { HAS_LOADED, HAS_FORKED, HAS_UNLOADED, WILL_EXECUTE };

enum {
	EINTR = 4, POLLIN = 1,
	AF_UNIX = 1, SOCK_DGRAM = 2, SOL_SOCKET = 1, SCM_RIGHTS = 1, SO_SNDTIMEO = 21, MSG_NOSIGNAL = 0x4000,
};

static struct tracer {
	struct { u16 family; char abstract, name[PART_CHARS]; } __attribute__((packed)) address;
	char secret[PART_CHARS];
	int holds_every_file, has_probes;
} tracers[MAX_TRACERS];
static int tracer_count;

#define FOR_EACH_TRACER(each) for (struct tracer *each = tracers; each < tracers + tracer_count; each++)

extern IMPORT int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

/* Moves the text on. Returns whether it described a tracer. */
static int take_tracer(const char **text, struct tracer *tracer)
{
	for (int i = 0; i < 2 * PART_CHARS; i++) {
		if (!**text)
			return 0;
		*(i < PART_CHARS ? &tracer->address.name[i] : &tracer->secret[i - PART_CHARS]) = *(*text)++;
	}
	tracer->address.family = AF_UNIX;
	tracer->holds_every_file = **text == '*';
	*text += !!**text;
	trust_filters(take_number(text));
	return 1;
}

/* Copied now, because programs overwrite their environment to set their title. */
int find_holding_tracer(char **environment)
{
	const char *value = VARIABLE(environment, "JTRACE_HOLD");

	while (tracer_count < MAX_TRACERS && take_tracer(&value, &tracers[tracer_count]))
		tracer_count++;
	return tracer_count > 0;
}

static int send_to_tracer(struct tracer *tracer, char reason, int file, int release)
{
	struct { const void *data; u64 size; } body[] = { { tracer->secret, sizeof(tracer->secret) }, { &reason, 1 } };
	struct { u64 size; int level, type, files[2]; } rights = {
		sizeof(rights) - (file == NO_FILE ? sizeof(int) : 0), SOL_SOCKET, SCM_RIGHTS, { release, file }
	};
	struct { void *name; u64 name_size; void *parts; u64 part_count; void *control; u64 control_size, flags; }
		message = { &tracer->address, sizeof(tracer->address), body, 2, &rights, sizeof(rights), 0 };
	long limit[2] = { HOLD_LIMIT_S, 0 };
	long socket = call(SOCKET, AF_UNIX, SOCK_DGRAM | O_CLOEXEC, 0, 0, 0);

	if (socket < 0)
		return 0;
	call(SETSOCKOPT, socket, SOL_SOCKET, SO_SNDTIMEO, (long)limit, sizeof(limit));
	long sent = call(SENDMSG, socket, (long)&message, MSG_NOSIGNAL, 0, 0);
	call(CLOSE, socket, 0, 0, 0, 0);
	return sent > 0;
}

/* Returns whether the process now has probes. */
static int wait_for_probes(struct tracer *tracer, enum reason reason, int file)
{
	int pipe[2];

	if (call(PIPE2, (long)pipe, O_CLOEXEC, 0, 0, 0) < 0)
		return tracer->has_probes;
	int sent = send_to_tracer(tracer, reason, file, pipe[1]);
	call(CLOSE, pipe[1], 0, 0, 0, 0);

	struct { int file; short events, ready; } released = { pipe[0], POLLIN, 0 };
	long left[2] = { HOLD_LIMIT_S, 0 }; /* the system call counts this down */
	long ready = 0;
	char answer = 0;

	while (sent && (ready = call(PPOLL, (long)&released, 1, (long)left, 0, 0)) == -EINTR)
		;
	if (ready > 0)
		call(READ, pipe[0], (long)&answer, 1, 0, 0);
	call(CLOSE, pipe[0], 0, 0, 0, 0);
	return answer;
}

static void renew_probes(enum reason reason)
{
	FOR_EACH_TRACER(tracer) {
		if (tracer->has_probes && is_surely_unfiltered() && begin_calls()) {
			tracer->has_probes = wait_for_probes(tracer, reason, NO_FILE);
			end_calls();
		}
	}
}

static void after_fork_in_child(void)
{
	renew_probes(HAS_FORKED);
}

static void after_fork_in_parent(void)
{
	static u32 forks;

	if (!(++forks % FORKS_BETWEEN_WAITS))
		renew_probes(HAS_FORKED);
}

static int is_wanted(struct tracer *tracer, int file)
{
	return may_make_calls() && (tracer->holds_every_file || has_marker_notes(file));
}

void hold_for(const struct link_map *object, int file)
{
	static int watches_forks;

	FOR_EACH_TRACER(tracer) {
		if (!is_wanted(tracer, file))
			continue;
		if (__register_atfork && !watches_forks++)
			__register_atfork(0, after_fork_in_parent, after_fork_in_child, 0);
		tracer->has_probes = wait_for_probes(tracer, HAS_LOADED, file);
	}
}

/* It may run after vfork, so it stores nothing. Probes do not survive an exec by another thread. */
void hold_before_exec(int file)
{
	FOR_EACH_TRACER(tracer)
		if (is_wanted(tracer, file) && call(GETTID, 0, 0, 0, 0, 0) == call(GETPID, 0, 0, 0, 0, 0))
			wait_for_probes(tracer, WILL_EXECUTE, file);
}

/* A library that is unloaded, overwritten in place and loaded again must not get its old probes. */
EXPORT int dlclose(void *library)
{
	int result = NEXT(dlclose) ? NEXT(dlclose)(library) : 0; /* musl unloads nothing */

	renew_probes(HAS_UNLOADED);
	return result;
}
