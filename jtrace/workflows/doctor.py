"""What this machine can measure, and for each lack the cause and the remedy."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

from jtrace.collect.bpf.counters import choose_events
from jtrace.collect.bpf.plan import hierarchies_for
from jtrace.collect.probes.system_bcc import find_bcc
from jtrace.energy_setup import stored_profile_path
from jtrace.errors import JtraceError
from jtrace.kernel import libbpf, perf_events, topology
from jtrace.kernel.bpf_features import BTF_PATH, probe_features, require_btf
from jtrace.kernel.event_names import PMU_FOLDER
from jtrace.kernel.own_process import CAP_SYS_ADMIN, has_capability
from jtrace.model.estimate import choose_power_model
from jtrace.model.meters import WallMeter
from jtrace.model.settings import Domain, Scope, Settings, StackOptions
from jtrace.sensors.cpu_energy import open_cpu_sensor
from jtrace.store.calibration import load
from jtrace.target.running import RunningProcess
from jtrace.tracer import Tracer
from jtrace.workflows.gpu_survey import survey_gpus
from jtrace.workflows.meter_checks import check_meters

_SCOPES = {
    "package": "cores, caches and graphics",
    "core": "the cores",
    "uncore": "built-in graphics",
    "dram": "memory",
    "psys": "the platform",
}


LEAST_PRIVILEGE = {
    "CPU time, faults and memory; markers under run; GPUs": "none",
    "counters for your own processes, outside the kernel": (
        "kernel.perf_event_paranoid at most 2; in a container, CAP_PERFMON"
    ),
    "their part in the kernel": "kernel.perf_event_paranoid at most 1, or CAP_PERFMON",
    "names of brief processes, without BPF": "CAP_NET_ADMIN",
    "measured CPU energy": "read access to powercap's energy_uj, or CAP_PERFMON",
    "BPF: every process exactly, counters by process and zone, --stacks": "CAP_BPF and CAP_PERFMON",
    "markers of running programs, --zone-usdt, --zone-func": (
        "those two; CAP_SYS_ADMIN on some kernels; CAP_SYS_PTRACE for other users' programs"
    ),
    "--probe, network bytes": "root",
    "counters, --stacks and perf's energy, where kernel.perf_event_paranoid is above 2": (
        "CAP_SYS_ADMIN in place of CAP_PERFMON; that is the default on Debian and Ubuntu"
    ),
}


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
        closing(
            Tracer(Settings(events=(), energy="off", gpus=(), backend="bpf"), target)
        ) as tracer,
    ):
        tracer.warm_up()
    return "CPU time, faults, switches and memory: the kernel programs load and run"


def _rootless() -> str:
    """Counters are all that it may be refused."""
    from jtrace.collect.perf.counters import TreeCounters

    names = ("cycles", "alignment-faults")
    with closing(TreeCounters(names, [os.getpid()], from_exec=True, has_switches=True)) as counters:
        extent = "CPU time, faults, memory, and markers under `run`"
        if any(name.startswith("cycles") for name in counters.names):
            extent += f"; counters such as {counters.names[0]}"
        elif not counters.names:
            extent += "; no counters, as perf_event_open is forbidden"
    return f"--backend perf: {extent}"


def _phases() -> str:
    if not os.path.isdir(f"{PMU_FOLDER}/uprobe"):
        raise JtraceError(
            "this kernel has no uprobes", "boot one built with CONFIG_UPROBE_EVENTS=y"
        )
    if not has_capability(CAP_SYS_ADMIN):
        raise JtraceError(
            "markers work under `run`; those of running programs may need CAP_SYS_ADMIN",
            "run jtrace under sudo",
        )
    if probe_features().sleepable_uprobes:
        return "jtrace:phase markers"
    return "jtrace:phase markers; before Linux 6.0, a name can be lost if its process exits at once"


def _require_perf_events() -> None:
    try:
        os.close(perf_events.open_on_cpu(perf_events.DUMMY, min(os.sched_getaffinity(0))))
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM):
            raise JtraceError(
                f"perf events on whole CPUs need {perf_events.needed_capability()} here",
                "run jtrace under sudo, or with that capability",
            ) from error


def _counters() -> str:
    _require_perf_events()
    choice = choose_events(None, topology.online_cpus() or [0])
    if choice.counted:
        lacking = f" (not {', '.join(choice.unavailable)})" if choice.unavailable else ""
        return ", ".join(event.name for event in choice.counted) + lacking
    raise JtraceError(
        f"no cycles or instructions: {choice.unavailable['cycles']}",
        "use bare metal, or give the VM a PMU (QEMU: -cpu host); software events still work "
        "with -e",
    )


def _stacks() -> str:
    _require_perf_events()
    settings = Settings(events=(), energy="off", gpus=(), stacks=StackOptions())
    with (
        closing(RunningProcess(os.getpid())) as target,
        closing(Tracer(settings, target)) as tracer,
    ):
        assert tracer.setup.sampling
        return f"--stacks samples on {tracer.setup.sampling.events[0]}"


def _storage_io() -> str:
    if not os.path.exists("/proc/self/io"):
        raise JtraceError(
            "this kernel does not count I/O by task",
            "boot one built with CONFIG_TASK_IO_ACCOUNTING=y",
        )
    return "bytes read and written"


def _cgroups() -> str:
    labelled = zip(("v2", "v1"), hierarchies_for(Scope("all")), strict=True)
    found = [f"{label} at {h.mount_point}" for label, h in labelled if h]
    if not found:
        raise JtraceError(
            "no cgroup hierarchy is mounted, so cgroups have no names",
            "run: mount -t cgroup2 none /sys/fs/cgroup",
        )
    return ", then ".join(found)


def _energy(sysfs: str) -> str:
    try:
        sensor = open_cpu_sensor(sysfs)
    except JtraceError as error:
        model = choose_power_model(topology.cpu_identity()).name
        raise JtraceError(
            f"{error.cause}, so joules are estimated by {model}, or by a host's profile",
            error.remedy,
        ) from error
    with closing(sensor):
        names = (
            f"{domain.name} ({_scope(domain)}; {'counted' if domain.counted else 'not counted'})"
            for domain in sensor.domains
        )
        return f"{sensor.name}, steps of about {sensor.tick_s * 1000:g} ms: {', '.join(names)}"


def _scope(domain: Domain) -> str:
    part = domain.name.rpartition("/")[2].partition("-")[0]
    if part == "core" and topology.cpu_identity().get("vendor_id") == "AuthenticAMD":
        return "one core only"
    return _SCOPES.get(part, "unknown scope")


def _calibration() -> str:
    if not os.path.lexists(path := stored_profile_path()):
        raise JtraceError(
            "no profile is stored, so idle power is learnt during each trace",
            "where there is a sensor, run: sudo jtrace calibrate",
        )
    profile = load(path)
    idle_w, hardware = sum(profile.idle_w.values()), profile.hardware
    return f"{path}: idle {idle_w:.1f} W, on {hardware.cpus} CPUs of {hardware.cpu_model}"


def examine(sysfs: str, wall_meter: WallMeter | None = None) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "libbpf": _libbpf,
        "BTF": _btf,
        "tracing": _tracing,
        "without root": _rootless,
        "phases": _phases,
        "counters": _counters,
        "stacks": _stacks,
        "own probes": lambda: f"BCC in {find_bcc()}",
        "storage I/O": _storage_io,
        "cgroups": _cgroups,
        "energy": lambda: _energy(sysfs),
        "calibration": _calibration,
    }
    for name, check in checks.items():
        try:
            yield Finding(name, True, check())
        except JtraceError as error:
            yield Finding(name, False, error.cause, error.remedy)
    for name, outcome in survey_gpus(sysfs):
        if isinstance(outcome, JtraceError):
            yield Finding(name, False, outcome.cause, outcome.remedy)
        else:
            yield Finding(name, True, outcome)
    yield from map(Finding._make, check_meters(sysfs, wall_meter))
