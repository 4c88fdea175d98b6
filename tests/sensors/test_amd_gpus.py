import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from jtrace.sensors.gpu import drm_clients
from jtrace.sensors.gpu.amd_smi import import_amdsmi
from jtrace.sensors.gpu.discovery import LONG_WAIT_S, Discovery
from jtrace.sensors.gpu.drm_clients import DrmClients

from support.gpus import amd_card
from support.machine import field_data

BUS = "0000:03:00.0"


def devices(sysfs):
    return Discovery(str(sysfs), ["amdsmi"]).result(LONG_WAIT_S).devices


@pytest.mark.parametrize(
    ("card", "power_uw", "celsius", "use_percent", "is_counted"),
    [
        ("rx580", 41_045_000, 44, 11, True),
        ("rx7900xtx", 68_000_000, 53, 3, True),
        ("rx9070xt", 55_000_000, 42, 3, True),
        ("phoenix", 3_103_000, 25, 0, False),
    ],
)
def test_real_trees(tmp_path, card, power_uw, celsius, use_percent, is_counted):
    with tarfile.open(field_data("amdgpu-sysfs.tar.xz")) as archive:
        for member in archive:
            _, found, rest = f"/{member.name}".partition(f"/{card}/")
            if found and member.isfile() and ".." not in rest:
                path = tmp_path / "class" / "drm" / rest
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(archive.extractfile(member).read())
    (device,) = devices(tmp_path)
    reading = device.read()
    assert (reading.power_uw, reading.celsius) == (power_uw, celsius)
    assert (reading.use_percent, device.gpu.is_counted) == (use_percent, is_counted)


def test_each_kind_of_card(tmp_path):
    amd_card(tmp_path, 0, unique_id="12ab", product_name="Big")
    amd_card(tmp_path, 1, watts=None, **{"hwmon/hwmon4/power1_input": 7_000_000})
    amd_card(tmp_path, 2, is_apu=True)
    amd_card(tmp_path, 3, gpu_metrics="x\0\2\1")
    amd_card(tmp_path, 4, watts=0, unique_id="12ab")
    amd_card(tmp_path, 5, **{"power/runtime_status": "suspended"})
    amd_card(tmp_path, 6, uevent="DRIVER=i915", **{"hwmon/hwmon9/name": "i915"})
    (tmp_path / "class/drm/card0-DP-1").symlink_to("card0")
    found = devices(tmp_path)
    assert [(d.gpu.number, d.read().power_uw, d.gpu.is_counted) for d in found] == [
        (0, 40_000_000, True),
        (1, 7_000_000, True),
        (2, 40_000_000, False),
        (3, 40_000_000, False),
        (4, None, False),
        (5, 0, True),
    ]
    assert [d.gpu.uuid for d in found[:2]] == ["GPU-12ab", "amdgpu-0000:04:00.0"]
    assert [d.gpu.name for d in found[:2]] == ["Big", "AMD GPU 1002:744C"]
    assert len({d.gpu.uuid for d in found}) == len(found)


@pytest.fixture
def amdsmi_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path / "amdsmi.py"
    sys.modules.pop("amdsmi", None)


@pytest.mark.parametrize(("key", "unknown"), [("energy_accumulator", "N/A"), ("power", 0xFFFF)])
def test_amdsmi_adds_its_counter_to_the_same_card(tmp_path, amdsmi_source, key, unknown):
    amdsmi_source.write_text(f"""
def amdsmi_init(): pass
def amdsmi_get_processor_handles(): return ["{BUS}", "0000:03:00.1", "0000:09:00.0"]
def amdsmi_get_gpu_device_bdf(handle): return handle
def amdsmi_get_gpu_asic_info(handle): return {{"market_name": "N/A"}}
def amdsmi_get_energy_count(handle): return {{"{key}": 1000, "counter_resolution": 15.3}}
def amdsmi_get_power_info(handle):
    return {{"average_socket_power": {unknown!r}, "current_socket_power": 90}}
""")
    amd_card(tmp_path)
    found = devices(tmp_path)
    assert [(d.gpu.source, d.gpu.method) for d in found] == [("amdsmi", "counter")] * 2
    assert [d.read()[2:4] for d in found] == [(15_300, 40_000_000), (15_300, 90_000_000)]


def test_amdsmi_without_its_library_is_passed_over_quietly(tmp_path, amdsmi_source, capsys):
    amdsmi_source.write_text("print('no library'); raise KeyError('libamd_smi.so')")
    amd_card(tmp_path)
    assert [device.gpu.source for device in devices(tmp_path)] == ["hwmon"]
    assert capsys.readouterr().out == ""


def test_amdsmi_is_not_loaded_where_it_might_take_a_planted_library(amdsmi_source, monkeypatch):
    amdsmi_source.write_text("")
    monkeypatch.chdir(amdsmi_source.parent)
    assert import_amdsmi()
    Path("libamd_smi.so").touch()
    assert import_amdsmi() is None


class Proc:
    def __init__(self, folder, monkeypatch):
        self.folder, self.now_s = folder, 0
        clock = SimpleNamespace(
            monotonic=lambda: self.now_s, monotonic_ns=lambda: self.now_s * 10**9
        )
        monkeypatch.setattr(drm_clients, "time", clock)
        self.clients = DrmClients(str(folder), str(folder))

    def hold(self, pid, fd, client, bus=BUS, **busy_ms):
        for name in ("fd", "fdinfo"):
            (self.folder / str(pid) / name).mkdir(parents=True, exist_ok=True)
        if not (link := self.folder / f"{pid}/fd/{fd}").is_symlink():
            link.symlink_to("/dev/dri/renderD128")
        lines = [f"drm-pdev:\t{bus}", f"drm-client-id:\t{client}", "drm-engine-capacity-enc:\t2"]
        lines += (f"drm-engine-{name}:\t{ms * 10**6} ns" for name, ms in busy_ms.items())
        (self.folder / f"{pid}/fdinfo/{fd}").write_text("\n".join(lines) + "\n")

    def a_second_later(self):
        self.now_s += 1
        return dict(self.clients.users(BUS))


def test_a_client_counts_once_and_a_dip_not_at_all(tmp_path, monkeypatch):
    proc = Proc(tmp_path, monkeypatch)
    seen = []
    for gfx_ms, enc_ms in ((5000, 0), (5400, 500), (5300, 500), (5500, 500)):
        proc.hold(10, 3, 1, gfx=gfx_ms)
        proc.hold(10, 4, 1, gfx=gfx_ms)
        proc.hold(11, 3, 1, gfx=gfx_ms)
        proc.hold(12, 3, 2, enc=enc_ms)
        proc.hold(13, 3, 3, bus="0000:04:00.0", gfx=gfx_ms)
        seen.append(proc.a_second_later())
    assert seen == [{}, {10: 40, 12: 25}, {}, {10: 10}]


def test_after_the_first_look_only_processes_that_ran_are_searched(tmp_path, monkeypatch):
    proc = Proc(tmp_path, monkeypatch)
    proc.a_second_later()
    (tmp_path / "class/kfd/kfd/proc/22").mkdir(parents=True)
    proc.clients.suggest([21])
    for gfx_ms in (0, 100):
        for pid in (20, 21, 22):
            proc.hold(pid, 3, pid, gfx=gfx_ms)
        users = proc.a_second_later()
    assert users == {21: 10, 22: 10}
