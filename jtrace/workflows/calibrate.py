"""Measuring idle and a short load sweep, twice: one round to fit, and one to check the fit."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from jtrace.energy_setup import hardware_of
from jtrace.errors import JtraceError
from jtrace.kernel import topology
from jtrace.model.calibration import Calibration, fit_core_weights, fit_smt_weight
from jtrace.model.settings import Settings, Setup, SplitOptions
from jtrace.model.step import Step
from jtrace.model.weights import scaled_count, split_event
from jtrace.target.protocol import Target
from jtrace.tracer import Interrupt, Tracer
from jtrace.workflows.load import spinning

_ROUNDS = 2
_INTERVAL_S = 0.1
_SETTLE_SHARE = 0.25
_MAX_IDLE_CPUS = 0.3
_MAX_IDLE_SHARE = 0.02
_IDLE, _ALL_CORES = "idle", "every core"
_SMT_ALONE, _SMT_PAIRS = "one thread of SMT cores", "both threads of SMT cores"
_KIND = "cores of kind "

Progress = Callable[[str, float], None]


class _Load(NamedTuple):
    busy_cpus: float
    work_per_s: float
    """In the unit that energy is split by."""
    watts: Mapping[str, float]

    @property
    def total_w(self) -> float:
        return sum(self.watts.values())


def plan_stages(sysfs: str, allowed: set[int]) -> dict[str, list[int]]:
    """The CPUs to keep busy in each."""
    cpus = [topology.describe_cpu(sysfs, number) for number in sorted(allowed)]
    siblings = topology.smt_siblings(sysfs, allowed)
    cores = [cpu for cpu in cpus if siblings.get(cpu.number, cpu.number) >= cpu.number]
    numbers = [cpu.number for cpu in cores]
    stages = {_IDLE: [], "one core": numbers[:1], "half of the cores": numbers[: len(numbers) // 2]}
    stages = {name: busy for name, busy in stages.items() if len(busy) < len(numbers)}
    if len(stages.get("half of the cores", ())) < 2:
        stages.pop("half of the cores", None)
    if paired := [number for number in numbers if number in siblings]:
        some = paired[: max(1, len(paired) // 2)]
        stages |= {_SMT_ALONE: some, _SMT_PAIRS: [*some, *(siblings[number] for number in some)]}
    kinds = Counter(cpu.core_type for cpu in cores)
    for kind in kinds if len(kinds) > 1 else ():
        of_kind = [cpu.number for cpu in cores if cpu.core_type == kind]
        stages[_KIND + kind] = of_kind[: min(kinds.values())]
    return stages | {_ALL_CORES: numbers} | ({"every thread": sorted(allowed)} if siblings else {})


def _steps_for(steps: Iterator[Step], duration_s: float) -> list[Step]:
    taken: list[Step] = []
    while sum(step.window.duration_ns for step in taken) < duration_s * 1e9:
        if (step := next(steps, None)) is None:
            raise KeyboardInterrupt
        taken.append(step)
    return taken


def _load_of(setup: Setup, steps: Sequence[Step]) -> _Load:
    windows = [step.window for step in steps]
    duration_s = sum(window.duration_ns for window in windows) / 1e9
    counted = [domain for domain in setup.domains if domain.counted]
    watts = {}
    for domain in counted:
        drawn_uj = [r.energy_uj for w in windows for r in w.readings if r.domain == domain.name]
        if None in drawn_uj or not any(drawn_uj):
            raise JtraceError(
                f"the counter of {domain.name} stood still, jumped or could not be read",
                "see `jtrace doctor`, and calibrate again",
            )
        watts[domain.name] = sum(filter(None, drawn_uj)) / 1e6 / duration_s
    usages = [account.usage for window in windows for account in window.accounts]
    event = split_event(setup, next(domain for domain in counted if not domain.is_dram))
    busy_ns = sum(usage.cpu_ns for usage in usages)
    work = sum(scaled_count(setup, event, usage) or 0 for usage in usages) or busy_ns
    return _Load(busy_ns / 1e9 / duration_s, work / duration_s, watts)


def _require_quiet(idle: _Load, cpus: int) -> None:
    if idle.busy_cpus > max(_MAX_IDLE_CPUS, _MAX_IDLE_SHARE * cpus):
        raise JtraceError(
            f"other work kept {idle.busy_cpus:.1f} CPUs busy, so idle power cannot be measured",
            "calibrate at a quiet time; `jtrace top` shows what is running",
        )


def _idle_w(rounds: Sequence[Mapping[str, _Load]], domain: str) -> float:
    """Less the little work that there was even then."""
    figures = []
    for loads in rounds:
        idle, full = loads[_IDLE], loads[_ALL_CORES]
        slope_w = max(0, full.watts[domain] - idle.watts[domain]) / (
            full.busy_cpus - idle.busy_cpus
        )
        figures.append(max(0, idle.watts[domain] - slope_w * idle.busy_cpus))
    return round(sum(figures) / len(figures), 3)


def _fit(setup: Setup, rounds: Sequence[Mapping[str, _Load]]) -> Calibration:
    hardware = hardware_of(setup)
    idle_w = {domain: _idle_w(rounds, domain) for domain in hardware.domains}

    def cost(load: _Load) -> float:
        return (load.total_w - sum(idle_w.values())) / load.work_per_s

    def mean_point(stage: str) -> tuple[float, float]:
        busy_cpus = sum(loads[stage].busy_cpus for loads in rounds) / len(rounds)
        return round(busy_cpus, 3), round(sum(r[stage].total_w for r in rounds) / len(rounds), 3)

    smt_weight = None
    if _SMT_PAIRS in rounds[0]:
        smt_weight = fit_smt_weight([(cost(r[_SMT_ALONE]), cost(r[_SMT_PAIRS])) for r in rounds])
    costs = [
        {name.removeprefix(_KIND): cost(load) for name, load in r.items() if name.startswith(_KIND)}
        for r in rounds
    ]
    return Calibration(
        setup.host.name,
        time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        hardware,
        idle_w,
        tuple(sorted(map(mean_point, rounds[0]))),
        smt_weight,
        fit_core_weights(costs, setup.split.core_weights),
    )


def calibrate(sysfs: str, stage_s: float, interrupt: Interrupt, progress: Progress) -> Calibration:
    settings = Settings(
        interval_s=_INTERVAL_S, sysfs=sysfs, split=SplitOptions(calibration=""), gpus=()
    )
    stages = plan_stages(sysfs, os.sched_getaffinity(0))
    rounds: list[dict[str, _Load]] = []
    with closing(Tracer(settings, Target())) as tracer:
        tracer.warm_up()
        steps = tracer.steps(interrupt)
        for number in range(_ROUNDS):
            rounds.append({})
            for name, cpus in stages.items():
                progress(name, (number + len(rounds[-1]) / len(stages)) / _ROUNDS)
                with spinning(cpus, 2 * stage_s + 5):
                    _steps_for(steps, _SETTLE_SHARE * stage_s)
                    rounds[-1][name] = _load_of(tracer.setup, _steps_for(steps, stage_s))
                _require_quiet(rounds[-1][_IDLE], tracer.setup.host.cpus)
            if rounds[-1][_ALL_CORES].busy_cpus <= rounds[-1][_IDLE].busy_cpus:
                raise JtraceError("the load got no CPU time", "lift this cgroup's CPU limit")
        return _fit(tracer.setup, rounds)
