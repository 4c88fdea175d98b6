"""What this machine has, found without jtrace's own code."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = 65534
# A command's prefix. A tracer in there can probe no program but those that start beside it.
OWN_PIDS = ("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")


def require_kernel():
    lack = "root" if os.geteuid() else None if os.path.exists("/sys/kernel/btf/vmlinux") else "BTF"
    if lack:
        pytest.skip(f"needs {lack}")


def has_host_pids():
    return os.stat("/proc/self/ns/pid").st_ino == 0xEFFFFFFC


def require_host_pids(reason):
    if not has_host_pids():
        pytest.skip(f"{reason} only outside a PID namespace")


def root_with_only(*capabilities):
    """A command's prefix. It may still read files, as the checkout can be in a closed home."""
    kept = ",".join(f"+{name}" for name in ("dac_read_search", *capabilities))
    return "setpriv", f"--bounding-set=-all,{kept}", "--inh-caps=-all"


def cgroup_mount(kind, option=None):
    for line in Path("/proc/mounts").read_text().splitlines():
        _, folder, mounted_kind, options, *_ = line.split()
        if mounted_kind == kind and option in (None, *options.split(",")):
            return Path(folder)
    return None


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    return cpus[:2]


def usage_s(cgroup):
    return int(cgroup.joinpath("cpu.stat").read_text().split()[1]) / 1e6


def field_data(name):
    """A file of public measurements, which are kept outside the project."""
    if not (folder := os.environ.get("JTRACE_FIELD_DATA")):
        pytest.skip("JTRACE_FIELD_DATA does not name a folder of public measurements")
    return Path(folder, name)
