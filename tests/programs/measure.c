/* measure FILE COMMAND...: writes wait4's figures for the command, and its own, as JSON. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void print(FILE *out, const char *name, struct rusage *usage, const char *end)
{
	fprintf(out,
		"\"%s\": {\"cpu_s\": %.6f, \"page_faults\": %ld, \"context_switches\": %ld, "
		"\"peak_rss_bytes\": %ld, \"read_bytes\": %ld, \"write_bytes\": %ld}%s",
		name,
		usage->ru_utime.tv_sec + usage->ru_stime.tv_sec +
			(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1e6,
		usage->ru_minflt + usage->ru_majflt, usage->ru_nvcsw + usage->ru_nivcsw,
		usage->ru_maxrss * 1024, usage->ru_inblock * 512, usage->ru_oublock * 512, end);
}

int main(int argc, char **argv)
{
	struct rusage command, own;
	int status;
	pid_t pid = fork();

	if (!pid) {
		execv(argv[2], argv + 2);
		_exit(127);
	}
	wait4(pid, &status, 0, &command);
	getrusage(RUSAGE_SELF, &own);
	FILE *out = fopen(argv[1], "w");
	fputs("{", out);
	print(out, "command", &command, ", ");
	print(out, "own", &own, "}\n");
	fclose(out);
	return WEXITSTATUS(status);
}
