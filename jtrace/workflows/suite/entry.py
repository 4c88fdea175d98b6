"""All that is known of one executable of one build. docs/suite.md describes each key."""

import statistics
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from jtrace.export.json_report import iso_time
from jtrace.model.report import Report
from jtrace.store.suite.stats import FORMAT
from jtrace.workflows.suite.counters import counts_of
from jtrace.workflows.suite.outcome import Outcome

MEASURING_STEPS = ("time", "energy", "counters")

_FIGURES = ("real_s", "user_s", "kernel_s", "cpu_s", "peak_rss_bytes", "energy_j")
_ENERGY_TERMS = ("energy_basis", "energy_model", "shares_idle")
_LEFTOVER_WORDS = "descendants outlived it"
_LEFTOVER_NOTE = "It left processes running. They were counted until it exited, and then ended."

_Figures = dict[str, Any]


def _figures(step: str, outcome: Outcome) -> _Figures:
    report, total = outcome.report, outcome.report.total
    if step == "energy":
        energy = report.energy
        return {
            "energy_j": total.energy_j,
            "energy_basis": energy and energy.basis,
            "energy_model": energy and energy.model,
            "shares_idle": energy and energy.shared_idle_j is not None,
            "idle_w": energy and energy.idle_w,
        }
    if step == "counters":
        return {"counters": counts_of(total), "counter_coverage": dict(total.counter_coverage)}
    kernel_s = round(total.cpu_s * outcome.kernel_share, 9)
    return {
        "real_s": outcome.real_s,
        "user_s": round(total.cpu_s - kernel_s, 9),
        "kernel_s": kernel_s,
        "cpu_s": total.cpu_s,
        "peak_rss_bytes": total.peak_rss_bytes,
    }


def _known(rows: Sequence[Mapping[str, Any]], key: str) -> list[float]:
    """Empty unless every row has it."""
    values = [row.get(key) for row in rows]
    return [] if None in values else [value for value in values if value is not None]


def _means(rows: Sequence[Mapping[str, Any]], keys: Iterable[str]) -> _Figures:
    return {key: statistics.mean(v) if (v := _known(rows, key)) else None for key in keys}


def _deviations(rows: Sequence[Mapping[str, Any]]) -> _Figures:
    return {
        key: statistics.stdev(v) if len(v := _known(rows, key)) > 1 else None for key in _FIGURES
    }


class Entry:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = list(command)
        self._passed: dict[str, bool | None] = {}
        self._failures: dict[str, _Figures] = {}
        self._figures: dict[str, list[_Figures]] = {}
        self._notes: dict[str, None] = {}
        self._latest: Report | None = None
        self.files: dict[str, str] = {}

    def begin(self, steps: Iterable[str]) -> None:
        """Forgets what these steps gave before."""
        for step in steps:
            self._passed[step] = None
            for earlier in (self._failures, self._figures, self.files):
                earlier.pop(step, None)

    def see(self, report: Report) -> None:
        self._latest = report
        self.note(_LEFTOVER_NOTE if _LEFTOVER_WORDS in note else note for note in report.notes)
        if losses := ", ".join(kind for kind, count in report.lost.items() if count):
            self.note([f"A run lost some of its records: {losses}."])

    def note(self, notes: Iterable[str]) -> None:
        self._notes |= dict.fromkeys(notes)

    def add_run(self, steps: Iterable[str], outcome: Outcome) -> None:
        for step in steps:
            started = {"started_at": iso_time(outcome.report.started_at_s)}
            self._figures.setdefault(step, []).append(_figures(step, outcome) | started)

    def succeed(self, steps: Iterable[str]) -> None:
        self._passed |= dict.fromkeys(steps, True)

    def fail(
        self, steps: Iterable[str], why: str, exit_code: int | None = None, output: str = ""
    ) -> None:
        for step in steps:
            self._passed[step] = False
            self._failures[step] = {"error": why, "exit_code": exit_code, "output": output}

    def has_failed(self, steps: Collection[str]) -> bool:
        return any(step in steps for step in self._failures)

    def has_passed(self, steps: Iterable[str]) -> bool:
        return all(self._passed.get(step) for step in steps)

    @property
    def has_news(self) -> bool:
        """Whether it is worth more than what an earlier suite found."""
        has_run = self._latest is not None and self.has_passed(self._passed)
        return bool(has_run or self._figures or self._failures.keys() - {"script", "archive"})

    def _runs(self) -> list[_Figures]:
        """Steps that were called apart each bring their own part of a run."""
        runs: list[_Figures] = []
        for parts in zip_longest(*self._figures.values(), fillvalue={}):
            runs.append({**dict.fromkeys(_FIGURES), "counters": {}})
            for part in parts:
                runs[-1] |= part
        return runs

    def to_dict(self) -> dict[str, Any]:
        runs, report = self._runs(), self._latest
        bases = {tuple(map(run.get, _ENERGY_TERMS)) for run in runs}
        # Measured and estimated joules have no mean.
        summed = runs if len(bases) == 1 else [run | {"energy_j": None} for run in runs]
        counts = [run["counters"] for run in runs]
        is_ok = self.has_passed(self._passed)
        verdict = {"error": None if is_ok else "the suite was stopped", "exit_code": report and 0}
        return {
            "format": FORMAT,
            "ok": is_ok,
            **next(iter(self._failures.values()), verdict),
            **_means(summed, (*_FIGURES, "idle_w")),
            **{key: runs[0].get(key) if len(bases) == 1 else None for key in _ENERGY_TERMS},
            "counters": _means(counts, counts[0] if counts else ()),
            "stdev": _deviations(summed),
            "runs": runs,
            "steps": dict(self._passed),
            "files": dict(self.files),
            "command": list(self._command),
            "host": report and report.host._asdict(),
            "notes": list(self._notes),
        }
