"""The lines above the tables: what is watched, its power over time, and each CPU's load."""

from collections.abc import Mapping
from functools import partial
from math import nan

from jtrace.export import units
from jtrace.export.cells import shorten
from jtrace.model.watch.feed import Figures, Snapshot, Source
from jtrace.tui import styles
from jtrace.tui.drawing import (
    Graph,
    Line,
    apart,
    bar,
    clock,
    graph_grid,
    length,
    level,
    side_by_side,
    text,
)

_BAR_COLUMNS = 18
_ESTIMATED_GRAPHS = ("CPUs", "target")


def graph_rows(screen_rows: int) -> int:
    return 1 if screen_rows < 20 else 3 if screen_rows < 30 else 5 if screen_rows < 45 else 8


def position_s(snapshot: Snapshot) -> float:
    return snapshot.figures.moments[-1].end_s if snapshot.figures else 0


def title(source: Source, snapshot: Snapshot, columns: int) -> Line:
    controls, state = snapshot.controls, []
    if controls.recording:
        state.append(text("● REC  ", styles.ALERT))
    if controls.is_paused:
        state += [text(" PAUSED ", styles.SELECTED), text("  ")]
    state.append(text(f"every {controls.interval_s:g} s  ", styles.DIM))
    if source.length_s is None:
        state.append(text(clock(position_s(snapshot))))
    else:
        state.append(text("replay"))
    subject = f"{source.subject} on {source.setup.host.name}"
    left = [
        text("jtrace ", styles.BOLD),
        text(shorten(subject, max(8, columns - length(state) - 9))),
    ]
    return apart(left, state, columns)


def _power_graphs(figures: Figures) -> list[Graph]:
    moments, graphs = figures.moments, []
    for name in moments[-1].watts:
        is_estimated = figures.latest.is_estimated and name in _ESTIMATED_GRAPHS
        values = [nan if (watts := m.watts.get(name)) is None else watts for m in moments]
        show = partial(units.watts, wall_s=1, estimated=is_estimated)
        graphs.append(Graph(name, values, show, styles.POWER))
    if not graphs:
        graphs.append(Graph("CPU", [m.cpu_load for m in moments], show_load, styles.LOAD, 1))
    return graphs


def show_load(cpus: float | None) -> str:
    return units.UNKNOWN if cpus is None else units.percent(cpus)


def _cpu_lines(loads: Mapping[int, float], most_columns: int, rows: int) -> list[Line]:
    """A bar for each CPU if there is room, else a character."""
    mean = units.percent(sum(loads.values()) / len(loads))
    caption = [text("load "), text(mean, styles.BOLD), text(f" of {len(loads)} CPUs", styles.DIM)]
    if rows == 1:
        return [caption]
    rows -= 1
    if (across := -(-len(loads) // rows)) * (_BAR_COLUMNS + 2) <= most_columns + 2:
        digits = len(str(max(loads)))
        bars = [
            [
                text(f"{cpu:>{digits}} ", styles.DIM),
                *bar(load, _BAR_COLUMNS - digits - 6, styles.LOAD),
                text(f"{load:5.0%}"),
            ]
            for cpu, load in loads.items()
        ]
        down = -(-len(bars) // across)
        blocks = [bars[first : first + down] for first in range(0, len(bars), down)]
        return [caption, *(line[:-1] for line in side_by_side(blocks, [_BAR_COLUMNS] * across))]
    shares = list(loads.values())
    joined = -(-len(shares) // (rows * most_columns))  # past that, the busiest of a few neighbours
    cells = "".join(level(max(shares[i : i + joined])) for i in range(0, len(shares), joined))
    per_line = min(most_columns, max(length(caption), -(-len(cells) // rows)))
    lines = ([text(cells[i : i + per_line], styles.LOAD)] for i in range(0, len(cells), per_line))
    return [caption, *lines]


def _split_line(figures: Figures, source: Source, columns: int) -> Line:
    latest, energy = figures.latest, figures.latest.energy
    if energy is None:
        return [text("Energy is off.", styles.DIM)]

    def watts(joules: float | None) -> str:
        return units.watts(joules, figures.energy_s, latest.is_estimated)

    parts = {"work": energy.target_j}
    if source.setup.target_kind != "all":
        parts = {"target": energy.target_j, "others": energy.others_j}
    parts["idle"] = energy.idle_j
    if energy.unattributed_j:
        parts["unattributed"] = energy.unattributed_j
    split = " + ".join(f"{watts(joules)} {name}" for name, joules in parts.items())
    left = [text(watts(energy.machine_j), styles.BOLD), text(f" = {split}")]
    basis = [text(energy.basis, styles.BOLD)]
    how = [text(f" by {shorten(str(energy.model or energy.sensor_name), 40)}", styles.DIM)]
    has_room = length([*left, *basis, *how]) < columns
    return apart(left, basis + how if has_room else basis, columns)


def header(source: Source, figures: Figures | None, columns: int, rows: int) -> list[Line]:
    if figures is None:
        return [[text("Measuring…", styles.DIM)], *([] for _ in range(rows))]
    cpus = _cpu_lines(figures.cpu_loads, max(20, columns // 3), rows) if figures.cpu_loads else []
    cpu_columns = max(20, *map(length, cpus)) if cpus else -2
    power_columns = max(10, columns - cpu_columns - 2)
    graphs = graph_grid(_power_graphs(figures), power_columns, rows)
    lines = side_by_side([graphs, cpus], [power_columns, cpu_columns])
    return [*lines, _split_line(figures, source, columns)]
