import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.machine import NOBODY
from support.running import JTRACE, assert_one_line_error, has_note, jtrace, script, started, trace
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

METRICS = {
    "cpu_s",
    "energy_j",
    "gpu_energy_j",
    "page_faults",
    "context_switches",
    "peak_rss_bytes",
    "read_bytes",
    "write_bytes",
    "counters",
}


def test_the_report_has_the_keys_of_the_contract(actor):
    report = trace(actor, "phase", "one")
    assert (report["schema"], report["backend"], report["exit_code"], report["zones"]) == (
        1,
        "bpf",
        0,
        [],
    )
    assert {"host", "started_at", "wall_s", "lost", "notes"} <= report.keys()
    assert report["total"].keys() >= METRICS
    assert report["phases"][0].keys() >= METRICS | {"name", "count", "wall_s", "machine_energy_j"}
    assert report["processes"][0].keys() >= METRICS | {"pid", "name", "cgroup", "exited"}
    assert report["cgroups"][0].keys() >= METRICS | {"path"}
    assert report["total"]["gpu_energy_j"] is None


def test_streams_and_exit_code_pass_through():
    result = jtrace("run", "--", "sh", "-c", "cat; echo oops >&2; exit 7", input="in\n")
    assert (result.returncode, result.stdout) == (7, "in\n")
    assert result.stderr.startswith("oops\n")
    assert "exit code 7" in result.stderr


def test_the_command_gets_the_descriptors_and_signals_that_jtrace_got():
    look = ["sh", "-c", "grep -E 'SigBlk|SigIgn' /proc/self/status; ls /proc/self/fd"]
    prepare = ["sh", "-c", 'trap "" HUP INT; exec "$@" 7</dev/null', "sh"]
    plain, traced = (
        subprocess.run(
            [*prepare, *wrapper, *look], capture_output=True, text=True, check=True
        ).stdout
        for wrapper in ([], [JTRACE, "run", "--"])
    )
    assert traced == plain


def test_a_command_killed_by_a_signal_is_still_reported():
    assert trace("sh", "-c", "kill -9 $$", exit_code=137)["exit_code"] == 137


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_signals_reach_the_command(plain_actor, number):
    command = [JTRACE, "run", "--json", "-", "--", *script(plain_actor, "say ready await")]

    def heed_signal():
        signal.signal(number, signal.SIG_DFL)

    with started(*command, stderr=subprocess.DEVNULL, preexec_fn=heed_signal) as tracer:
        tracer.stdout.readline()
        tracer.send_signal(number)
        assert json.loads(tracer.stdout.readline())["exit_code"] == 128 + number
        assert tracer.wait() == (-number if number == signal.SIGINT else 128 + number)


def test_ctrl_c_reaches_the_command_once():
    count_interrupts = (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); print('ready'); "
        "signal.sigwait([2]); print('twice' if signal.sigtimedwait([2], 0.5) else 'once')"
    )
    with on_terminal(JTRACE, "run", "--", sys.executable, "-c", count_interrupts) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.finish() == 0
    assert b"once\r\n" in terminal.output
    assert b"PROCESS" in terminal.output


def test_commands_that_cannot_start_fail_as_in_a_shell(tmp_path):
    (tmp_path / "data").write_text("true\n")
    (tmp_path / "broken").write_text("#!/no/such/interpreter\n")
    (tmp_path / "broken").chmod(0o755)
    assert_one_line_error(jtrace("run", "--", "no-such-command"), 127, "no-such-command")
    assert_one_line_error(jtrace("run", "--", ""), 127, "not found")
    assert_one_line_error(jtrace("run", "--", tmp_path / "broken"), 127, "interpreter")
    assert_one_line_error(jtrace("run", "--", tmp_path / "data"), 126, "chmod +x")
    assert_one_line_error(jtrace("run", "--", tmp_path), 126, "executable file")


def test_a_script_without_a_first_line_runs_in_sh(tmp_path):
    (tmp_path / "bare").write_text("exit 3\n")
    (tmp_path / "bare").chmod(0o755)
    assert jtrace("run", "--", tmp_path / "bare").returncode == 3


def test_a_hand_off_to_a_daemon_is_noted(tmp_path):
    client = tmp_path / "docker"
    client.write_text("#!/bin/sh\n")
    client.chmod(0o755)
    report = trace("sh", "-c", f"{client} run image; true")
    assert has_note(report, "not counted")
    assert has_note(report, "jtrace attach")
    assert not has_note(trace("true"), "not counted")


def test_descendants_that_outlive_the_command_are_noted(plain_actor):
    assert has_note(trace(*script(plain_actor, "fork [ sleep 0.5 ] sleep 0.1")), "outlived")


class TestOutputFile:
    def test_a_bad_path_is_refused_before_the_command_starts(self, tmp_path):
        for path in (tmp_path / "missing" / "report.json", tmp_path, ""):
            result = jtrace("run", "--json", path, "--", "touch", tmp_path / "ran")
            assert_one_line_error(result, 125, "cannot write")
        assert not list(tmp_path.iterdir())

    def test_a_failure_leaves_files_as_they_were(self, tmp_path):
        (tmp_path / "old.json").write_text("precious")
        for name in ("old.json", "new.json"):
            assert (
                jtrace("run", "--json", tmp_path / name, "--", "no-such-command").returncode == 127
            )
        assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
            "old.json": "precious"
        }

    def test_it_replaces_a_longer_file_and_survives_removal(self, tmp_path):
        path = tmp_path / "report.json"
        for command in (["true"], ["rm", path]):
            path.write_text("x" * 100_000)
            jtrace("run", "--json", path, "--", *command)
            assert json.loads(path.read_text())["exit_code"] == 0

    def test_a_full_disk_still_gives_the_table(self):
        result = jtrace("run", "--json", "/dev/full", "--", "true")
        assert result.returncode == 125
        assert "PROCESS" in result.stderr
        assert "No space left" in result.stderr.splitlines()[-1]


class TestUnderSudo:
    @pytest.fixture(autouse=True)
    def _called_by_nobody(self, monkeypatch):
        monkeypatch.setenv("SUDO_UID", str(NOBODY))
        monkeypatch.setenv("SUDO_GID", str(NOBODY))

    def test_the_command_and_the_file_are_the_users(self, public_folder):
        (folder := public_folder / "nobodys").mkdir()
        os.chown(folder, NOBODY, NOBODY)
        path = folder / "report.json"
        result = jtrace(
            "run", "--json", path, "--", "sh", "-c", "id -u; id -G; echo $USER", cwd="/"
        )
        assert result.stdout.split() == [str(NOBODY), str(NOBODY), "nobody"]
        assert (path.stat().st_uid, path.stat().st_gid) == (NOBODY, NOBODY)

    def test_use_root_keeps_root(self, tmp_path):
        path = tmp_path / "report.json"
        assert jtrace("run", "--use-root", "--json", path, "--", "id", "-u").stdout == "0\n"
        assert path.stat().st_uid == 0

    def test_markers_work_and_the_loader_is_quiet(self, actor):
        result = jtrace("run", "--", "sh", "-c", f"{actor} phase marked; true", cwd="/")
        assert "marked  " in result.stderr
        assert "ld.so" not in result.stderr

    def test_root_does_not_write_through_a_link_that_the_user_could_not(
        self, tmp_path, public_folder
    ):
        victim, link = tmp_path / "victim", public_folder / "planted.json"
        victim.write_text("precious")
        link.symlink_to(victim)
        assert_one_line_error(jtrace("run", "--json", link, "--", "true"), 125, "cannot write")
        assert victim.read_text() == "precious"


def test_python_m_loads_nothing_from_the_working_folder(tmp_path):
    for module in ("argparse", "json", "socket", "ctypes", "opcode", "__future__"):
        Path(tmp_path, f"{module}.py").write_text("raise SystemExit('planted code ran')")
    command = [sys.executable, "-m", "jtrace", "run", "--json", os.devnull, "--", "true"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
