"""A description of the machine."""

import os
from collections.abc import Mapping, Sequence

from jtrace.kernel.topology import Cpu, read_text
from jtrace.model.settings import Host
from jtrace.model.text import decode_path


def describe_host(cpus: Sequence[Cpu], cpuinfo: Mapping[str, str]) -> Host:
    system = os.uname()
    return Host(
        name=decode_path(system.nodename),
        kernel=system.release,
        machine=system.machine,
        cpu_model=cpuinfo.get("model name"),
        cpus=len(cpus),
        packages=len({cpu.package for cpu in cpus}),
        boot_id=read_text("/proc/sys/kernel/random/boot_id"),
    )
