"""The real programs, on a pseudo-terminal and the real kernel."""

import json
import re
import signal
import termios

import pytest

from support.running import (
    JTRACE,
    assert_one_line_error,
    by_name,
    by_path,
    checked,
    jtrace,
    script,
    started,
)
from support.terminal import on_terminal

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.alone]


def assert_restored(terminal):
    assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO
    for mode in (b"1049", b"1000"):  # the other screen, and the mouse
        assert terminal.output.rfind(b"\x1b[?%sl" % mode) > terminal.output.rfind(
            b"\x1b[?%sh" % mode
        )
    assert b"Traceback" not in terminal.output


@pytest.mark.parametrize(
    "ending", ["\x03", signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT], ids=repr
)
@pytest.mark.whole_machine
def test_top_restores_the_terminal(ending):
    with on_terminal(JTRACE, "top") as terminal:
        terminal.expect("POWER")
        if isinstance(ending, str):
            terminal.type(ending)
        else:
            terminal.process.send_signal(ending)
        assert terminal.finish() == 0
        assert_restored(terminal)


@pytest.mark.whole_machine
def test_top_finds_a_phase_opens_its_process_and_records(
    zoned_actor, private_copy, tmp_path, monkeypatch
):
    monkeypatch.setenv("NO_COLOR", "1")
    text = """
        name busy-one phase crunch thread [ name helper await ]
        say ready repeat 9000 [ zone chew [ burn 0.01 ] ]
    """
    with started(*script(private_copy(zoned_actor), text)) as target:
        target.stdout.readline()
        with on_terminal(JTRACE, "top", "--interval", "0.2") as terminal:
            terminal.expect("crunch")
            for keys, answer in (
                ("/", "Filter:"),
                ("busy-one\r", "filter: busy-one"),
                ("r", "Record to:"),
                (f"{tmp_path}/r\r", "REC"),
                ("\r", "chew"),
                ("", "helper"),
                ("r", "The recording is in"),
            ):
                terminal.type(keys)
                terminal.expect(answer)
            terminal.type("q")
            assert terminal.finish() == 0
            assert_restored(terminal)
    codes = {
        code
        for codes in re.findall(rb"\x1b\[([\d;]*)m", terminal.output)
        for code in codes.split(b";")
    }
    assert not {code for code in codes if re.fullmatch(rb"[349][0-8]", code)}
    report = checked(json.loads(jtrace("report", tmp_path / "r", "--format", "json").stdout))
    assert by_name(report["processes"], "pid")[target.pid]["name"] == "busy-one"
    assert by_path(report)["chew"]["count"] > 0
    with on_terminal(JTRACE, "top", "--replay", tmp_path / "r") as terminal:
        terminal.expect("busy-one")
        terminal.process.terminate()
        assert terminal.finish() == 0
        assert_restored(terminal)


def test_run_keeps_the_commands_output_for_afterwards(actor, tmp_path):
    gate = tmp_path / "gate"
    text = f"""
        echo early; {actor} phase first burn 0.05
        until [ -e {gate} ]; do sleep 0.05; done; echo late >&2; exit 7
    """
    with on_terminal(JTRACE, "run", "--tui", "--", "sh", "-c", text, columns=80) as terminal:
        terminal.expect("target")
        terminal.type("3")
        terminal.expect("first")
        assert b"early\r\n" not in terminal.output
        terminal.type("q")
        terminal.expect("the command goes on")
        gate.touch()
        assert terminal.finish() == 7
        assert_restored(terminal)
    assert re.search(rb"1049l.*early\r\n.*late\r\n.*PHASE.*first", terminal.output, re.DOTALL)


def test_run_says_that_a_command_is_missing():
    with on_terminal(JTRACE, "run", "--tui", "--", "/no/such/command") as terminal:
        assert terminal.finish() == 127
        assert_restored(terminal)
    assert b"not found" in terminal.output.rpartition(b"1049l")[2]


def test_attach_reports_when_its_target_ends(plain_actor):
    with (
        started(*script(plain_actor, "name lone await")) as target,
        on_terminal(JTRACE, "attach", "--tui", "--pid", target.pid) as terminal,
    ):
        terminal.expect("POWER")
        target.kill()
        assert terminal.finish() == 0
        assert_restored(terminal)
    assert re.search(rb"1049l.*PROCESS.*lone", terminal.output, re.DOTALL)


def test_with_no_terminal_each_points_to_json():
    for command, exit_code in (("top", 1), ("attach --all --tui", 1), ("run --tui -- true", 125)):
        assert_one_line_error(jtrace(*command.split()), exit_code, "needs a terminal", "--json")


def test_a_brief_recording_goes_to_the_home_folder_after_a_bad_path(
    plain_actor, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SUDO_UID", raising=False)
    with (
        started(*script(plain_actor, "await")) as target,
        on_terminal(JTRACE, "attach", "--pid", str(target.pid), "--tui") as terminal,
    ):
        terminal.expect("POWER")
        for path, answer in (("~/no/r", "cannot write"), ("~/r", "Recording to")):
            terminal.output = b""
            terminal.type("r")
            terminal.expect("Record to:")
            terminal.type(f"{path}\r")
            terminal.expect(answer)
        terminal.type("r")
        terminal.expect("The recording is in")
        terminal.type("q")
        assert terminal.finish() == 0
    assert jtrace("report", tmp_path / "r").returncode == 0
