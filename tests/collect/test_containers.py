"""Tracer and target on either side of a container's walls."""

import json
import subprocess
from pathlib import Path

import pytest

from support.machine import OWN_PIDS, root_with_only
from support.rapl import Zone, drawing
from support.running import (
    BECOME,
    JTRACE,
    attached,
    by_name,
    checked,
    has_note,
    near,
    release,
    script,
    started,
)

pytestmark = pytest.mark.usefixtures("kernel")


def output_of(*command):
    """The report, and the lines before it."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    *lines, report = result.stdout.splitlines()
    return checked(json.loads(report)), lines


@pytest.mark.noisy
def test_field_case_a_probe_in_a_library_inside_a_container(plain_actor, library, tmp_path):
    # At the same path, the host has another file.
    (tmp_path / "library.so").write_text("not a library")
    text = (
        f"mount -t tmpfs none {tmp_path}; cp {library} {tmp_path}/library.so; exec {plain_actor} "
        f"load {tmp_path}/library.so 0 say ready await load {tmp_path}/library.so 0"
    )
    with started(*OWN_PIDS, "sh", "-ec", text) as container:
        container.stdout.readline()
        pid = int(Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text())
        with attached("--pid", pid) as tracer:
            release(container)
            report = tracer.report()
    assert [(row["pid"], row["name"]) for row in report["processes"]] == [(pid, "actor")]
    assert by_name(report["phases"])["in-library"]["cpu_s"] == near(0.05)


@pytest.mark.noisy
def test_field_case_tracer_and_target_inside_a_pid_namespace(actor):
    text = f"echo $$; exec {actor} phase inside burn 0.1 phase end"
    report, (pid,) = output_of(*OWN_PIDS, JTRACE, "run", "--json", "-", "--", "sh", "-c", text)
    assert [process["pid"] for process in report["processes"]] == [int(pid)]
    assert by_name(report["phases"])["inside"]["cpu_s"] == near(0.1)


@pytest.mark.parametrize("has_hosts_sys", [True, False], ids=["host-sys", "own-sys"])
def test_a_tracer_in_a_container_watches_the_host(plain_actor, new_cgroup, tmp_path, has_hosts_sys):
    own, neighbour = new_cgroup(), new_cgroup()
    zone = Zone(tmp_path / "simulated", "intel-rapl:0", "package-0")
    (host := tmp_path / "host-sys").mkdir()
    text = f"""
        mount --{"rbind" if has_hosts_sys else "bind"} /sys {host}
        mount --bind {tmp_path}/simulated/class {host}/class
        mount -t sysfs none /sys
        mount -t cgroup2 none /sys/fs/cgroup
        exec {JTRACE} attach --all --duration 0.3 --sysfs {host} --json -
    """
    enter = f'echo $$ > {own}/cgroup.procs; exec "$@"'
    busy = "enter {cgroup}/cgroup.procs name jt-neighbour say ready burn 60"
    with started(*script(plain_actor, busy, cgroup=neighbour)) as other, drawing(zone, lambda: 10):
        other.stdout.readline()
        report, _ = output_of(
            "sh", "-ec", enter, "sh", *OWN_PIDS, "--cgroup", "--net", "sh", "-ec", text
        )
    assert report["energy"]["basis"] == "measured"
    (tracer,) = (row for row in report["processes"] if row["pid"] == 1)
    other = by_name(report["processes"])["jt-neighbour"]
    assert other["pid"] is None
    assert other["cpu_s"] > 0
    cgroups = (f"/{own.name}", f"/{neighbour.name}") if has_hosts_sys else ("/", "(unknown)")
    assert (tracer["cgroup"], other["cgroup"]) == cgroups
    assert has_note(report, "listed as (unknown)") != has_hosts_sys
    beside_it = [row for row in report["processes"] if row["cgroup"] == tracer["cgroup"]]
    assert all(row["pid"] for row in beside_it)


@pytest.mark.parametrize("layout", ["v2", "hybrid", "v1"])
@pytest.mark.noisy
def test_each_layout_names_cgroups_that_come_and_go(plain_actor, new_cgroup, tmp_path, layout):
    """Only the layout's own hierarchies can be reached. The others stay mounted, under a cover."""
    made = {} if layout == "v1" else {"v2": new_cgroup()}
    made |= {} if layout == "v2" else {"v1": new_cgroup("cgroup", "cpuacct")}
    mounts = (
        f"mkdir {tmp_path}/{name}; mount --bind {top.parent} {tmp_path}/{name}"
        for name, top in made.items()
    )
    tops = [f"{tmp_path}/{name}/{top.name}" for name, top in made.items()]
    works = (
        f"mkdir {top}/brief; {plain_actor} enter {top}/brief/cgroup.procs burn 0.1 "
        f"enter {top}/cgroup.procs burn 0.05; rmdir {top}/brief"
        for top in tops
    )
    if layout == "hybrid" and "0::/\n" not in Path("/proc/self/cgroup").read_text():
        pytest.skip("the tests do not run at the root of cgroup v2")
    text = f'{"; ".join(mounts)}; mount -t tmpfs none /sys/fs/cgroup; exec "$@"'
    run = JTRACE, "run", "--json", "-", "--", "sh", "-ec", "; ".join(works)
    report, _ = output_of("unshare", "--mount", "sh", "-ec", text, "sh", *run)
    rows = by_name(report["cgroups"], "path")
    for top in made.values():
        assert rows[f"/{top.name}/brief"]["cpu_s"] == pytest.approx(0.1, abs=0.015)
        assert rows[f"/{top.name}"]["cpu_s"] == pytest.approx(0.05, abs=0.015)
    assert "(unknown)" not in rows


@pytest.mark.noisy
def test_field_case_only_cap_bpf_and_cap_perfmon(actor, new_cgroup):
    become = root_with_only("bpf", "perfmon")
    cgroup = new_cgroup()
    work = script(actor, "enter {cgroup}/cgroup.procs phase work burn 0.2 phase end", cgroup=cgroup)
    report, _ = output_of(*become, JTRACE, "run", "--json", "-", "--", *work)
    assert report["backend"] == "bpf"
    assert report["total"]["cpu_s"] == pytest.approx(0.2, abs=0.01)
    assert report["processes"][0]["cgroup"] == f"/{cgroup.name}"
    if has_note(report, "are not followed"):  # it depends on the kernel
        assert has_note(report, "CAP_SYS_ADMIN")
        assert [phase["name"] for phase in report["phases"]] == ["(start)"]
    else:
        assert by_name(report["phases"])["work"]["cpu_s"] == near(0.2)


def test_with_only_those_attach_finds_markers_or_says_why(actor, request):
    BECOME[:] = root_with_only("bpf", "perfmon")
    request.addfinalizer(BECOME.clear)
    with started(*script(actor, "say ready await phase work burn 0.05")) as target:
        target.stdout.readline()
        with attached("--pid", target.pid) as tracer:
            release(target)
            report = tracer.report()
    assert has_note(report, "CAP_SYS_PTRACE")
    assert ("work" in by_name(report["phases"])) != has_note(report, "CAP_SYS_ADMIN")
