"""What a trace knows before its first window. The collector and the GPUs add their own part."""

import os
from collections import Counter

from jtrace.energy_setup import with_split_rules
from jtrace.kernel import topology
from jtrace.model.estimate import choose_power_model
from jtrace.model.settings import Settings, Setup
from jtrace.model.window import START_PHASE, UNKNOWN
from jtrace.sensors.clocks import read_unix_offset_ns
from jtrace.sensors.host import describe_host
from jtrace.sensors.protocol import EnergySensor
from jtrace.target.protocol import Target


def describe_trace(
    settings: Settings, target: Target, sensor: EnergySensor | None, *, sees_the_start: bool
) -> Setup:
    cpus, cpuinfo = topology.read_topology(settings.sysfs), topology.cpu_identity()
    setup = Setup(
        host=describe_host(cpus, cpuinfo, settings.sysfs),
        backend="none",
        initial_phase=START_PHASE if sees_the_start else UNKNOWN,
        energy=settings.energy,
        power_model=choose_power_model(cpuinfo),
        cpus_by_package=Counter(cpu.package for cpu in cpus),
        has_io=os.path.exists("/proc/self/io"),
        notes=(*settings.notes, *target.notes),
        unix_offset_ns=read_unix_offset_ns(),
        root_pid=target.scope.pid,
        target_kind=target.scope.kind,
    )
    if sensor:
        setup = setup._replace(
            domains=sensor.domains, sensor=sensor.name, sensor_tick_s=sensor.tick_s
        )
    return with_split_rules(setup, settings, cpus, cpuinfo)
