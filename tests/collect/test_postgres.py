import glob
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.machine import NOBODY, usage_s
from support.running import attached, by_path, jtrace, losses, started, wait_until


@pytest.fixture
def postgres(new_cgroup, public_folder):
    """A private copy of the server, in a cgroup of its own, on a Unix socket only."""
    installed = glob.glob("/usr/lib/postgresql/*/bin/initdb") or [shutil.which("initdb")]
    programs = Path(max(installed)).resolve().parent
    cgroup, folder = new_cgroup(), Path(tempfile.mkdtemp(dir=public_folder))
    os.chown(folder, NOBODY, NOBODY)
    as_nobody = {"user": NOBODY, "group": NOBODY, "cwd": folder}
    initdb = [programs / "initdb", "--no-sync", "--no-locale", "-U", "bench", "data"]
    subprocess.run(initdb, check=True, capture_output=True, **as_nobody)
    copy = shutil.copy(programs / "postgres", folder)
    server = [copy, "-D", "data", "-k", folder, "-h", "", "-F", "--log_statement=all"]
    gate = ["sh", "-c", 'read go; exec "$@" 2>log', "sh"]
    with started(*gate, *server, **as_nobody) as process:
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        process.stdin.write("\n")
        process.stdin.flush()

        def client(name, *arguments):
            command = [programs / name, "-h", folder, "-U", "bench", *arguments, "postgres"]
            return subprocess.run(command, capture_output=True).returncode

        def queries():
            return (folder / "log").read_text().count("LOG:  statement: ")

        try:
            wait_until(lambda: not client("pgbench", "-i"))
            yield SimpleNamespace(pid=process.pid, cgroup=cgroup, client=client, queries=queries)
        finally:
            process.send_signal(signal.SIGINT)  # its children have sessions of their own
            process.wait(60)


def benchmark(postgres, *arguments):
    for mode in ([], ["--connect"]):  # the second forks a back end for each transaction
        assert not postgres.client("pgbench", "-c", "4", *arguments, *mode)


def test_it_matches_its_cgroup(postgres):
    with attached("--cgroup", postgres.cgroup) as tracer:
        before_s = usage_s(postgres.cgroup)
        benchmark(postgres, "-T", "2")
        used_s = usage_s(postgres.cgroup) - before_s
        report = tracer.report(signal.SIGINT)
    assert used_s > 0.5
    assert report["total"]["cpu_s"] == pytest.approx(used_s, rel=0.02)
    assert {process["name"] for process in report["processes"]} == {"postgres"}
    assert not losses(report)


def test_its_own_probes_count_the_queries_in_its_log(postgres):
    if "postgresql:query__start" not in (listing := jtrace("probes", "--pid", postgres.pid)).stdout:
        notes = subprocess.check_output(["readelf", "-n", f"/proc/{postgres.pid}/exe"], text=True)
        assert "query__start" not in notes, listing
        pytest.skip("this PostgreSQL was built without probes")
    zone = "query=postgresql:query__start,query__done"
    with attached("--pid", postgres.pid, "--zone-usdt", zone) as tracer:
        before = postgres.queries()
        benchmark(postgres, "-t", "50")
        # An error jumps over query__done.
        postgres.client("psql", "-X", "-c", "select 1/0", "-c", "select 1", "-c", "select 2/0")
        logged = postgres.queries() - before
        report = tracer.report(signal.SIGINT)
    (query,) = by_path(report).values()
    assert logged > 2800
    assert (query["count"], query["unfinished"]) == (logged, 2)
    assert 0 < query["cpu_s"] < report["total"]["cpu_s"]
