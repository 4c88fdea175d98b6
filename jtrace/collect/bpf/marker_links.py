"""Attaching the ledger's marker programs to the sites in a file, for one process."""

import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from jtrace.collect.bpf.ledger import Ledger
from jtrace.collect.bpf.marker_sites import Site
from jtrace.ebpf import records
from jtrace.kernel.bpf_syscall import ProbePoint, link_uprobes, run_program
from jtrace.kernel.uprobe_events import open_uprobe

_CLOSING_THREADS = 32

Closer = Callable[[], None]
MarkerNumbers = Mapping[bytes, int]
"""For each packed `Marker`, its place in the kernel's table of markers."""


def start_or_run(thread: threading.Thread) -> None:
    """Where a limit on tasks allows no new thread, its work is done here and now."""
    try:
        thread.start()
    except RuntimeError:
        thread.run()


def close_together(closers: list[Closer]) -> None:
    """A link can take 90 ms to close, nearly all of it waiting."""

    def close_some(first: int) -> None:
        for close in closers[first::_CLOSING_THREADS]:
            close()

    count = min(len(closers), _CLOSING_THREADS)
    threads = [threading.Thread(target=close_some, args=(first,)) for first in range(1, count)]
    for thread in threads:
        start_or_run(thread)
    close_some(0)
    for thread in filter(threading.Thread.is_alive, threads):
        thread.join()
    closers.clear()


def _points(sites: Iterable[Site], numbers: MarkerNumbers) -> list[ProbePoint]:
    return [ProbePoint(s.file_offset, s.semaphore_offset, numbers[s.marker]) for s in sites]


class MarkerLinker:
    """Makes links, and keeps the kernel's table of what to do at each marker."""

    def __init__(self, ledger: Ledger) -> None:
        self.features = ledger.features
        self._object = ledger.object
        self._programs = [ledger.object.program(name) for name in ledger.marker_programs]
        self._free_numbers = list(range(records.MAX_MARKER_KINDS))
        self._file_numbers = itertools.count(1)

    def number_markers(self, sites: Iterable[Site]) -> MarkerNumbers:
        """Stores one file's markers in the kernel. The caller sees to it that they fit."""
        numbers, file_number = {}, next(self._file_numbers)
        for packed in {site.marker for site in sites}:
            marker = records.Marker.from_buffer_copy(packed)
            if marker.literal_in:  # such a name is read only once for each file
                marker.literal_in = file_number
            numbers[packed] = self._free_numbers.pop()
            self._object.map("markers").update(numbers[packed], bytes(marker))
        return numbers

    def free_markers(self, numbers: MarkerNumbers) -> None:
        """Call once no link uses them."""
        self._free_numbers += numbers.values()

    def descriptors_for(self, sites: Sequence[Site]) -> int:
        """How many the links to these sites keep open."""
        if self.features.multi_uprobes:
            return len(self._programs) * len({site.is_return for site in sites})
        return 2 * len(self._programs) * len(sites)  # a perf event and a link

    def link_process(
        self, path: str, sites: Sequence[Site], numbers: MarkerNumbers, pid: int
    ) -> Iterator[Closer]:
        """Makes the links that last as long as the process. Follow it with `link_thread`."""
        if not self.features.multi_uprobes:
            return
        for at_return, points in self._in_order(sites, numbers):
            for program in self._programs:
                link = link_uprobes(program.fd, path, points, at_return=at_return, pid=pid)
                yield partial(os.close, link)

    def link_thread(
        self, path: str, sites: Sequence[Site], numbers: MarkerNumbers, pid: int, thread: int
    ) -> Iterator[Closer]:
        """Makes the links that serve the whole process, but only while this thread lives."""
        if not self.features.multi_uprobes:
            for at_return, points in self._in_order(sites, numbers):
                for program in self._programs:
                    for point in points:
                        link = program.attach_uprobe(path, point, at_return=at_return, pid=thread)
                        yield link.close
        elif thread != pid:
            # A process's link plants its probes through the main thread, which has ended.
            for point in dict.fromkeys(_points(sites, numbers)):
                yield partial(os.close, open_uprobe(path, point, thread))

    @staticmethod
    def _in_order(
        sites: Sequence[Site], numbers: MarkerNumbers
    ) -> Iterator[tuple[bool, list[ProbePoint]]]:
        # The last attached runs first. Where one zone ends and another begins, that is the end.
        ordered = sorted(sites, key=lambda site: site.action)
        for at_return in (True, False):
            if points := _points((s for s in ordered if s.is_return == at_return), numbers):
                yield at_return, points

    def begin_trial(self) -> None:
        """The calling thread joins the target, once the trace is over."""
        run_program(self._object.program("begin_trial").fd)
