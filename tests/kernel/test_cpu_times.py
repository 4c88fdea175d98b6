"""The busy time of the machine, without BPF."""

import json
import os
import subprocess
import sys
import time

import pytest

from jtrace.kernel.cpu_times import BusyClock

from support.machine import cgroup_mount

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
BURN = """
import time
from jtrace.kernel.cpu_times import BusyClock
clock, end = BusyClock(), time.process_time() + 0.2
while time.process_time() < end:
    pass
print(clock.take().whole_ns)
"""


def test_it_is_the_schedulers_own_sum_where_that_can_be_read():
    if not (root := cgroup_mount("cgroup", "cpuacct")):
        pytest.skip("no cgroup hierarchy is mounted")

    def exact_ns():
        return int((root / "cpuacct.usage").read_text())

    clock = BusyClock()
    for _ in range(20):
        outer_ns, _, inner_ns = exact_ns(), clock.take(), exact_ns()
        end = time.process_time() + 0.003
        while time.process_time() < end:
            pass
        least_ns, busy, most_ns = exact_ns() - inner_ns, clock.take(), exact_ns() - outer_ns
        assert least_ns <= busy.whole_ns <= most_ns
        assert sum(busy.by_cpu_ns.values()) == busy.whole_ns


def test_a_containers_own_cgroup_is_not_taken_for_the_machine(new_cgroup):
    empty = new_cgroup("cgroup", "cpuacct")
    as_a_container = f'mount --bind {empty} {empty.parent} && exec "$@"'
    command = "unshare", "--mount", "sh", "-c", as_a_container, "sh", sys.executable, "-c", BURN
    busy_ns = json.loads(subprocess.check_output(command))
    assert busy_ns % TICK_NS == 0
    assert busy_ns > 0.1e9
