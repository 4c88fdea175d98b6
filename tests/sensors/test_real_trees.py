"""Snapshots of real machines' sysfs."""

import lzma
import re
import tarfile
from collections import Counter

from jtrace.kernel import topology
from jtrace.sensors.cpu_energy import open_cpu_sensor
from jtrace.workflows.calibrate import plan_stages

from support.machine import field_data


def unpack(name, folder):
    with tarfile.open(field_data(f"topology-{name}.tar.bz2")) as archive:
        for member in archive:
            if member.isfile() and ".." not in member.name:
                (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return str(folder / name / "sys")


def test_a_hybrid_cpu(tmp_path):
    sysfs = unpack("20em64t-hybrid-1p6c2t+2ca4co1t", tmp_path)
    cpus = topology.read_topology(sysfs)
    assert Counter(cpu.core_type for cpu in cpus) == {"": 12, "capacity-60": 8}
    assert topology.smt_siblings(sysfs, range(20)) == {number: number ^ 1 for number in range(12)}
    assert round(topology.core_capacities(sysfs, cpus)["capacity-60"], 1) == 0.6
    stages = plan_stages(sysfs, set(range(20)))
    assert [len(busy) for busy in stages.values()] == [0, 1, 7, 3, 6, 6, 6, 14, 20]


def test_four_sockets_with_offline_cpus(tmp_path):
    sysfs = unpack("16em64t-4s2c2t-offlines", tmp_path)
    cpus = topology.read_topology(sysfs)
    assert Counter(cpu.package for cpu in cpus) == {0: 4, 1: 2, 2: 2, 3: 4}
    siblings = topology.smt_siblings(sysfs, [cpu.number for cpu in cpus])
    assert (siblings[0], siblings[8], 10 in siblings) == (8, 0, False)


def test_node_exporters_powercap(tmp_path):
    text = lzma.decompress(field_data("node-exporter-sys.ttar.xz").read_bytes()).decode(
        errors="replace"
    )
    for path, line in re.findall(r"Path: sys/(class/powercap/\S+)\nLines: 1\n(.*)", text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(line)
    domains = open_cpu_sensor(str(tmp_path)).domains
    assert {domain.name: domain.counted for domain in domains} == {
        "package-0": True,
        "package-0/core": False,
    }
