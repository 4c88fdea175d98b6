import gc
import json
import random
import shutil
import tracemalloc

import pytest

from jtrace.errors import JtraceError
from jtrace.export.json_report import render_json
from jtrace.model.gpus import Gpu, GpuReading, GpuUse
from jtrace.model.job import cover, stacks, tables
from jtrace.model.job.merge import JobMerge
from jtrace.model.settings import Sampling
from jtrace.model.stacks import Frame, StackRow
from jtrace.model.window import EnergyReading, Span
from jtrace.workflows.job_report import job_report

from support.jobs import rank_file, rank_setup, rank_windows
from support.meters import watts
from support.reports import full_report
from support.running import by_name, checked, has_note, jtrace
from support.windows import PACKAGE, SECOND, account, report_of, window


def document(report):
    return checked(json.loads(render_json(report)))


def merged(*paths, **changes):
    return document(job_report(paths, changes)[0])


def merged_hosts(**ranks_by_host):
    job = JobMerge(len(ranks_by_host))
    for name, ranks in ranks_by_host.items():
        job.add_host(name, ranks)
    return job.report()


def parts(energy):
    return pytest.approx([energy[f"{p}_j"] for p in ("machine", "idle", "target", "others")])


@pytest.mark.parametrize("seed", range(6))
def test_ranks_that_overlap_in_any_way_count_their_host_once(tmp_path, seed):
    chance = random.Random(seed)
    plans = [(chance.randrange(9), chance.choices("ab", k=chance.randint(1, 6))) for _ in range(4)]
    strangers = [chance.randrange(3) for _ in range(15)]

    def phases_at(second):
        return [plan[second - start] for start, plan in plans if 0 <= second - start < len(plan)]

    def busy(second):
        return len(phases_at(second)) + strangers[second]

    report = merged(*(rank_file(tmp_path, "n1", *plan, busy) for plan in plans))
    seconds = list(filter(phases_at, range(15)))
    target_j = 20 * sum(len(plan) for _, plan in plans)
    others_j, idle_j = 20 * sum(strangers[second] for second in seconds), 10 * len(seconds)
    assert parts(report["energy"]) == [idle_j + target_j + others_j, idle_j, target_j, others_j]
    assert report["wall_s"] == len(seconds)
    for phase in report["phases"]:
        own = [second for second in seconds if phase["name"] in phases_at(second)]
        assert phase["wall_s"] == pytest.approx(len(own))
        assert phase["machine_energy_j"] == pytest.approx(sum(10 + 20 * busy(s) for s in own))


def with_reset_at(second):
    def change(each):
        reset = (EnergyReading(PACKAGE.name, None, True),)
        return each._replace(readings=reset) if each.start_ns == second * SECOND else each

    return change


@pytest.mark.parametrize(
    ("hosts", "resets", "machine_j", "mean_w"),
    [
        (("n1", "n1"), (1, None), 200, 50),
        (("n1", "n1"), (None, 1), 200, 50),
        (("n1", "n1"), (1, 2), 200, 50),
        (("n1", "n1"), (1, 1), 150, 50),
        (("n1", "n2"), (1, None), 350, 100),
    ],
)
def test_a_counter_that_was_reset_leaves_the_watts_right(
    tmp_path, hosts, resets, machine_j, mean_w
):
    files = [
        rank_file(tmp_path, host, 0, "aaaa", lambda _: 2, change=with_reset_at(second or -1))
        for host, second in zip(hosts, resets, strict=True)
    ]
    report, _ = job_report(files, {})
    assert report.energy.machine_j == pytest.approx(machine_j)
    assert report.phases[-1].machine_energy_j == pytest.approx(machine_j)
    assert machine_j / report.energy_covered_s == pytest.approx(mean_w)
    assert document(report)["energy"]["covered_s"] == pytest.approx(machine_j / mean_w)
    (tmp_path / "job.json").write_text(render_json(report))
    assert f"({mean_w}" in jtrace("report", tmp_path / "job.json").stdout


def test_hosts_add_up_and_show_their_imbalance(tmp_path):
    report = merged(
        rank_file(tmp_path, "n1", 0, "ab", lambda _: 2),
        rank_file(tmp_path, "n2", 0, "abbbc"),
        rank_file(tmp_path, "n1", 0, "ab", lambda _: 2),
    )
    hosts = [(h["name"], h["ranks"], h["cpu_s"], h["energy"]["machine_j"]) for h in report["hosts"]]
    assert hosts == [("n1", 2, 4, 100), ("n2", 1, 5, 150)]
    assert parts(report["energy"]) == [250, 70, 180, 0]
    assert [(p["count"], p["wall_s"]) for p in report["phases"]] == [(3, 1), (3, 3), (1, 1)]
    uneven = {(row.pop("phase"), row.pop("metric")): [*row.values()] for row in report["imbalance"]}
    assert uneven["b", "wall_s"] == [1, 2, 3, "n2", 0.5]
    assert uneven["c", "cpu_s"] == [0, 0.5, 1, "n2", 1]
    assert uneven[None, "energy_j"] == [80, 90, 100, "n2", pytest.approx(1 / 9)]


def test_a_host_is_its_boot_and_not_its_name(tmp_path):
    def on(name, boot):
        trace_setup = rank_setup(boot, PACKAGE)
        trace_setup = trace_setup._replace(host=trace_setup.host._replace(name=name))
        return rank_file(tmp_path, name, 0, "a", lambda _: 2, trace_setup=trace_setup)

    report = merged(on("pod-1", "x"), on("pod-2", "x"), on("pod-1", "y"))
    assert [(h["name"], h["ranks"]) for h in report["hosts"]] == [("pod-1", 2), ("pod-1 (2)", 1)]


def test_measured_and_estimated_hosts_are_not_summed(tmp_path):
    report = merged(
        rank_file(tmp_path, "n1", 0, "ab"),
        rank_file(tmp_path, "n2", 0, "ab", trace_setup=rank_setup("n2")),
    )
    rows = [report["total"], *report["phases"], *report["processes"], *report["cgroups"]]
    assert {row["energy_j"] for row in rows} == {report["energy"]["machine_j"]} == {None}
    assert [(h["energy_j"], h["energy"]["basis"]) for h in report["hosts"]] == [
        (40, "measured"),
        (8, "estimated"),
    ]
    assert has_note(report, "40.0 J measured on n1; ~8.0 J estimated on n2")
    assert {row["metric"] for row in report["imbalance"]} == {"wall_s", "cpu_s"}


def test_a_rank_whose_sensor_failed_leaves_its_host_unknown(tmp_path):
    def unread(each):
        return each._replace(readings=(each.readings[0]._replace(energy_uj=None),))

    good = rank_file(tmp_path, "n1", 0, "ab")
    report = merged(good, rank_file(tmp_path, "n1", 1, "ab", change=unread))
    assert (report["total"]["energy_j"], report["energy"]["machine_j"]) == (None, None)
    assert report["total"]["cpu_s"] == 4


def test_ranks_share_the_surest_idle_figure(tmp_path):
    learning = {"trace_setup": rank_setup("n1", PACKAGE, idle_w=None)}

    def quiet_at_first(each):
        return each if each.start_ns else window(0, 1, joules=10, warm_up=True)

    paths = [
        rank_file(tmp_path, "n1", 0, "aaa", lambda _: 2, change=quiet_at_first, **learning),
        rank_file(tmp_path, "n1", 1, "aa", lambda _: 2, **learning),
    ]
    report = merged(*paths)
    assert parts(report["energy"]) == [100, 20, 80, 0]
    assert [row["energy_j"] for row in report["processes"]] == [40, 40]
    assert report["energy"]["idle_source"] == "quiet"
    assert parts(merged(*paths, idle_w=20)["energy"]) == [100, 40, 60, 0]
    assert parts(merged(*paths, idle="share")["energy"]) == [100, 0, 100, 0]


def test_ranks_that_claim_too_much_are_cut_to_what_was_drawn(tmp_path):
    report = merged(*(rank_file(tmp_path, "n1", 0, "a" * n) for n in (1, 2)))
    assert parts(report["energy"]) == [60, 20, 40, 0]
    assert has_note(report, "cut by 33%")


def test_one_trace_counts_once_under_any_name(tmp_path):
    path = rank_file(tmp_path, "n1", 0, "ab", pid=77)
    as_json = tmp_path / "a.json"
    as_json.write_text(
        render_json(report_of(rank_setup("n1", PACKAGE), *rank_windows(0, "ab", pid=77)))
    )
    report = merged(str(as_json), path, path, shutil.copy(path, str(tmp_path / "copy")))
    assert (report["total"]["cpu_s"], report["hosts"][0]["ranks"]) == (2, 1)
    assert has_note(report, "3 of the files")
    for first in (path, str(as_json)):
        assert merged(first, rank_file(tmp_path, "n1", 2, "a", pid=77))["total"]["cpu_s"] == 3
        with pytest.raises(JtraceError, match="both traced the process 77"):
            merged(first, rank_file(tmp_path, "n1", 1, "ab", pid=77))


def test_a_gpu_and_a_meter_count_once(tmp_path):
    shared, own = (Gpu(f"GPU-{n}", n, "Board", "nvml", "counter") for n in range(2))

    def rank(host, start_s, pid, *gpus):
        def with_devices(each):
            second = each.start_ns // SECOND
            users = (GpuUse(1, 50), GpuUse(2, 50))
            readings = (
                GpuReading(
                    gpu.uuid,
                    at * SECOND,
                    at * 10**8,
                    10**8,
                    100,
                    None,
                    None,
                    users,
                    (at - 1) * SECOND,
                )
                for gpu in gpus
                for at in (second, second + 1)
            )
            meters = watts((second, 200), (second + 1, 200))
            return each._replace(gpu_readings=tuple(readings), meters=meters)

        trace_setup = rank_setup(host, PACKAGE, gpus=gpus)
        options = {"trace_setup": trace_setup, "change": with_devices, "pid": pid}
        return rank_file(tmp_path, host, start_s, "aaaa", lambda _: 2, **options)

    report = merged(rank("n1", 0, 1, shared), rank("n1", 2, 2, shared, own), rank("n2", 0, 1))
    boards = [(g["board_j"], g["target_j"], g["others_j"]) for g in report["gpus"]]
    assert boards == [(600, 400, 200), (400, 200, 200)]
    assert report["total"]["gpu_energy_j"] == 600
    assert [(h["gpu_energy_j"], h["gpu_board_j"]) for h in report["hosts"]] == [
        (600, 1000),
        (None, None),
    ]
    assert report["phases"][0]["gpus"]["GPU-0"]["board_energy_j"] == 600
    drawn = [(m["name"][:3], m["joules"], m["phases"][0]["joules"]) for m in report["meters"]]
    assert drawn == [("n1:", 1200, 1200), ("n2:", 800, 800)]


def test_zones_add_up_and_a_counter_that_a_host_lacks_is_unknown():
    alone = full_report()
    report = merged_hosts(n1=[alone], n2=[full_report(counted_events=("branches",))])
    assert [zone.path for zone in report.zones] == [zone.path for zone in alone.zones]
    ours, theirs = report.zones[0], alone.zones[0]
    assert (ours.spans, ours.metrics.cpu_s) == (2 * theirs.spans, 2 * theirs.metrics.cpu_s)
    assert ours.durations == theirs.durations._replace(p50_s=None, p99_s=None)
    assert report.total.counters == {"cycles": None, "branches": None}
    assert len({gpu["uuid"] for gpu in document(report)["gpus"]}) == 2


def test_a_note_is_said_once_and_says_whose_it_is():
    def rank(*notes):
        return full_report(notes=("Of all.", *notes))

    report = merged_hosts(n1=[rank("Cut 28%."), rank("Cut 5%.")], n2=[rank("Of one.")])
    assert [note for note in report.notes if "Of " in note or "Cut" in note] == [
        "Of all.",
        "In 2 of 3 ranks (n1), for example: Cut 28%.",
        "In 1 of 3 ranks (n2): Of one.",
    ]


def test_phases_whose_order_was_lost_are_not_added_up():
    def rank(pid):
        marks = [account(pid, 0.5, phase=name, merged_wall_ns=SECOND // 2) for name in "ab"]
        return report_of(rank_setup("n1"), window(0, 1, *marks))

    report = document(merged_hosts(n1=[rank(1), rank(2)]))
    assert [phase["wall_s"] for phase in report["phases"]] == [0.5, 0.5]
    assert has_note(report, "taken to coincide")


def test_full_tables_still_add_up_and_memory_stops_growing(monkeypatch):
    for name in ("MAX_PHASES", "MAX_CGROUPS", "MAX_PROCESSES", "MAX_MERGED_NAMES"):
        monkeypatch.setattr(tables, name, 20)
    monkeypatch.setattr(stacks, "MAX_STACKS", 20)
    monkeypatch.setattr(cover, "MAX_INTERVALS", 20)
    sizes = []

    def ranks():
        for rank in range(30):
            names = [f"{rank}-{n}" for n in range(10)]
            accounts = [account(n, 0.1, name=a, cgroup=a, phase=a) for n, a in enumerate(names, 1)]
            spans = tuple(Span(n, name, 0, SECOND) for n, name in enumerate(names, 1))
            report = report_of(rank_setup("n1"), window(0, 1, *accounts, spans=spans))
            rows = (StackRow("p", a, 1, (Frame(a),), "cpu-clock", 1, 1, 0.1, 0.4) for a in names)
            yield report._replace(sampling=Sampling(99, ("cpu-clock",)), stacks=tuple(rows))
            if rank in (9, 29):
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        report = merged_hosts(n1=ranks())
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20 * 1000
    assert sum(row.cpu_s for row in report.stacks) == pytest.approx(30)
    assert by_name(document(report)["phases"])["(other)"]["cpu_s"] == pytest.approx(28)
    assert sum(row.processes for row in report.processes) == 300
