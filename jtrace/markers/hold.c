/*
 * Makes a process wait until the tracer has given it probes: when it has loaded a file with
 * markers, and when it is the new child of a process that has some. Others never wait. The wait
 * ends with the tracer's answer, with its death, or at a time limit.
 */
#include "preload.h"

#define HOLD_LIMIT_S 2
/*
 * JTRACE_HOLD is the socket's abstract name and then a secret, of this many characters each. Then
 * comes a star, for every file to be held, or a dash; and the tracer's number of seccomp filters.
 */
#define PART_CHARS 32
#define NO_FILE (-1)

enum {
	EINTR = 4, POLLIN = 1,
	AF_UNIX = 1, SOCK_DGRAM = 2, SOL_SOCKET = 1, SCM_RIGHTS = 1, SO_SNDTIMEO = 21, MSG_NOSIGNAL = 0x4000,
};

static struct { u16 family; char abstract, name[PART_CHARS]; } __attribute__((packed)) tracer;
static char secret[PART_CHARS];
static int holds_every_file, has_probes;

extern IMPORT int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

/* Copied now, because programs overwrite their environment to set their title. */
int find_holding_tracer(char **environment)
{
	const char *value = VARIABLE(environment, "JTRACE_HOLD");

	for (int i = 0; i < 2 * PART_CHARS; i++) {
		if (!value[i])
			return 0;
		*(i < PART_CHARS ? &tracer.name[i] : &secret[i - PART_CHARS]) = value[i];
	}
	value += 2 * PART_CHARS;
	holds_every_file = *value == '*';
	value += !!*value;
	trust_filters(take_number(&value));
	tracer.family = AF_UNIX;
	return 1;
}

static int send_to_tracer(int file, int release)
{
	struct { const void *data; u64 size; } body = { secret, sizeof(secret) };
	struct { u64 size; int level, type, files[2]; } rights = {
		sizeof(rights) - (file == NO_FILE ? sizeof(int) : 0), SOL_SOCKET, SCM_RIGHTS, { release, file }
	};
	struct { void *name; u64 name_size; void *parts; u64 part_count; void *control; u64 control_size, flags; }
		message = { &tracer, sizeof(tracer), &body, 1, &rights, sizeof(rights), 0 };
	long limit[2] = { HOLD_LIMIT_S, 0 };
	long socket = call(SOCKET, AF_UNIX, SOCK_DGRAM | O_CLOEXEC, 0, 0, 0);

	if (socket < 0)
		return 0;
	call(SETSOCKOPT, socket, SOL_SOCKET, SO_SNDTIMEO, (long)limit, sizeof(limit));
	long sent = call(SENDMSG, socket, (long)&message, MSG_NOSIGNAL, 0, 0);
	call(CLOSE, socket, 0, 0, 0, 0);
	return sent > 0;
}

static void wait_for_probes(int file)
{
	int pipe[2];

	if (call(PIPE2, (long)pipe, O_CLOEXEC, 0, 0, 0) < 0)
		return;
	int sent = send_to_tracer(file, pipe[1]);
	call(CLOSE, pipe[1], 0, 0, 0, 0);

	struct { int file; short events, ready; } released = { pipe[0], POLLIN, 0 };
	long left[2] = { HOLD_LIMIT_S, 0 }; /* the system call counts this down */
	long ready = 0;
	char answer = 0;

	while (sent && (ready = call(PPOLL, (long)&released, 1, (long)left, 0, 0)) == -EINTR)
		;
	if (ready > 0)
		call(READ, pipe[0], (long)&answer, 1, 0, 0);
	has_probes = answer;
	call(CLOSE, pipe[0], 0, 0, 0, 0);
}

static void hold_child(void)
{
	if (has_probes && is_surely_unfiltered())
		wait_for_probes(NO_FILE);
}

void hold_for(const struct link_map *object, int file)
{
	static int watches_forks;

	if (!may_make_calls() || !(holds_every_file || has_marker_notes(file)))
		return;
	if (__register_atfork && !watches_forks++)
		__register_atfork(0, 0, hold_child, 0);
	wait_for_probes(file);
}

/* A library that is unloaded, overwritten in place and loaded again must not get its old probes. */
EXPORT int dlclose(void *library)
{
	int result = NEXT(dlclose) ? NEXT(dlclose)(library) : 0; /* musl unloads nothing */

	if (has_probes && is_surely_unfiltered() && begin_calls()) {
		wait_for_probes(NO_FILE);
		end_calls();
	}
	return result;
}
