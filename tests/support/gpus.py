"""A simulated NVIDIA driver, programs that use it, and sysfs trees of AMD cards."""

import inspect
import os
import shutil
import textwrap
import time

import pytest

from support.api import python
from support.machine import has_host_pids

UUIDS = ("GPU-a0ffee00-0000", "GPU-b0ffee00-0000", "GPU-c0ffee00-0000")
IDLE_W, FULL_W = 50, 250


def host_pid():
    """The one that a driver knows. In a container, only a BPF program can see it."""
    if has_host_pids():
        return os.getpid()
    from jtrace.kernel import bpf_syscall

    # return bpf_get_current_pid_tgid() >> 32, as a raw tracepoint program
    code = bytes.fromhex("850000000e000000 7700000020000000 9500000000000000")
    with open(bpf_syscall.load_program(17, code), "rb") as program:
        return bpf_syscall.run_program(program.fileno())


_PRELUDE = (
    inspect.getsource(has_host_pids)
    + inspect.getsource(host_pid)
    + """
import os, time, jtrace
def tell(what, value, gpu=0):
    with open(os.environ["FAKE_NVML"], "a") as history:
        history.write(f"{time.monotonic_ns()} {gpu} {what} {value}\\n")
def work(seconds, percent=100, gpu=0):
    tell(pid := host_pid(), percent, gpu)
    time.sleep(seconds)
    tell(pid, 0, gpu)
"""
)


class Driver:
    """tests/programs/nvml.c says what it can be told."""

    def __init__(self, library, folder, monkeypatch):
        folder.mkdir()
        shutil.copy(library, folder / "libnvidia-ml.so.1")
        self._history = folder / "history"
        self.tell("count", 1)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
        monkeypatch.setenv("FAKE_NVML", str(self._history))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def tell(self, what, value, gpu=0):
        with self._history.open("a") as history:
            history.write(f"{time.monotonic_ns()} {gpu} {what} {value}\n")


def gpu_program(code):
    """A command line. The code may call `tell` and `work`."""
    return python(_PRELUDE + textwrap.dedent(code))


def assert_gpus_add_up(report):
    for gpu in report["gpus"]:
        if gpu["board_j"] is not None:
            parts = sum(gpu[f"{part}_j"] for part in ("idle", "target", "others", "unattributed"))
            assert parts == pytest.approx(gpu["board_j"], abs=1e-6)
    total_j = report["total"]["gpu_energy_j"]
    if total_j is not None:
        assert sum(gpu["target_j"] or 0 for gpu in report["gpus"]) == pytest.approx(total_j)
        for table in ("phases", "processes", "cgroups"):
            assert sum(row["gpu_energy_j"] for row in report[table]) == pytest.approx(total_j)
    return report


def amd_card(sysfs, number=0, *, watts=40, is_apu=False, **files):
    device = sysfs / "class" / "drm" / f"card{number}" / "device"
    hwmon = f"hwmon/hwmon{number + 3}"
    contents = {
        "uevent": f"DRIVER=amdgpu\nPCI_ID=1002:744C\nPCI_SLOT_NAME=0000:0{number + 3}:00.0",
        "gpu_busy_percent": 0,
        "mem_info_vram_used": 1 << 29,
        "mem_info_vram_total": 1 << 32,
        f"{hwmon}/name": "amdgpu",
        f"{hwmon}/temp1_input": 44000,
        **({f"{hwmon}/power1_average": watts * 10**6} if watts is not None else {}),
        **({f"{hwmon}/in1_label": "vddnb"} if is_apu else {}),
        **files,
    }
    for name, content in contents.items():
        os.makedirs((device / name).parent, exist_ok=True)
        (device / name).write_text(f"{content}\n")
    return device
