"""What each kind of loss means for the figures."""

# These are in a report only if they happened.
RARE_LOSS_NOTES = {
    "markers": "Markers came faster than they could be read, so some phases are missing.",
    "unfollowed_markers": (
        "The kernel had no memory to follow some markers, so phases or zones are missing."
    ),
    "process_ends": (
        "Some processes ended between two readings, and no traced process waited for them. What "
        "they used after the last one is missing."
    ),
}
LOSS_NOTES = {
    "accounts": "The kernel's table of accounts was full, so some work is listed under (other).",
    "tasks": "The kernel had no memory to follow some tasks, so their work may be missing.",
    "phase_names": "Some phase names were null, unreadable or too many, and are listed as (other).",
    "phase_edges": "Phases changed too fast for other threads to follow; see the (other) phase.",
    "phase_occurrences": (
        "Past 2,000 markers a second, occurrences merged. Counts and CPU time are whole, but "
        "energy is apportioned, and wall time adds up over processes that overlap."
    ),
    "marking_processes": "Too many processes marked phases at once; see the (other) phase.",
    "events": "The kernel's event buffer was full: wall times, cgroups or their bytes may be off.",
    "counter_reads": "Some counter reads failed, so counts may have gone to the wrong task.",
    "zone_names": "Some zone names were null, unreadable or too many; see the (other) zone.",
    "zone_depth": "Zones deeper than 64 are in the (other) zone, and functions in their caller's.",
    "zone_ends": "Some zone ends had no beginning, and were ignored.",
    "zone_spans": "The kernel had no room for some spans: zones' counts and wall times are low.",
    "suspended_zones": "Too many zones were suspended at once, so some ended at their first wait.",
    "open_zones": (
        "Some zones were still open at an exit, an exec or the end of the trace, or were dropped "
        "or left by a jump. They count until then, but not in the minimum, mean, p50, p99 or "
        "maximum."
    ),
    "tokens": "Tokens came too fast, and some were dropped.",
    "network_namespaces": (
        "Some network namespaces were gone before they could be read, or could not be entered. "
        "Their bytes are missing."
    ),
    "network_interfaces": (
        "Some containers' network interfaces were removed or reset while in use. Their bytes "
        "since the previous reading are missing."
    ),
    "network_starts": (
        "The target entered a network namespace that was already in use. Its bytes count from a "
        "moment later, when it was first read."
    ),
}
