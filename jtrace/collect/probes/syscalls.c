/* Counts system calls, as they begin. */

RAW_TRACEPOINT_PROBE(sys_enter)
{
#ifdef __x86_64__
	/* The kernel enters probes, and so jtrace's markers, by way of these two. */
	enum { URETPROBE = 335, UPROBE = 336 };

	if (ctx->args[1] == URETPROBE || ctx->args[1] == UPROBE)
		return 0;
#endif
	jtrace_count("syscalls", 1);
	return 0;
}
