"""The energy models against public measurements, in the folder that JTRACE_FIELD_DATA names."""

import csv
import lzma
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jtrace.model.estimate import RANGE_FACTOR, choose_power_model

SWEEPS = {
    "epyc-8024p": ({"vendor_id": "AuthenticAMD", "cpu family": "25", "model": "160"}, 16),
    "xeon-e5-2620v3": ({"vendor_id": "GenuineIntel", "cpu family": "6", "model": "63"}, 24),
}
# Neighbouring rows are much alike, so whole blocks are held out.
_BLOCK_ROWS = 100

Row = Mapping[str, str]


def _mean_error(pairs: Iterable[tuple[float, float]]) -> float:
    return statistics.fmean(abs(predicted / measured - 1) for predicted, measured in pairs)


def held_out_error(rows: Sequence[Row], domain: str, event: str | None) -> float:
    """Of idle plus a cost for each event, fitted on every other block. With no event, the mean."""
    fitted, held_out = (
        [
            (float(row[event]) if event else 0, float(row[domain]))
            for index, row in enumerate(rows)
            if index // _BLOCK_ROWS % 2 == half and float(row[domain])
        ]
        for half in (0, 1)
    )
    counts, watts = zip(*fitted, strict=True)
    slope, idle_w = (
        statistics.linear_regression(counts, watts) if event else (0, statistics.fmean(watts))
    )
    return _mean_error((idle_w + slope * count, measured_w) for count, measured_w in held_out)


def kepler_rows(folder: Path) -> list[dict[str, str]]:
    with lzma.open(folder / "kepler-node-power.csv.xz", "rt") as file:
        return list(csv.DictReader(file))


def _estimated_and_measured_w(folder: Path, sweep: str) -> list[tuple[float, float]]:
    cpuinfo, cpus = SWEEPS[sweep]
    model = choose_power_model(cpuinfo)
    return [
        (
            cpus * (model.idle_w + (model.full_w - model.idle_w) * float(row["cpu_load"]) / 100),
            float(row["rapl_energy"]) * 3.6e6 / float(row["duration"]),
        )
        for row in csv.DictReader((folder / f"load-sweep-{sweep}.csv").read_text().splitlines())
    ]


def main(_folder: Path) -> None:
    if not (name := os.environ.get("JTRACE_FIELD_DATA")):
        print("\nJTRACE_FIELD_DATA is not set, so the energy models are not checked.")
        return
    rows = kepler_rows(Path(name))
    events = {"cycles": "cpu_cycles", "cache misses": "cache_miss", "a constant": None}
    print(f"\nMean error on held-out rows of Kepler's node data\n{'':<10}", end="")
    print("".join(f"{label:>14}" for label in events))
    for domain in ("package", "dram"):
        errors = (held_out_error(rows, f"{domain}_power", event) for event in events.values())
        print(f"{domain:<10}" + "".join(f"{error:>14.1%}" for error in errors))

    print(f"\nThe estimate on CodeCarbon's load sweeps; its range is a factor of {RANGE_FACTOR}")
    for sweep in SWEEPS:
        pairs = _estimated_and_measured_w(Path(name), sweep)
        ratios = [estimated_w / measured_w for estimated_w, measured_w in pairs]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f} of the measured power"
        print(f"{sweep:<16}mean error {_mean_error(pairs):.0%}, {spread}")
