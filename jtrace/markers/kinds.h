/* What a program tells a tracer that has no BPF. The first three are as in jtrace.h. */
#pragma once

enum kind {
	PHASE, ZONE_BEGIN, ZONE_END, ZONE_CANCEL, ZONE_DROP, ZONE_SUSPEND, ZONE_RESUME, NOTICE, PHASE_RESET,
	PHASE_FOUND, FORKED, EXECUTED, READING, SANDBOXING, EXITING,
};

/* What the ring counts because it cannot be told. */
enum unheard {
	SANDBOXED_LOADS, SANDBOXED_MARKERS, UNREACHED_PROGRAMS, FOREIGN_MARKER_FILES, SHORT_OF_MEMORY, UNHEARD_CAUSES,
	HEARD = UNHEARD_CAUSES,
};
