"""GPUs and sensors."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from jtrace.export import units
from jtrace.model.gpus import GpuRow
from jtrace.model.report import Report
from jtrace.model.watch.feed import Figures
from jtrace.tui.tables.table import Column, Row, Table, name_column, number_column, text_column

_watts = partial(units.watts, wall_s=1, estimated=False)
_joules = partial(units.joules, estimated=False)


def _gpu_watts(heading: str, part: str, rank: int = 0) -> Column:
    def watts(row: Row) -> float | None:
        latest: GpuRow = row.item[1]
        joules: float | None = getattr(latest, part)
        return None if joules is None else joules / latest.covered_s

    return number_column(heading, max(7, len(heading) + 1), watts, _watts, rank)


def gpu_table(figures: Figures) -> Table:
    rows = [
        Row(so_far.gpu.uuid, f"{so_far.gpu.number} {so_far.gpu.name}", (), (so_far, latest))
        for so_far, latest in zip(figures.so_far.gpus, figures.latest.gpus, strict=True)
    ]
    columns = [
        name_column("GPU", 20),
        _gpu_watts("POWER", "board_j"),
        number_column("ENERGY", 8, lambda row: row.item[0].board_j, _joules),
        _gpu_watts("TARGET", "target_j", 1),
        _gpu_watts("OTHERS", "others_j", 3),
        _gpu_watts("IDLE", "idle_j", 2),
        _gpu_watts("UNATTRIBUTED", "unattributed_j", 4),
        number_column("USE", 5, lambda row: row.item[1].use_percent, "{:.0f}%".format),
        number_column("VRAM", 9, lambda row: row.item[1].peak_vram_bytes, units.size),
        number_column("OF", 9, lambda row: row.item[0].gpu.vram_total_bytes, units.size, 5),
        number_column("TEMP", 6, lambda row: row.item[1].peak_celsius, "{:.0f} °C".format, 1),
        text_column("UUID", 12, lambda row: str(row.key), 6),
    ]
    return Table(columns, rows, "No GPU is read. `jtrace doctor` says why.")


class _Sensor(NamedTuple):
    name: str
    kind: str
    now: str
    so_far: str
    covers: str


def _cpu_sensors(figures: Figures) -> Iterator[_Sensor]:
    latest, so_far = figures.latest.energy, figures.so_far.energy
    if not (latest and so_far):
        return
    if figures.so_far.is_estimated:
        now = units.watts(latest.machine_j, figures.energy_s, estimated=True)
        covers = "all CPUs, from their busy time: no sensor is read"
        yield _Sensor(str(so_far.model), "model", now, units.joules(so_far.machine_j, True), covers)
    recent = {domain.name: domain.joules for domain in latest.domains}
    for name, joules, is_counted in so_far.domains:
        now = units.watts(recent.get(name), figures.energy_s, estimated=False)
        covers = "counts toward the total" if is_counted else "not in the total"
        yield _Sensor(name, so_far.sensor_name, now, _joules(joules), covers)


def _other_sensors(latest: Report, so_far: Report) -> Iterator[_Sensor]:
    for board, recent in zip(so_far.gpus, latest.gpus, strict=True):
        now = units.watts(recent.board_j, recent.covered_s, estimated=False)
        covers = "the whole chip" if board.gpu.includes_cpu else "the whole board"
        yield _Sensor(board.gpu.label, board.gpu.source, now, _joules(board.board_j), covers)
    watts = {row.meter.name: row.total.mean_w for row in latest.meters}
    for meter, total, _ in so_far.meters:
        now = _watts(watts.get(meter.name))
        yield _Sensor(meter.name, meter.kind, now, _joules(total.joules), meter.scope)
    for name, level in so_far.temperatures_c.items():
        recent_c = latest.temperatures_c.get(name)
        now = f"{recent_c.mean:.0f} °C" if recent_c else units.UNKNOWN
        yield _Sensor(name, "temperature", now, f"{level.low:.0f} to {level.high:.0f} °C", "")
    if rate := so_far.cpu_frequency_hz:
        now = f"{hz.mean / 1e9:.2f} GHz" if (hz := latest.cpu_frequency_hz) else units.UNKNOWN
        span = f"{rate.low / 1e9:.1f} to {rate.high / 1e9:.1f} GHz"
        yield _Sensor("CPU frequency", "cpufreq", now, span, "the mean of all CPUs")


def sensor_table(figures: Figures) -> Table:
    sensors = (*_cpu_sensors(figures), *_other_sensors(figures.latest, figures.so_far))
    places = {sensor[:2]: -place for place, sensor in enumerate(sensors)}
    columns = [
        name_column("SENSOR", 18),
        text_column("KIND", 11, lambda row: row.item.kind, 1),
        # Their units differ, so these keep the order of the list.
        Column("NOW", 9, lambda row: places[row.item[:2]], lambda row: row.item.now),
        Column("SO FAR", 15, lambda row: places[row.item[:2]], lambda row: row.item.so_far),
        text_column("COVERS", 20, lambda row: row.item.covers, 2),
    ]
    rows = [Row(sensor[:2], sensor.name, (), sensor, words=sensor.kind) for sensor in sensors]
    return Table(columns, rows, "No sensor is read. `jtrace doctor` says why.")
