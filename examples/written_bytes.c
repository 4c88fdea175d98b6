/* A probe: sudo jtrace run --probe examples/written_bytes.c -- COMMAND */

TRACEPOINT_PROBE(syscalls, sys_exit_write)
{
	if (args->ret < 0)
		jtrace_count("failed_writes", 1);
	else
		jtrace_count("written", args->ret);
	return 0;
}
