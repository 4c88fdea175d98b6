"""Power and load over time, under the phases."""

from collections.abc import Iterator, Sequence

from jtrace.export.page.markup import Section, tag
from jtrace.export.phase_stays import blurs, stays
from jtrace.export.power_series import PowerSeries, power_series
from jtrace.model.report import Report
from jtrace.model.text import printable

_MAX_LANES = 6
_MIN_WALL_S = 1e-6
_LINE_PANELS = {"domain": "Energy domains", "gpu": "GPU boards", "meter": "Meters"}

_Json = dict[str, object]


def _panel(title: str, members: Sequence[PowerSeries], *, is_stacked: bool = False) -> _Json:
    is_estimated = members[0].is_estimated
    return {
        "title": title + ", estimated" * is_estimated,
        "unit": "W",
        "isEstimated": is_estimated,
        "isStacked": is_stacked,
        "series": [{"label": each.label, "values": each.watts} for each in members],
    }


def _panels(report: Report) -> Iterator[_Json]:
    powers = power_series(report)
    if parts := [series for series in powers if series.kind == "part"]:
        yield _panel("Power of the CPUs", parts, is_stacked=True)
    load = {"label": "target", "values": [round(each.cpus, 5) for each in report.history]}
    yield {"title": "CPU load", "unit": "%", "isStacked": True, "series": [load]}
    for kind, title in _LINE_PANELS.items():
        members = [series for series in powers if series.kind == kind]
        # A lone domain is the top of the stack already.
        if len(members) > (kind == "domain" and bool(parts)):
            yield _panel(title, members)


def sections(report: Report) -> Iterator[Section]:
    timeline = report.timeline if report.has_marked_phases else ()
    if report.wall_s < _MIN_WALL_S or not (report.history or timeline):
        return
    exact, joined = stays(timeline), blurs(timeline)
    # The number picks the colour, so the phases that have bands come first.
    names = [stay.phase for stay in exact] + [name for slot in joined for name in slot.wall_ns]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    data = {
        "wallS": report.elapsed_s,
        "stretches": [[each.start_s, each.end_s] for each in report.history]
        or [[slot.begin_ns / 1e9, slot.end_ns / 1e9] for slot in timeline],
        "panels": list(_panels(report)) if report.history else [],
        "phases": [printable(name) for name in numbers],
        "maxLanes": _MAX_LANES,
        "stays": [[s.begin_ns / 1e9, s.end_ns / 1e9, numbers[s.phase], s.lane] for s in exact],
        "blurs": [
            [begin_ns / 1e9, end_ns / 1e9, [[numbers[p], ns / 1e9] for p, ns in walls.items()]]
            for begin_ns, end_ns, walls in joined
        ],
    }
    legends = ["Point at the chart, or focus it and use the arrow keys."]
    if report.history:
        legends.append("Each step is a mean, and a gap is time that was not read.")
    if joined:
        legends.append("In hatched time, phases were too brief for their order to be kept.")
    if any(stay.lane >= _MAX_LANES for stay in exact):
        legends.append(f"At most {_MAX_LANES} overlapping phases are drawn.")
    card = tag("div", tag("div", class_="chart"), class_="card")
    body = [card, tag("p", " ".join(legends), class_="legend")]
    yield Section("over-time", "Over time", body, ["chart.css", "chart.js"], data)
