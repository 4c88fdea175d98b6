"""The order of a suite's runs and the sums over them, with runs that are made up."""

import pytest

from jtrace.model.settings import Settings
from jtrace.store.suite.folder import SuiteFolder
from jtrace.workflows.suite import counters
from jtrace.workflows.suite.outcome import Outcome
from jtrace.workflows.suite.plan import Build, Conditions, Executable, Pair
from jtrace.workflows.suite.steps import Profiling

from support.repeats import plain_run, stored, write_runs

MEASURED = ("time", "energy", "counters")


class Bench:
    """The nth run takes n seconds of CPU, a quarter of them in the kernel."""

    def __init__(self, folder, change=lambda _number, report: report):
        self.jobs, self._change = [], change
        self.profiling = Profiling(SuiteFolder(str(folder), None), self._run, lambda _: None)

    def _run(self, job):
        self.jobs.append(job)
        number = len(self.jobs)
        return Outcome(self._change(number, plain_run(number)), 2.0 * number, 0.25, b"", False)

    def profile(self, builds, executables, steps, repeat=1):
        pairs = [Pair(Build(b, b), Executable(e, e)) for b in builds for e in executables]
        passed = self.profiling.profile(pairs, steps, Conditions(Settings(), None, repeat, 1))
        return ["/".join(pair.names) for pair in passed]

    @property
    def order(self):
        return " ".join(job.command[0] for job in self.jobs)


def test_builds_take_turns_and_every_run_is_kept(tmp_path):
    bench = Bench(tmp_path)
    assert bench.profile("AB", "xy", MEASURED, repeat=3) == ["A/x", "B/x", "A/y", "B/y"]
    assert bench.order == "A/x B/x B/x A/x A/x B/x A/y B/y B/y A/y A/y B/y"
    entry = bench.profiling.stats()["A"]["x"]
    assert [run["real_s"] for run in entry["runs"]] == [2, 8, 10]
    means = [entry[key] for key in ("real_s", "user_s", "kernel_s", "cpu_s")]
    assert means == pytest.approx([20 / 3, 2.5, 2.5 / 3, 10 / 3])
    assert entry["counters"]["task-clock"] == pytest.approx(10e9 / 3)
    assert entry["stdev"]["cpu_s"] == pytest.approx((13 / 3) ** 0.5)


def test_a_run_that_fails_is_left_out_and_ends_only_its_own_turns(tmp_path):
    bench = Bench(tmp_path, lambda number, report: report._replace(exit_code=number == 3))
    assert bench.profile("AB", "x", ["time"], repeat=3) == ["A/x"]
    assert bench.order == "A/x B/x B/x A/x A/x"
    entry = bench.profiling.stats()["B"]["x"]
    assert (entry["ok"], entry["cpu_s"], entry["steps"]) == (False, 2, {"time": False})


def test_measured_and_estimated_joules_have_no_mean(tmp_path):
    def lose_the_sensor(number, report):
        basis = "measured" if number == 1 else "estimated"
        return report._replace(energy=report.energy._replace(basis=basis))

    bench = Bench(tmp_path, lose_the_sensor)
    bench.profile("A", "x", ["energy"], repeat=2)
    entry = bench.profiling.stats()["A"]["x"]
    assert (entry["energy_j"], entry["energy_basis"]) == (None, None)
    assert all(run["energy_j"] > 0 for run in entry["runs"])


def test_joules_compare_only_with_those_of_the_same_model_and_share_of_idle(tmp_path):
    def build(name, **terms):
        bench = Bench(tmp_path, lambda _, r: r._replace(energy=r.energy._replace(**terms)))
        bench.profile(name, "x", MEASURED)
        SuiteFolder(str(tmp_path), None).merge_stats("stats.json", bench.profiling.stats())
        return f"{tmp_path}/stats.json:{name}"

    def ratio(a, b):
        return stored(a, b)[1]["total", "total", "energy_j"].ratio

    plain = build("A")
    assert ratio(plain, write_runs(tmp_path / "report.json", [plain_run(2)])) == pytest.approx(2)
    assert ratio(plain, build("B", shared_idle_j=1.0)) is None
    assert ratio(plain, build("C", model="another")) is None


def test_a_full_pmu_counts_what_fits_and_names_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "countable", lambda names: names)
    bench = Bench(tmp_path)
    bench.profile("A", "x", ["counters"])
    events = bench.jobs[0].settings.events
    assert len(events) == 16
    assert {"cycles", "instructions", "branch-misses", "LLC-loads", "iTLB-loads"} <= set(events)
    notes = bench.profiling.stats()["A"]["x"]["notes"]
    assert "L1-dcache-prefetches is not counted: a trace has no room for it." in notes
