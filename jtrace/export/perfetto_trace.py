"""The report as a trace in Chrome's JSON format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from itertools import count, groupby, pairwise

from jtrace import __version__
from jtrace.export.phase_stays import blurs, stays
from jtrace.export.power_series import PowerSeries, power_series
from jtrace.model.history_rows import Stretch
from jtrace.model.report import Report
from jtrace.model.text import printable

# A counter keeps its last value and cannot be null, so this stands for unknown.
_UNREAD_W = -1

_PID = 1
_MAX_BLURRED_PHASES = 20
_PREFIXES = {
    "machine": "CPUs",
    "part": "CPUs",
    "domain": "Domain",
    "gpu": "Board",
    "meter": "Meter",
}

_Event = dict[str, object]
_Track = tuple[str, list[_Event]]


def _us(seconds: float) -> int:
    """Whole, so that no rounding in the reader makes neighbours overlap."""
    return round(seconds * 1e6)


def _slice(name: str, category: str, begin_s: float, end_s: float, **details: object) -> _Event:
    times = {"ts": _us(begin_s), "dur": _us(end_s) - _us(begin_s)}
    return {"ph": "X", "name": name, "cat": category, **times, "args": details}


def _trace_track(report: Report, subject: str) -> _Track:
    whole = _slice(
        printable(subject),
        "trace",
        0,
        report.elapsed_s,
        host=printable(report.host.name),
        energy_basis=report.energy.basis if report.energy else "off",
        lost=[f"{printable(kind)} {number}" for kind, number in report.lost.items() if number],
        notes=[printable(note) for note in report.notes],
    )
    return "Trace", [whole]


def _phase_tracks(report: Report) -> Iterator[_Track]:
    by_lane = sorted(stays(report.timeline), key=lambda stay: stay.lane)
    for lane, in_lane in groupby(by_lane, key=lambda stay: stay.lane):
        yield (
            f"Overlapping phases {lane}" if lane else "Phases",
            [
                _slice(printable(s.phase), "phase", s.begin_ns / 1e9, s.end_ns / 1e9)
                for s in in_lane
            ],
        )
    joined = []
    for begin_ns, end_ns, walls in blurs(report.timeline):
        longest = list(walls.items())[:_MAX_BLURRED_PHASES]
        phases = [{"name": printable(name), "wall_s": wall_ns / 1e9} for name, wall_ns in longest]
        name = f"(joined: {len(walls):,} of the phases)"
        joined.append(_slice(name, "joined", begin_ns / 1e9, end_ns / 1e9, phases=phases))
    yield "Joined phases, in unknown order", joined


def _counter_name(series: PowerSeries) -> str:
    return f"{_PREFIXES[series.kind]}: {series.label}{' (estimated)' * series.is_estimated}"


def _unread_track(history: Sequence[Stretch], series: PowerSeries) -> _Track:
    gaps = []
    for is_unread, run in groupby(range(len(history)), key=lambda i: series.watts[i] is None):
        if is_unread:
            indexes = list(run)
            begin_s, end_s = history[indexes[0]].start_s, history[indexes[-1]].end_s
            gaps.append(_slice(f"not read: shown as {_UNREAD_W} W", "unread", begin_s, end_s))
    return f"Gaps in {_counter_name(series)}", gaps


def _counter(
    name: str, unit: str, history: Sequence[Stretch], values: Sequence[float]
) -> Iterator[_Event]:
    for index, (stretch, value) in enumerate(zip(history, values, strict=True)):
        if not index or value != values[index - 1]:
            yield {"ph": "C", "name": name, "ts": _us(stretch.start_s), "args": {unit: value}}


def _with_holes_filled(history: Sequence[Stretch]) -> Iterator[Stretch]:
    """Time that a damaged recording lacks becomes a stretch in which nothing was read."""
    yield from history[:1]
    for earlier, later in pairwise(history):
        if (hole_s := later.start_s - earlier.end_s) > 0:
            yield Stretch(earlier.end_s, later.start_s, cpu_s=_UNREAD_W * hole_s, watts={})
        yield later


def _events(report: Report, subject: str) -> Iterator[_Event]:
    report = report._replace(history=tuple(_with_holes_filled(report.history)))
    history, powers = report.history, power_series(report)
    yield {"ph": "M", "name": "process_name", "args": {"name": printable(subject)}}
    tracks = [_trace_track(report, subject), *_phase_tracks(report)]
    tracks += (_unread_track(history, series) for series in powers if series.kind != "part")
    for tid, (name, slices) in zip(count(_PID + 1), (track for track in tracks if track[1])):
        yield {"ph": "M", "name": "thread_name", "tid": tid, "args": {"name": name}}
        yield from ({**each, "tid": tid} for each in slices)
    yield from _counter("Load: target", "CPUs", history, [round(each.cpus, 6) for each in history])
    names = [_counter_name(series) for series in powers]
    for index, (name, series) in enumerate(zip(names, powers, strict=True)):
        # Counters of one name would be one track.
        unique = f"{name} ({index})" if name in names[:index] else name
        yield from _counter(
            unique, "W", history, [_UNREAD_W if w is None else w for w in series.watts]
        )


def render(report: Report, subject: str) -> str:
    events = [{"pid": _PID, "tid": _PID, **event} for event in _events(report, subject)]
    trace = {"traceEvents": events, "otherData": {"version": f"jtrace {__version__}"}}
    return json.dumps(trace, allow_nan=False, ensure_ascii=False, separators=(",", ":")) + "\n"
