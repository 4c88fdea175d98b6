/* Reads /proc with openat, read and close alone: a sandbox that lets the loader work allows those. */
#include "preload.h"

int read_lines(const char *path, char *buffer, long room, int (*visit)(const char *line, void *context), void *context)
{
	long file = call(OPENAT, AT_FDCWD, (long)path, O_CLOEXEC, 0, 0), used = 0, size;
	int has_lines = 0, is_done = 0;
	char chunk[1024];

	if (file < 0)
		return 0;
	while (!is_done && (size = call(READ, file, (long)chunk, sizeof(chunk), 0, 0)) > 0) {
		for (long i = 0; i < size && !is_done; i++) {
			if (chunk[i] == '\n') {
				buffer[used] = 0;
				used = 0;
				has_lines = 1;
				is_done = visit(buffer, context);
			} else if (used < room - 1) {
				buffer[used++] = chunk[i];
			}
		}
	}
	call(CLOSE, file, 0, 0, 0, 0);
	return has_lines;
}

static int take_field(const char *line, const char *label, u64 unit, u64 *field)
{
	const char *text = after_prefix(line, label);

	if (!text)
		return 0;
	while (*text == ' ' || *text == '\t')
		text++;
	*field = unit * take_number(&text);
	return 1;
}

/* The process's name cannot pass for a label, as a newline in it is escaped. */
static int take_status_line(const char *line, void *context)
{
	struct process_status *status = context;

	take_field(line, "VmHWM:", 1024, &status->peak_bytes);
	take_field(line, "VmRSS:", 1024, &status->rss_bytes);
	take_field(line, "Threads:", 1, &status->threads);
	/* Before Linux 5.9 there is only the mode, which then stands for one filter. */
	if (take_field(line, "Seccomp:", 1, &status->seccomp_filters))
		status->seccomp_filters = !!status->seccomp_filters;
	return take_field(line, "Seccomp_filters:", 1, &status->seccomp_filters);
}

int read_status(struct process_status *status)
{
	char line[64];

	*status = (struct process_status){};
	return read_lines("/proc/thread-self/status", line, sizeof(line), take_status_line, status);
}

struct mapping_search { u64 address; const char *path; };

static u64 take_hexadecimal(const char **text)
{
	u64 number = 0;

	for (char digit; (digit = *(*text)++) >= '0';)
		number = 16 * number + (digit <= '9' ? digit - '0' : digit - 'a' + 10);
	return number;
}

static int take_mapping(const char *line, void *context)
{
	struct mapping_search *search = context;
	u64 start = take_hexadecimal(&line), end = take_hexadecimal(&line);

	if (search->address < start || search->address >= end)
		return 0;
	while (*line && *line != '/')
		line++;
	search->path = line;
	return 1;
}

const char *mapped_path(u64 address, char *buffer, long room)
{
	struct mapping_search search = { address, "" };

	read_lines("/proc/thread-self/maps", buffer, room, take_mapping, &search);
	return search.path;
}

static int take_clock_offset(const char *line, void *context)
{
	if (!(line = after_prefix(line, "monotonic")))
		return 0;
	while (*line == ' ')
		line++;
	int is_negative = *line == '-';

	line += is_negative;
	long seconds = take_number(&line);

	while (*line == ' ')
		line++;
	*(long *)context = (is_negative ? -seconds : seconds) * 1000000000 + take_number(&line);
	return 1;
}

long read_clock_offset_ns(void)
{
	char line[64];
	long offset_ns = 0;

	read_lines("/proc/self/timens_offsets", line, sizeof(line), take_clock_offset, &offset_ns);
	return offset_ns;
}
