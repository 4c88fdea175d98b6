"""How exactly the kernel counts a process's resident memory."""

import mmap
import os

_USUAL_STEP_PAGES = 32


def coarse_step_bytes() -> int | None:
    """The step of those counts, on a machine with so many CPUs that it is larger than usual.

    Each CPU keeps its changes to itself until they reach the step (lib/percpu_counter.c).
    """
    pages = 2 * os.sysconf("SC_NPROCESSORS_ONLN")
    return pages * mmap.PAGESIZE if pages > _USUAL_STEP_PAGES else None
