"""`-o`, against the real kernel."""

import json
import os
import signal
import subprocess
import time

import pytest

from support.gpus import Driver, gpu_program
from support.machine import root_with_only
from support.rapl import Zone, drawing
from support.running import (
    JTRACE,
    assert_one_line_error,
    attached,
    checked,
    has_note,
    jtrace,
    script,
    started,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("kernel")

NOBODY = 65534


def reported(path, *options):
    result = jtrace("report", path, "--format", "json", *options)
    assert result.returncode == 0, result.stderr
    return checked(json.loads(result.stdout))


def test_a_replay_gives_the_same_report_with_every_sensor(tmp_path, build, monkeypatch):
    Driver(build("nvml", "-shared", "-fPIC"), tmp_path / "driver", monkeypatch)
    code = """
        for number in range(30):
            with jtrace.phase(f"phase {number % 3}"), jtrace.zone("step", bytes=10):
                work(0.01)
                if not os.fork():
                    os._exit(0)
                os.wait()
        os._exit(3)
    """
    path, live = tmp_path / "r.jtrace", tmp_path / "live.json"
    options = ["--sysfs", tmp_path, "--meter-command", "echo 80 # secret", "-e", "page-faults"]
    with drawing(Zone(tmp_path, "intel-rapl:0", "package-0"), lambda: 20, step_s=0.03):
        result = jtrace("run", "-o", path, "--json", live, *options, "--", *gpu_program(code))
    report = json.loads(live.read_text())
    assert report["exit_code"] == 3
    assert all(report[key] for key in ("zones", "gpus", "meters"))
    assert report["energy"]["basis"] == "measured"
    assert reported(path) == report
    assert jtrace("report", path).stdout == result.stderr.removeprefix("\n")
    assert path.stat().st_mode & 0o777 == 0o600
    assert "secret" not in json.dumps(report)
    assert reported(path, "--idle-watts", "5")["energy"]["idle_w"] == 5


def test_so_does_one_of_attach(tmp_path, actor):
    text = "fork [ await ] say ready repeat 9000 [ phase a burn 0.02 phase b sleep 0.02 ]"
    with started(*script(actor, text)) as target:
        target.stdout.readline()
        with attached("--pid", target.pid, "--duration", "0.3", "-o", tmp_path / "r") as tracer:
            live = tracer.report()
    assert len(live["processes"]) == 2
    assert reported(tmp_path / "r") == live


@pytest.mark.whole_machine
def test_and_one_of_top_which_needs_no_root(tmp_path):
    path = tmp_path / "r"
    live = jtrace("top", "--json", "-", "--count", "3", "--interval", "0.1", "-o", path).stdout
    no_privilege = [*root_with_only(), JTRACE]
    replay = subprocess.run(
        [*no_privilege, "top", "--replay", path, "--json", "-"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert (replay.stdout, len(live.splitlines())) == (live, 3)
    assert_one_line_error(jtrace("top", "--replay", path), 1, "needs a terminal", "--json")
    assert_one_line_error(jtrace("top", "--replay", path, "--energy", "off"), 2, "a live trace")


def test_an_existing_file_is_kept_unless_forced_and_the_trace_begins(tmp_path):
    path, ran = tmp_path / "r", tmp_path / "ran"
    path.write_text("precious")
    assert_one_line_error(jtrace("run", "-o", path, "--", "touch", ran), 125, "--force")
    assert jtrace("run", "-o", path, "--force", "--", "/no/such/command").returncode == 127
    assert (path.read_text(), list(tmp_path.iterdir())) == ("precious", [path])
    assert jtrace("run", "-o", path, "--force", "--", "true").returncode == 0
    assert (reported(path)["exit_code"], list(tmp_path.iterdir())) == (0, [path])


@pytest.mark.parametrize(
    ("path", "words"), [("/dev/null", "regular"), ("/no/such/r", "cannot write"), ("-", "stream")]
)
def test_a_bad_path_is_refused_first(path, words):
    result = jtrace("run", "-o", path, "--force", "--", "echo", "ran")
    assert_one_line_error(result, 125, words)
    assert result.stdout == ""


@pytest.mark.noisy
def test_after_kill_9_all_but_the_last_second_opens(tmp_path, plain_actor):
    path = tmp_path / "r"
    with (
        started(plain_actor, "await") as target,
        attached("--pid", target.pid, "-o", path) as tracer,
    ):
        began = time.monotonic()
        wait_until(lambda: jtrace("report", path).returncode == 0)  # it opens while it is written
        time.sleep(max(0, began + 2.6 - time.monotonic()))
        tracer.process.send_signal(signal.SIGKILL)
        lived_s = time.monotonic() - began
        tracer.process.wait()
    report = reported(path)
    assert report["wall_s"] > lived_s - 1.2
    assert has_note(report, "no ending")


def test_a_full_disk_costs_only_the_rest_of_the_recording(tmp_path, plain_actor):
    (tmp_path / "disk").mkdir()
    text = """
        mount -t tmpfs -o size=64k none disk
        "$0" run -o disk/r --interval 0.01 --json live.json -- "$1" sleep 3
        code=$?; cp disk/* .; exit $code
    """
    command = ["unshare", "--mount", "sh", "-c", text, JTRACE, plain_actor]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 125
    assert "full), so the recording ends after" in result.stderr.splitlines()[-1]
    assert json.loads((tmp_path / "live.json").read_text())["wall_s"] > 3
    told_s = float(result.stderr.split("ends after ")[1].split()[0])
    assert reported(tmp_path / "r")["wall_s"] == pytest.approx(told_s, abs=0.06)


def test_it_needs_no_locks_and_no_shared_memory_as_on_nfs(tmp_path, build, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(build("no_locks", "-shared", "-fPIC")))
    result = jtrace("run", "-o", tmp_path / "r", "--", "sh", "-c", "sleep 0.1; ls", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "r\n")
    assert reported(tmp_path / "r")["exit_code"] == 0


def test_under_sudo_the_file_is_the_users(tmp_path, public_folder, monkeypatch):
    (own := public_folder / "nobodys-recordings").mkdir(0o700)
    os.chown(own, NOBODY, NOBODY)
    monkeypatch.setenv("SUDO_UID", str(NOBODY))
    monkeypatch.setenv("SUDO_GID", str(NOBODY))
    assert jtrace("run", "-o", path := own / "r", "--", "true", cwd="/").returncode == 0
    assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (NOBODY, 0o600)
    assert reported(path)["exit_code"] == 0
    result = jtrace("run", "-o", tmp_path / "r", "--", "true", cwd="/")
    assert_one_line_error(result, 125, "Permission denied", "--use-root")
    assert not list(tmp_path.iterdir())
