"""What this machine can measure, and for each lack the cause and the remedy."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from jtrace.collect.bpf.cgroup_paths import CgroupPaths
from jtrace.collect.bpf.counters import choose_events
from jtrace.errors import JtraceError
from jtrace.kernel import libbpf, topology
from jtrace.kernel.bpf_features import BTF_PATH, probe_features, require_btf
from jtrace.kernel.event_names import PMU_FOLDER
from jtrace.model.estimate import choose_power_model
from jtrace.model.meters import WallMeter
from jtrace.model.settings import Scope, Settings
from jtrace.sensors.powercap import Powercap
from jtrace.target.running import RunningProcess
from jtrace.tracer import Tracer
from jtrace.workflows.meter_checks import check_meters

_CAP_SYS_ADMIN = 21


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
    remedy: str | None = None


def _libbpf() -> str:
    return f"version {libbpf.version().lstrip('v')}"


def _btf() -> str:
    require_btf()
    return BTF_PATH


def _tracing() -> str:
    with (
        closing(RunningProcess(os.getpid())) as target,
        closing(Tracer(Settings(events=(), energy="off"), target)) as tracer,
    ):
        tracer.warm_up()
    return "CPU time, faults, switches and memory: the kernel programs load and run"


def _phases() -> str:
    if not os.path.isdir(f"{PMU_FOLDER}/uprobe"):
        raise JtraceError(
            "this kernel has no uprobes", "boot one built with CONFIG_UPROBE_EVENTS=y"
        )
    status = topology.read_text("/proc/self/status") or ""
    if not int(status.partition("CapEff:")[2].split()[0], 16) >> _CAP_SYS_ADMIN & 1:
        raise JtraceError("probes on markers need CAP_SYS_ADMIN", "run jtrace under sudo")
    if probe_features().sleepable_uprobes:
        return "jtrace:phase markers"
    return "jtrace:phase markers; before Linux 6.0, a name can be lost if its process exits at once"


def _counters() -> str:
    choice = choose_events(None, topology.online_cpus() or [0])
    if choice.counted:
        lacking = f" (not {', '.join(choice.unavailable)})" if choice.unavailable else ""
        return ", ".join(event.name for event in choice.counted) + lacking
    why = choice.unavailable["cycles"]
    raise JtraceError(
        f"no cycles or instructions: {why}",
        "run jtrace under sudo"
        if "root" in why
        else "use bare metal, or give the VM a PMU (QEMU: -cpu host); software events still work "
        "with -e",
    )


def _storage_io() -> str:
    if not os.path.exists("/proc/self/io"):
        raise JtraceError(
            "this kernel does not count I/O by task",
            "boot one built with CONFIG_TASK_IO_ACCOUNTING=y",
        )
    return "bytes read and written"


def _cgroups() -> str:
    paths = CgroupPaths(Scope("all"))
    found = [
        f"{label} at {h.mount_point}" for label, h in (("v2", paths.v2), ("v1", paths.v1)) if h
    ]
    if not found:
        raise JtraceError(
            "no cgroup hierarchy is mounted, so cgroups have no names",
            "run: mount -t cgroup2 none /sys/fs/cgroup",
        )
    return ", then ".join(found)


def _energy(sysfs: str) -> str:
    try:
        domains = Powercap(sysfs).domains
    except JtraceError as error:
        model = choose_power_model(topology.cpu_identity()).name
        raise JtraceError(
            f"{error.cause}, so joules are estimated by {model}", error.remedy
        ) from error
    names = (domain.name + ("" if domain.counted else " (not counted)") for domain in domains)
    return f"RAPL: {', '.join(names)}"


def examine(sysfs: str, wall_meter: WallMeter | None = None) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "libbpf": _libbpf,
        "BTF": _btf,
        "tracing": _tracing,
        "phases": _phases,
        "counters": _counters,
        "storage I/O": _storage_io,
        "cgroups": _cgroups,
        "energy": lambda: _energy(sysfs),
    }
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except JtraceError as error:
            yield Finding(name, False, error.cause, error.remedy)
    yield from map(Finding._make, check_meters(sysfs, wall_meter))
