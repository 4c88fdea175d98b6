"""The lines above the tables."""

from rich.text import Text

from jtrace.export import units
from jtrace.model.report import Report
from jtrace.model.text import printable
from jtrace.model.watch.feed import Snapshot


def _power(report: Report) -> Text:
    energy = report.energy
    if energy is None:
        return Text("Energy is off")

    def watts(energy_j: float | None) -> str:
        return units.watts(energy_j, report.wall_s, report.is_estimated)

    parts = f" = {watts(energy.target_j)} work + {watts(energy.idle_j)} idle"
    if energy.unattributed_j:
        parts += f" + {watts(energy.unattributed_j)} unattributed"
    source = (
        f"estimated ({energy.model})" if report.is_estimated else f"measured ({energy.sensor_name})"
    )
    return Text.assemble(
        "Power ", (watts(energy.machine_j), "bold"), parts, "   ", (source, "italic")
    )


def _gpu_power(report: Report) -> Text:
    rows = [row for row in report.gpus if row.gpu.is_counted]
    if not rows:
        return Text()
    watts = [row.board_j / row.covered_s for row in rows if row.board_j is not None]
    total = units.watts(sum(watts) if len(watts) == len(rows) else None, 1, estimated=False)
    return Text.assemble("   GPU " if len(rows) == 1 else f"   {len(rows)} GPUs ", (total, "bold"))


def summary(snapshot: Snapshot) -> Text:
    latest, so_far = snapshot
    load = units.percent(latest.total.cpu_s / (latest.wall_s or 1) / latest.host.cpus)
    minutes, seconds = divmod(round(so_far.wall_s), 60)
    machine = Text.assemble(
        ("jtrace", "bold"),
        f" on {printable(latest.host.name)}   CPU ",
        (load, "bold"),
        f" of {latest.host.cpus}",
        _gpu_power(latest),
        f"   watching for {minutes}:{seconds:02}",
    )
    # The line above already says that the energy is an estimate.
    notes = [
        note for note in latest.notes if not (latest.energy and str(latest.energy.model) in note)
    ]
    lines = [machine, _power(latest), Text(printable(notes[-1]) if notes else "", "italic")]
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
