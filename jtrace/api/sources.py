"""Which sources a profiler uses, and the settings that they need."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from jtrace.api.messages import Failed
from jtrace.errors import JtraceError, UsageError
from jtrace.model.report import Report
from jtrace.model.settings import GaugeGroup, Scope, Settings, Setup
from jtrace.sensors.cgroup_usage import CgroupUsage, folders_of
from jtrace.sensors.cpu_energy import open_cpu_sensor
from jtrace.sensors.gpu.discovery import BRIEF_WAIT_S, LONG_WAIT_S, Discovery, why_none
from jtrace.workflows.config import SOURCES, Config, nearest, settings_of, shown

_POLL_INTERVALS_S: Mapping[GaugeGroup, float] = {"procfs": 0.02, "cgroups": 0.05}
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def _why_no_sensor(settings: Settings) -> JtraceError | None:
    try:
        open_cpu_sensor(settings.sysfs).close()
    except JtraceError as error:
        return Failed.of(error).error()
    return None


def _why_no_rapl(settings: Settings) -> JtraceError | None:
    if settings.energy == "off":
        return JtraceError('energy is "off"', 'make it "auto" or "measured"')
    return _why_no_sensor(settings) if settings.energy == "measured" else None


def _why_no_procfs(settings: Settings) -> JtraceError | None:
    if os.path.exists("/proc/self/statm"):
        return None
    return JtraceError("/proc is not mounted", "run: mount -t proc proc /proc")


def _why_no_cgroups(settings: Settings) -> JtraceError | None:
    if CgroupUsage(folders_of(Scope("tree", os.getpid()))).read():
        return None
    return JtraceError(
        "no cgroup file system shows this process's cgroup",
        "run: mount -t cgroup2 cgroup2 /sys/fs/cgroup",
    )


def _why_no_gpu(source: str, settings: Settings) -> JtraceError | None:
    if settings.gpus == ():
        return JtraceError('gpus is "none"', 'make it "all", or name some')
    found = Discovery(settings.sysfs, [source]).result(
        LONG_WAIT_S if settings.gpus else BRIEF_WAIT_S
    )
    return None if found.devices else why_none(found, settings.sysfs, [source])


_WHY_ABSENT: Mapping[str, Callable[[Settings], JtraceError | None]] = {
    "rapl": _why_no_rapl,
    "perf": lambda _: None,
    "procfs": _why_no_procfs,
    "cgroups": _why_no_cgroups,
    "nvml": partial(_why_no_gpu, "nvml"),
    "amdsmi": partial(_why_no_gpu, "amdsmi"),
}


def _known(sources: Iterable[str]) -> list[str]:
    if not isinstance(sources, Iterable):
        raise UsageError(f"sources cannot be {shown(sources)}", 'give a list, such as ["rapl"]')
    names = [sources] if isinstance(sources, str) else list(sources)
    for name in names:
        if name not in SOURCES:
            meant = nearest(str(name), SOURCES)
            remedy = f"did you mean {meant!r}?" if meant else f"choose from {', '.join(SOURCES)}"
            raise UsageError(f"unknown source {shown(name)}", remedy)
    return list(dict.fromkeys(names))


def _warn_the_caller(message: str) -> None:
    import inspect

    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class Sources:
    def __init__(self, wanted: Iterable[str] | None, config: Config) -> None:
        settings = settings_of(config)
        self.names: list[str] = []
        for name in SOURCES if wanted is None else _known(wanted):
            key = f"sources.{name}.ignore_on_failure"
            is_required = wanted is not None or (name == "rapl" and settings.energy == "measured")
            if not (why := _WHY_ABSENT[name](settings)):
                self.names.append(name)
            elif not config.get(key, not is_required):
                raise JtraceError(
                    f"the source {name!r} is absent: {why.cause}",
                    f'{why.remedy}, or define {{"{key}": True}} to go on without it',
                )
        self.settings = settings._replace(
            energy=settings.energy if "rapl" in self.names else "off",
            # Cycles also serve to share energy out.
            events=settings.events if {"perf", "rapl"} & set(self.names) else (),
            gauges={
                group: config.get(f"sources.{group}.poll_interval", default_s)
                for group, default_s in _POLL_INTERVALS_S.items()
                if group in self.names
            },
            gpu_sources={
                source: config.get(f"sources.{source}.poll_interval")
                for source in settings.gpu_sources
                if source in self.names
            },
        )
        self._warned_of: set[str] = set()

    def _warn_once(self, subject: str, message: str) -> None:
        if subject not in self._warned_of:
            self._warned_of.add(subject)
            _warn_the_caller(message)

    def warn_of_setup(self, setup: Setup) -> None:
        if setup.energy == "auto" and not setup.domains:
            why = _why_no_sensor(self.settings) or "no RAPL sensor could be read"
            self._warn_once("rapl", f"energy is estimated from CPU time, not measured: {why}")
        if events := ", ".join(setup.unavailable_events):
            self._warn_once("perf", f"not counted here: {events}; the report's notes say why")

    def warn_of_report(self, report: Report) -> None:
        if report.is_estimated:
            self._warn_once(
                "rapl", "energy is estimated from CPU time: RAPL's counters never moved"
            )
