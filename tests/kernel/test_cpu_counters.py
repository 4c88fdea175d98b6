"""The ledger's counters on machines that this one is not: hybrid, or with gaps among its CPUs."""

import os
from functools import partial

import pytest

from jtrace.collect.bpf import counters
from jtrace.export.json_report import to_dict
from jtrace.kernel import event_names, perf_events
from jtrace.kernel.event_names import parse_event
from jtrace.kernel.perf_events import open_on_cpu, open_sampler
from jtrace.kernel.syscalls import memfd_create
from jtrace.kernel.topology import online_cpus

from support.in_process import trace_here
from support.machine import two_cpus
from support.running import by_name, has_note, losses, script

CORE, ATOM = 4, 10


class Slots(dict):
    def update(self, slot, fd):
        self[slot] = os.pread(fd, 100, 0).decode()


@pytest.fixture
def make_hybrid(tmp_path, monkeypatch):
    def describe(core_cpus, atom_cpus):
        for pmu, kind, cpus in (("cpu_core", CORE, core_cpus), ("cpu_atom", ATOM, atom_cpus)):
            (tmp_path / pmu).mkdir(exist_ok=True)
            (tmp_path / pmu / "type").write_text(f"{kind}\n")
            (tmp_path / pmu / "cpus").write_text(",".join(map(str, cpus)) + "\n")

    for module in (counters, event_names):
        monkeypatch.setattr(module, "parse_event", partial(parse_event, pmu_folder=str(tmp_path)))
    return describe


@pytest.fixture
def told_events(monkeypatch):
    """In place of a counter, a file that tells its config and its CPU."""

    def open_file(encoding, cpu, pinned=False):
        fd = memfd_create("counter")
        os.write(fd, f"{encoding.config:x} on {cpu}".encode())
        return fd

    monkeypatch.setattr(counters, "open_on_cpu", open_file)


def test_a_task_is_counted_by_the_pmu_of_each_core_that_it_visits(
    kernel, actor, make_hybrid, monkeypatch
):
    core, atom = two_cpus()
    make_hybrid([core], set(online_cpus()) - {core})

    def faults_on_its_own_cpus(encoding, cpu, pinned=False):
        assert cpu in encoding.cpus
        return open_on_cpu(parse_event("page-faults").encodings[0], cpu, pinned)

    monkeypatch.setattr(counters, "open_on_cpu", faults_on_its_own_cpus)
    text = f"pin {core} phase core touch 4 phase move pin {atom} phase atom touch 8 phase end"
    report = to_dict(trace_here(script(actor, text), events=("cycles", "cpu_core/config=1/")))
    phases = by_name(report["phases"])
    assert list(phases["core"]["counters"].values()) == [pytest.approx(1024, abs=5)] * 2
    assert list(phases["atom"]["counters"].values()) == [pytest.approx(2048, abs=5), 0]
    assert "counter_coverage" not in report["total"]
    assert has_note(report, "cpu_core/config=1/ leaves out")
    assert not has_note(report, "cycles leaves out")
    assert not losses(report)


@pytest.mark.usefixtures("told_events")
def test_each_cpu_gets_its_own_pmus_event_even_if_it_came_later(make_hybrid):
    make_hybrid([0, 1], [2])
    slots = Slots()
    opener = counters.CpuCounters(
        counters.choose_events(["instructions"], [0, 1, 2]).counted, slots, 4, pinned=False
    )
    make_hybrid([0, 1], [2, 3])
    assert all(map(opener.open_on, range(4)))
    assert slots == {
        cpu: f"{kind << 32 | 1:x} on {cpu}" for cpu, kind in enumerate((CORE, CORE, ATOM, ATOM))
    }


@pytest.mark.usefixtures("told_events")
def test_slots_are_spaced_by_the_possible_cpus_and_filled_for_the_online_ones(tmp_path):
    (tmp_path / "devices/system/cpu").mkdir(parents=True)
    (tmp_path / "devices/system/cpu/online").write_text("0-11,16-27\n")
    online, slots = online_cpus(str(tmp_path)), Slots()
    events = counters.choose_events(["faults", "cs"], online).counted
    assert all(map(counters.CpuCounters(events, slots, 128, pinned=False).open_on, online))
    assert slots == {
        first + cpu: f"{config} on {cpu}"
        for first, config in ((0, 2), (128, 3))
        for cpu in (*range(12), *range(16, 28))
    }


@pytest.mark.parametrize("open_on", [open_on_cpu, partial(open_sampler, frequency_hz=99)])
def test_an_arm64_that_takes_no_pmu_type_gets_the_plain_event(
    tmp_path, make_hybrid, monkeypatch, open_on
):
    def before_linux_6_6(encoding, pid, cpu, **options):
        if encoding.config >> 32:
            raise FileNotFoundError
        return encoding.config, cpu

    make_hybrid([0], [1])
    monkeypatch.setattr(perf_events, "_open", before_linux_6_6)
    event = parse_event("instructions", str(tmp_path))
    assert [open_on(event.encoding_on(cpu), cpu) for cpu in (0, 1)] == [(1, 0), (1, 1)]
    with pytest.raises(FileNotFoundError):  # there, those bits are part of the event
        open_on(parse_event("r100000001", str(tmp_path)).encoding_on(0), 0)
