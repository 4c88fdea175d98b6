"""What each function used, by itself and with all that it called."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jtrace.model.stacks import JIT, PYTHON_PREFIX, Frame, StackRow


class FunctionRow(NamedTuple):
    """Figures include its callees unless named `self_`. A recursion counts once."""

    name: str
    module: str
    samples: int
    self_samples: int
    cpu_s: float
    self_cpu_s: float
    energy_j: float | None
    self_energy_j: float | None
    events: Mapping[str, int]
    self_events: Mapping[str, int]
    """By sampled event. `samples` are only those of the one that stands for time."""


def _sums(rows: list[StackRow], events: Iterable[str]) -> tuple[int, float, float, dict[str, int]]:
    samples, cpu_s, energy_j, counts = 0, 0.0, 0.0, dict.fromkeys(events, 0)
    for row in rows:
        counts[row.event] += row.events
        if row.cpu_s is not None:
            samples += row.samples
            cpu_s += row.cpu_s
            energy_j += row.energy_j or 0
    return samples, round(cpu_s, 9), round(energy_j, 6), counts


def hot_functions(stacks: Iterable[StackRow], phase: str | None = None) -> tuple[FunctionRow, ...]:
    """The most CPU time of its own first. Labels are listed too, so that `self_` figures add up."""
    rows = [row for row in stacks if phase is None or row.phase == phase]
    events = dict.fromkeys(row.event for row in rows)
    has_energy = any(row.energy_j is not None for row in rows)
    anywhere: defaultdict[Frame, list[StackRow]] = defaultdict(list)
    at_leaf: defaultdict[Frame, list[StackRow]] = defaultdict(list)
    for row in rows:
        at_leaf[row.frames[-1]].append(row)
        for frame in set(row.frames):
            anywhere[frame].append(row)
    functions = []
    for frame, its_rows in anywhere.items():
        if frame.module or frame in at_leaf:
            samples, cpu_s, joules, counts = _sums(its_rows, events)
            own_samples, own_s, own_j, own_counts = _sums(at_leaf.get(frame, []), events)
            energy_j = (joules, own_j) if has_energy else (None, None)
            times = samples, own_samples, cpu_s, own_s
            functions.append(FunctionRow._make((*frame, *times, *energy_j, counts, own_counts)))
    return tuple(sorted(functions, key=lambda f: (-f.self_cpu_s, -f.cpu_s, f.name, f.module)))


def _is_python(frame: Frame) -> bool:
    return frame.module == JIT and frame.name.startswith(PYTHON_PREFIX)


def python_functions(stacks: Iterable[StackRow]) -> tuple[FunctionRow, ...]:
    """As `hot_functions`, but native code counts as part of the Python function that ran it."""
    rows = (row._replace(frames=tuple(filter(_is_python, row.frames))) for row in stacks)
    return hot_functions(row for row in rows if row.frames)
