"""Views, and the status line, on a terminal that closes, stalls or sends keys in bursts."""

import json
import os
import shlex
import signal
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.running import JTRACE, script, started
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

RECORDING = Path(__file__).parents[1] / "store" / "recording-v1.jtrace"
REPLAY = (JTRACE, "top", "--replay", RECORDING)
PATIENCE_S = 20


@pytest.fixture
def attach(plain_actor, tmp_path):
    with started(*script(plain_actor, "await")) as target:
        yield JTRACE, "attach", "--pid", target.pid, "--json", tmp_path / "report.json"


@contextmanager
def viewing(*command):
    with on_terminal(*command) as terminal:
        terminal.expect("Processes")
        yield terminal


def hang_up(terminal):
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), terminal.fd)


def stall(terminal):
    """Stops its output, as Ctrl-S does."""
    with open(f"/proc/{terminal.process.pid}/fd/2", "wb", opener=_without_control) as theirs:
        termios.tcflow(theirs, termios.TCOOFF)


def _without_control(path, flags):
    return os.open(path, flags | os.O_NOCTTY)


def test_a_view_ends_with_its_terminal_even_if_it_ignores_sighup():
    with viewing("sh", "-c", 'trap "" HUP; exec "$@"', "sh", *REPLAY) as terminal:
        hang_up(terminal)
        assert terminal.process.wait(PATIENCE_S) == 0


def test_attach_still_writes_its_report_when_the_terminal_closes(attach):
    with viewing(*attach, "--tui") as terminal:
        stall(terminal)
        terminal.type("2131")
        hang_up(terminal)
        assert terminal.process.wait(PATIENCE_S) == 0
    assert json.loads(attach[-1].read_text())["wall_s"] > 0


def test_sigterm_ends_a_replay_on_a_stalled_terminal():
    with viewing(*REPLAY) as terminal:
        stall(terminal)
        terminal.type("21" * 50)
        terminal.process.terminate()
        assert terminal.process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize(("options", "words"), [(["--tui"], "POWER"), ([], "phase")])
def test_sigterm_gets_a_report_from_attach_on_a_stalled_terminal(attach, options, words):
    with on_terminal(*attach, *options) as terminal:
        terminal.expect(words)
        stall(terminal)
        terminal.process.terminate()
        assert terminal.process.wait(PATIENCE_S) == 0
    assert json.loads(attach[-1].read_text())["wall_s"] > 0


def test_sigterm_ends_a_view_on_a_terminal_that_tells_no_size():
    with on_terminal(*REPLAY, columns=0, rows=0) as terminal:
        terminal.expect("Processes")
        terminal.process.terminate()
        terminal.expect("\x1b[?1049l")
        assert terminal.finish() == 0


def test_sigterm_closes_the_view_of_a_command_that_goes_on(tmp_path):
    text = f"trap '' TERM; until [ -e {tmp_path}/gate ]; do sleep 0.05; done; exit 3"
    with viewing(JTRACE, "run", "--tui", "--", "sh", "-c", text) as terminal:
        terminal.expect("sleep")
        terminal.expect("POWER")
        terminal.process.terminate()
        terminal.expect("the command goes on")
        (tmp_path / "gate").touch()
        assert terminal.finish() == 3


def test_the_terminal_is_restored_after_a_sigcont_without_a_stop():
    """systemd and `timeout` send one after SIGTERM."""
    with viewing(*REPLAY) as terminal:
        terminal.output = b""
        terminal.process.send_signal(signal.SIGCONT)
        terminal.expect("Processes")
        terminal.process.terminate()
        assert terminal.finish() == 0
        assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO


def test_a_stopped_view_gives_the_terminal_back_and_returns():
    with viewing(*REPLAY) as terminal:
        terminal.process.send_signal(signal.SIGTSTP)
        os.waitpid(terminal.process.pid, os.WUNTRACED)
        assert termios.tcgetattr(terminal.fd)[3] & termios.ECHO
        terminal.expect("\x1b[?1049l")
        terminal.output = b""
        terminal.process.send_signal(signal.SIGCONT)
        terminal.expect("Processes")
        terminal.type("q")
        assert terminal.finish() == 0


@pytest.mark.parametrize("stop", [signal.SIGTSTP, signal.SIGSTOP], ids=repr)
def test_a_shell_can_kill_a_view_that_is_stopped(stop):
    with on_terminal("env", "HISTFILE=", "bash", "--norc", "-i") as terminal:
        terminal.type(shlex.join(map(str, REPLAY)) + "\n")
        terminal.expect("Processes")
        (view,) = psutil.Process(terminal.process.pid).children()
        try:
            view.send_signal(stop)
            terminal.expect("Stopped")
            terminal.type("kill %1\n")
            view.wait(PATIENCE_S)
        finally:
            with suppress(psutil.NoSuchProcess):
                view.kill()


@pytest.mark.parametrize(
    "burst", ["/python\r", "2/pyx\x7fthon\r", "/old\r/python\r", "\x1b[200~/python\x1b[201~\r"]
)
def test_a_burst_of_keys_reaches_the_filter(burst):
    with viewing(*REPLAY) as terminal:
        terminal.type(burst)
        terminal.expect("filter: python")
        terminal.type("q")
        assert terminal.finish() == 0


def test_bytes_that_are_not_utf8_are_passed_over():
    with viewing(*REPLAY) as terminal:
        os.write(terminal.fd, b"\xe9\xff")
        while b"Filter:" not in terminal.output:  # what is read along with them is lost
            assert terminal.process.poll() is None
            terminal.type("/")
            terminal._read()
