"""Choosing the collector."""

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from jtrace.errors import JtraceError, NoBpfError
from jtrace.kernel import libbpf
from jtrace.kernel.bpf_features import require_bpf
from jtrace.model.settings import Settings
from jtrace.model.window import UNKNOWN

if TYPE_CHECKING:
    from jtrace.collect.bpf.plan import LedgerPlan
    from jtrace.collect.protocol import Collector
    from jtrace.target.protocol import Target

_Started = TypeVar("_Started")

_FALLBACK = "Using --backend perf, as "
_MISSING = "It has no stacks, probes or markers of running programs."


def _require_libbpf() -> None:
    try:
        libbpf.version()
    except JtraceError as error:
        raise NoBpfError(error.cause, error.remedy) from error


def with_fallback(settings: Settings, start: Callable[[Settings], _Started]) -> _Started:
    """Calls `start` with settings that name a back end, and returns what it does.

    For "auto" that is BPF. If `start` then raises `NoBpfError`, it must have undone its work, and
    is called again for perf, with a note that says why.
    """
    if settings.backend != "auto":
        return start(settings)
    try:
        require_bpf()
        _require_libbpf()
        return start(settings._replace(backend="bpf"))
    except NoBpfError as why:
        if option := settings.option_that_needs_bpf:
            raise JtraceError(f"{option} needs BPF, and {why.cause}", why.remedy) from why
        note = f"{_FALLBACK}{why.cause}. {_MISSING} For BPF, {why.remedy}"
    return start(settings._replace(backend="perf", notes=(note, *settings.notes)))


def _tried(settings: Settings) -> Settings:
    """The same settings, once the kernel has loaded and run their ledger."""
    if settings.backend == "bpf":
        from jtrace.target.running import RunningProcess

        bare = Settings(backend="bpf", events=settings.events, sysfs=settings.sysfs)
        with closing(RunningProcess(os.getpid())) as target:
            open_collector(bare, target, UNKNOWN, None).close()
    return settings


def with_backend(settings: Settings) -> Settings:
    """Settles "auto" once, for several traces that must share a back end.

    That takes a load of the ledger, so a single trace uses `with_fallback`.
    """
    return with_fallback(settings, _tried) if settings.backend == "auto" else settings


def open_collector(
    settings: Settings, target: "Target", initial_phase: str, plan: "LedgerPlan | None"
) -> "Collector":
    """For settings that name a back end. Only the one that is chosen is imported."""
    if settings.backend == "none":
        from jtrace.collect.sensors_only import SensorsOnly

        return SensorsOnly()
    if settings.backend == "perf":
        from jtrace.collect.perf.collector import PerfCollector

        return PerfCollector(settings, target, initial_phase)
    from jtrace.collect.bpf.ledger import refused
    from jtrace.collect.bpf.plan import LedgerPlan

    plan = plan or LedgerPlan(settings, target.scope)
    from jtrace.collect.bpf.collector import BpfCollector  # while the ledger loads

    try:
        return BpfCollector(settings, target, plan)
    except OSError as error:
        raise refused("run", error) from error


def fallback_note(notes: Iterable[str]) -> str | None:
    """The one that says why `auto` did not take BPF."""
    return next((note for note in notes if note.startswith(_FALLBACK)), None)
