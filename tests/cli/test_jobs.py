"""A job's ranks, from a launcher to the merged report."""

import csv
import io
import json
import os
import shutil
import subprocess

import pytest

from support.jobs import rank_file
from support.rapl import Zone, drawing
from support.running import JTRACE, assert_one_line_error, by_name, checked, jtrace

# In a network of its own, the launcher's ports are on loopback alone.
ON_LOOPBACK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]


@pytest.mark.usefixtures("kernel")
@pytest.mark.noisy
def test_four_ranks_of_a_real_mpirun(build, tmp_path):
    if not shutil.which("mpirun.mpich"):
        pytest.skip("MPICH is not installed")
    program = build("mpi_rank", "-Wl,--no-as-needed", "-l:libmpich.so.12")
    rank = [JTRACE, "run", "--sysfs", tmp_path, "--idle-watts", "10", "-o", "job-%h-%p.jtrace"]
    with drawing(Zone(tmp_path, "intel-rapl:0", "package-0"), lambda: 50):
        launched = subprocess.run(
            [
                *ON_LOOPBACK,
                "mpirun.mpich",
                "-localhost",
                "127.0.0.1",
                "-n",
                "4",
                *rank,
                "--",
                program,
                "0.05",
            ],
            cwd=tmp_path,
            env=os.environ | {"UCX_TLS": "sm,self"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
    assert launched.returncode == 0, launched.stderr
    files, own_s = list(tmp_path.glob("job-*")), list(map(float, launched.stdout.split()))
    assert len(files) == len(own_s) == 4
    report = checked(json.loads(jtrace("report", *files, "--format", "json").stdout))
    assert report["total"]["cpu_s"] == pytest.approx(sum(own_s), rel=0.02)
    solve = by_name(report["phases"])["solve"]
    assert (solve["cpu_s"], solve["count"]) == (pytest.approx(0.5, rel=0.02), 4)
    assert [(row["name"], row["ranks"]) for row in report["hosts"]] == [(os.uname().nodename, 4)]
    assert report["energy"]["machine_j"] == pytest.approx(50 * report["wall_s"], rel=0.1)


@pytest.mark.usefixtures("kernel")
def test_the_name_of_a_recording_expands(tmp_path):
    command = ["-o", "%h-%p-%%p-%x", "--", "sh", "-c", "echo $PPID"]
    pid = jtrace("run", *command, cwd=tmp_path).stdout.strip()
    assert os.listdir(tmp_path) == [f"{os.uname().nodename}-{pid}-%p-%x"]


@pytest.fixture
def files(tmp_path):
    return [
        rank_file(tmp_path, "<b>n1\x1b", 0, ["load", "solve"]),
        rank_file(tmp_path, "n2", 0, ["load", "solve", "solve", "solve"]),
    ]


@pytest.mark.parametrize("kind", ["table", "markdown", "html"])
def test_each_page_has_the_hosts_and_their_imbalance(files, kind):
    text = jtrace("report", *files, "--format", kind).stdout
    assert all(words in text for words in ("n1\\", "n2", "+50.0%", "+33.3%"))
    assert "\x1b" not in text
    assert kind != "html" or "<b>n1" not in text


def test_csv_has_them_and_json_reads_back(files, tmp_path):
    text = jtrace("report", *files, "--format", "csv").stdout
    rows = [row for row in csv.DictReader(io.StringIO(text)) if row["scope"] == "host"]
    assert [(r["cpu_s"], r["machine_j"], r["energy_basis"]) for r in rows] == [
        ("2.0", "60.0", "measured"),
        ("4.0", "120.0", "measured"),
    ]
    merged = tmp_path / "merged.json"
    merged.write_text(jtrace("report", *files, "--format", "json").stdout)
    assert (
        jtrace("report", merged, "--format", "csv").stdout.split("\n")[2:] == text.split("\n")[2:]
    )
    assert_one_line_error(jtrace("report", merged, files[0]), 1, "merged already")
    assert_one_line_error(jtrace("report", merged, "--format", "perfetto"), 2, "one timeline")


@pytest.mark.parametrize(
    ("more", "exit_code", "words"),
    [
        (["--format", "perfetto"], 2, "perfetto needs one timeline"),
        (["--from", "1"], 2, "--from needs one timeline"),
        (["-"], 1, "not a regular file"),
        (["missing.jtrace"], 1, "missing.jtrace"),
    ],
)
def test_refusals(files, more, exit_code, words):
    assert_one_line_error(jtrace("report", *files, *more), exit_code, words)
