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
from support.running import attached, by_path, has_note, jtrace, losses, started, wait_until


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
            session = programs / "psql", "-XAt", "-h", folder, "-U", "bench", "postgres"
            yield SimpleNamespace(
                pid=process.pid, cgroup=cgroup, client=client, queries=queries, session=session
            )
        finally:
            process.send_signal(signal.SIGINT)  # its children have sessions of their own
            process.wait(60)


def benchmark(postgres, *arguments):
    for mode in ([], ["--connect"]):  # the second forks a back end for each transaction
        assert not postgres.client("pgbench", "-c", "4", *arguments, *mode)


@pytest.mark.noisy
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


@pytest.fixture
def query_zone(postgres):
    if "postgresql:query__start" not in (listing := jtrace("probes", "--pid", postgres.pid)).stdout:
        notes = subprocess.check_output(["readelf", "-n", f"/proc/{postgres.pid}/exe"], text=True)
        assert "query__start" not in notes, listing
        pytest.skip("this PostgreSQL was built without probes")
    return "--zone-usdt=query=postgresql:query__start,query__done"


def test_its_own_probes_count_the_queries_in_its_log(postgres, query_zone):
    with started(*postgres.session, stderr=subprocess.DEVNULL) as session:
        session.stdin.write("select 1;\n")
        session.stdin.flush()
        session.stdout.readline()
        with attached("--pid", postgres.pid, query_zone) as tracer:
            before = postgres.queries()
            # An error jumps over query__done.
            session.communicate("select 1;\n" * 2800 + "select 1/0;\nselect 1;\nselect 2/0;\n")
            logged = postgres.queries() - before
            report = tracer.report(signal.SIGINT)
    (query,) = by_path(report).values()
    assert (query["count"], query["unfinished"], logged) == (2803, 2, 2803)
    assert 0 < query["cpu_s"] < report["total"]["cpu_s"]


def test_new_back_ends_are_followed_and_their_first_moment_is_noted(postgres, query_zone):
    with attached("--pid", postgres.pid, query_zone) as tracer:
        assert not postgres.client("psql", "-X", "-c", r"\! sleep 0.5", *["-c", "select 1"] * 3)
        report = tracer.report(signal.SIGINT)
    assert by_path(report)["query"]["count"] == 3
    assert has_note(report, "may be missing")
