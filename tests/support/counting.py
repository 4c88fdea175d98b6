"""Work of a known size for the calling thread, and a PMU simulated on the real kernel."""

import errno
import mmap
import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from jtrace.kernel import perf_events

from support.machine import NOBODY


def touch_pages(count):
    with mmap.mmap(-1, count * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(count):
            memory[page * mmap.PAGESIZE] = 1


def about(faults):
    """The interpreter adds a few faults of its own."""
    return pytest.approx(faults + 25, abs=25)


def burn(cpu_s):
    end = time.thread_time() + cpu_s
    while time.thread_time() < end:
        pass


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def perf_descriptors():
    links = []
    for entry in Path("/proc/self/fd").iterdir():
        if entry.is_symlink():
            links.append(os.readlink(entry))
    return links.count("anon_inode:[perf_event]")


def paranoia():
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def require_perf():
    if os.geteuid() and paranoia() > 2:
        pytest.skip("perf_event_open is forbidden")


def run_python(code, privileged=True):
    """In a fresh interpreter, which can import this folder."""
    become = []
    if not privileged and os.geteuid() == 0:
        # It may still read files, as Python and the checkout can be in root's home.
        caps = "+dac_read_search"
        become = ["setpriv", f"--reuid={NOBODY}", f"--inh-caps={caps}", f"--ambient-caps={caps}"]
    result = subprocess.run(
        [*become, sys.executable, "-B", "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def on_cpu(cpu):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def simulate_pmu(monkeypatch, cpu_of, group_limit=None):
    """Turns hardware events into page faults that count only on the CPU `cpu_of(encoding)`.

    Elsewhere the kernel keeps them enabled but not running, as it does for a counter that is
    multiplexed out or on the wrong kind of core. `cpu_of` gives -1 for every CPU.
    """
    require_perf()
    really_open = perf_events._open
    sizes = {}

    def open_simulated(encoding, pid, cpu, leader=-1, **options):
        if encoding.type == perf_events.TYPE_SOFTWARE:
            return really_open(encoding, pid, cpu, leader, **options)
        if leader != -1 and sizes[leader] == group_limit:
            raise OSError(errno.EINVAL, "the group is full")
        faults = encoding._replace(type=perf_events.TYPE_SOFTWARE, config=2)
        fd = really_open(faults, pid, cpu_of(encoding), leader, **options)
        sizes[fd] = 1
        sizes[leader] = sizes.get(leader, 0) + 1
        return fd

    monkeypatch.setattr(perf_events, "_open", open_simulated)
