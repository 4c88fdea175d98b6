"""Cgroups' names, from a real trace to each place that shows them."""

import json
from contextlib import closing

import pytest

from jtrace.export.formats import FORMATS
from jtrace.export.runs_json import read_runs, repeat_keys
from jtrace.export.table import render_table
from jtrace.model.compare.comparison import compare
from jtrace.model.compare.rows import Pair
from jtrace.model.compare.samples import sample_of, side_of
from jtrace.model.window import CgroupName
from jtrace.store.recording import blocks
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback

from support.recordings import record
from support.running import assert_one_line_error, by_name, jtrace, script, trace
from support.views import ScriptedFeed, view
from support.windows import account, report_of, setup, steps, window
from support.workloads import ID, UID, docker, pod, put


def named_window(second, **workloads):
    """Each cgroup uses a second of CPU."""
    accounts = [account(pid, 1, cgroup=f"/{path}") for pid, path in enumerate(workloads, 1)]
    names = {f"/{p}": CgroupName(f"name-{p}", name) for p, name in workloads.items() if name}
    return window(second, second + 1, *accounts, cgroup_names=names)


def test_a_recording_has_the_names_after_the_hosts_files_are_gone(
    plain_actor, new_cgroup, tmp_path
):
    top, root, other_id = new_cgroup(), tmp_path / "host", "a" * 64
    folders = {
        "container": top / f"docker-{other_id}.scope",
        "pod": top / f"kubepods/pod{UID}/{ID}",
        "task": top / "slurmstepd.scope/job_7/step_0/user/task_0",
    }
    for folder in folders.values():
        folder.mkdir(parents=True)
    config = docker(root, "redis", other_id)
    pod(root, "web-7d9f8c6b54-x2k4p")
    put(root, "/etc/passwd", "ada:x:4242:4242::/:/bin/sh\n")
    text = " ".join(f"enter {{{name}}}/cgroup.procs burn 0.03" for name in folders)
    as_ada = "setpriv --reuid 4242 sleep 0.4"
    command = (
        f"{' '.join(script(plain_actor, text, **folders))}; echo $$ >{folders['task']}/cgroup.procs"
    )
    options = ["--host-root", root, "-o", tmp_path / "a.jtrace", "--interval", "0.1"]
    live = trace("sh", "-c", f"{command}; exec {as_ada}", options=options)
    assert {
        "docker:redis": "docker:redis",
        "k8s:shop/web-7d9f8c6b54-x2k4p/side-car": "k8s:shop/web",
        "slurm:7.0/task_0": "slurm:ada",
    }.items() <= {row["name"]: row["workload"] for row in live["cgroups"]}.items()
    config.unlink()
    replayed = json.loads(jtrace("report", tmp_path / "a.jtrace", "--format", "json").stdout)
    assert by_name(replayed["cgroups"]) == by_name(live["cgroups"])


def test_a_root_that_is_no_folder_is_refused():
    assert_one_line_error(jtrace("run", "--host-root", "/none", "--", "true"), 2, "--host-root")


def test_a_part_of_a_recording_has_names_that_were_stored_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_LEAST_FORGOTTEN_OWNERS", 2)
    windows = [named_window(n, kept="db", **{f"new{n}": "web"}) for n in range(20)]
    with closing(Recording(str(record(tmp_path / "a", setup(), windows)))) as recording:
        for second in range(20):
            report = Playback(recording, {}).report(second, second + 1)
            assert sorted(row.name for row in report.cgroups) == ["name-kept", f"name-new{second}"]
        assert max(len(each.cgroup_names) for each, _ in recording.windows(recording.start())) < 10


@pytest.mark.parametrize("kind", ["table", "markdown", "html", "csv"])
def test_tables_show_names_and_workloads_as_text(kind):
    report = report_of(setup(), named_window(0, a="shop\x1b<b>", b="db"))
    text = render_table(report, "", 120) if kind == "table" else FORMATS[kind].render(report, "")
    assert all(word in text for word in ("name-a", "name-b", "shop\\"))
    assert "\x1b" not in text
    assert kind != "html" or "x1b<b>" not in text


def test_top_shows_them_and_follows_a_better_name():
    async def scenario(viewer):
        better = window(1, 2, cgroup_names={"/a": CgroupName("docker:web", "shop/web")})
        first, second = steps(setup(), [named_window(0, a="docker:*"), better])
        await viewer.play([first])
        await viewer.until("name-a")
        await viewer.play([second])
        await viewer.until("docker:web")
        await viewer.click("Cgroups")
        await viewer.until("shop/web")
        assert "docker:web" in viewer.line("shop/web")

    view(ScriptedFeed(setup()), scenario, size=(200, 30))


def cgroup_cpu(a, b):
    rows = compare(Pair(a, b)).rows
    return {r.key.name: (r.a, r.b) for r in rows if (r.key.scope, r.metric) == ("cgroup", "cpu_s")}


def test_compare_matches_by_workload_across_a_redeploy_and_with_an_older_file():
    before, after, older = (
        report_of(setup(), named_window(0, **workloads))
        for workloads in (
            {"web1": "web", "web2": "web", "db": "db"},
            {"web3": "web", "db": "db"},
            {"db": None, "gone": None},
        )
    )
    stored_runs = read_runs(repeat_keys([sample_of(before)]), "")
    for a in (side_of(before, "a"), side_of(before, "a", stored_runs)):
        assert cgroup_cpu(a, side_of(after, "b")) == {"web": (2, 1), "db": (1, 1)}
    expected = {"db": (1, 1), "/gone": (1, None), "web": (None, 1)}
    assert cgroup_cpu(side_of(older, "a"), side_of(after, "b")) == expected
