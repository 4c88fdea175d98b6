"""Choosing the collector."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from jtrace.errors import JtraceError
from jtrace.kernel import libbpf
from jtrace.kernel.bpf_features import require_bpf
from jtrace.model.settings import Settings

if TYPE_CHECKING:
    from jtrace.collect.bpf.plan import LedgerPlan
    from jtrace.collect.protocol import Collector
    from jtrace.target.protocol import Target

_FALLBACK = "Using --backend perf, as "
_MISSING = "It has no stacks, probes or markers of running programs."


def _why_no_bpf() -> JtraceError | None:
    try:
        require_bpf()
        libbpf.version()
    except JtraceError as error:
        return error
    return None


def with_backend(settings: Settings) -> Settings:
    """Leaves no "auto". Where the request cannot be met without BPF, it says why there is none."""
    if settings.backend != "auto":
        return settings
    if not (why := _why_no_bpf()):
        return settings._replace(backend="bpf")
    if option := settings.option_that_needs_bpf:
        raise JtraceError(f"{option} needs BPF, and {why.cause}", why.remedy)
    note = f"{_FALLBACK}{why.cause}. {_MISSING} For BPF, {why.remedy}"
    return settings._replace(backend="perf", notes=(note, *settings.notes))


def open_collector(
    settings: Settings, target: "Target", initial_phase: str, plan: "LedgerPlan | None"
) -> "Collector":
    """For settings from `with_backend`. Only the one that is chosen is imported."""
    if settings.backend == "none":
        from jtrace.collect.sensors_only import SensorsOnly

        return SensorsOnly()
    if settings.backend == "perf":
        from jtrace.collect.perf.collector import PerfCollector

        return PerfCollector(settings, target, initial_phase)
    from jtrace.collect.bpf.plan import LedgerPlan

    plan = plan or LedgerPlan(settings, target.scope)
    from jtrace.collect.bpf.collector import BpfCollector  # while the ledger loads

    return BpfCollector(settings, target, plan)


def fallback_note(notes: Iterable[str]) -> str | None:
    """The one that says why `auto` did not take BPF."""
    return next((note for note in notes if note.startswith(_FALLBACK)), None)
