"""Signals and job control must go under `run` as they go without it."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from support.faults import is_stopped
from support.running import JTRACE, jtrace, started, wait_until
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

CTRL_C, CTRL_Z = "\x03", "\x1a"
# jtrace passes signals on in order, so all that came before this one have been dealt with.
LAST = signal.SIGRTMAX
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, LAST})
LISTENER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
exec(sys.argv[1])
print(os.getpid(), flush=True)
while True:
    print(signal.sigwaitinfo(signal.valid_signals()).si_signo, flush=True)
"""


class Listener:
    """A command under jtrace that prints each signal that it gets."""

    def __init__(self, tracer):
        self.tracer = tracer
        self.pid = int(tracer.stdout.readline())

    def next(self):
        return int(self.tracer.stdout.readline())

    def rest(self):
        self.tracer.send_signal(LAST)
        return list(iter(self.next, LAST))

    def everyone(self):
        return [
            self.tracer.pid,
            *(child.pid for child in psutil.Process(self.tracer.pid).children()),
        ]


@contextmanager
def listening(first=""):
    command = JTRACE, "run", "--", sys.executable, "-c", LISTENER, first
    with started(*command, stderr=subprocess.DEVNULL) as tracer:
        listener = Listener(tracer)
        try:
            yield listener
        finally:
            os.kill(listener.pid, signal.SIGKILL)


def to_jtrace(listener, number):
    os.kill(listener.tracer.pid, number)


def to_the_group(listener, number):
    os.killpg(listener.tracer.pid, number)


def to_each_process(listener, number):
    for pid in listener.everyone():
        os.kill(pid, number)


def to_each_process_backwards(listener, number):
    for pid in reversed(listener.everyone()):
        os.kill(pid, number)


def as_timeout_does(listener, number):
    to_jtrace(listener, number)
    to_the_group(listener, number)


@pytest.mark.parametrize(
    ("send", "first"),
    [
        (to_jtrace, ""),
        (to_the_group, ""),
        (to_each_process, ""),
        pytest.param(to_each_process_backwards, "", marks=pytest.mark.slow),
        pytest.param(to_the_group, "os.setpgrp()", marks=pytest.mark.slow),
        (to_each_process, "os.setsid()"),
    ],
)
def test_every_signal_arrives_once(send, first):
    with listening(first) as listener:
        # Apart, as SIGCONT discards a pending stop.
        for numbers in ([n for n in CATCHABLE if n != signal.SIGCONT], [signal.SIGCONT]):
            for number in numbers:
                send(listener, number)
            assert sorted(listener.next() for _ in numbers) == numbers
            assert listener.rest() == []


def test_a_signal_to_jtrace_and_then_to_its_group_is_one():
    with listening() as listener:
        as_timeout_does(listener, signal.SIGTERM)
        assert listener.rest() == [signal.SIGTERM]


def test_real_time_signals_queue_whichever_way_they_come():
    with listening() as listener:
        for send in [to_jtrace, to_the_group, to_the_group] * 20:
            send(listener, signal.SIGRTMIN)
        assert listener.rest() == [signal.SIGRTMIN] * 60


def test_a_signal_during_start_up_is_there_before_the_command_runs():
    def be_signalled():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        os.spawnlp(os.P_WAIT, "kill", "kill", "-HUP", str(os.getpid()))

    result = jtrace("run", "--", "grep", "ShdPnd", "/proc/self/status", preexec_fn=be_signalled)
    assert int(result.stdout.split()[1], 16) == 1 << (signal.SIGHUP - 1)


@pytest.mark.slow
def test_a_queued_signal_keeps_its_value():
    code = (
        "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [40]); print(flush=True); "
        "print(signal.sigwaitinfo([40]).si_status)"  # the value lies where a child's status does
    )
    with started(JTRACE, "run", "--", sys.executable, "-c", code) as tracer:
        tracer.stdout.readline()
        subprocess.run(["kill", "-s", "40", "--queue", "1234", str(tracer.pid)], check=True)
        assert tracer.stdout.readline() == "1234\n"


def test_only_jtrace_goes_by_its_name():
    """Else `pkill jtrace` would look like a signal to every process, and not be passed on."""
    with listening() as listener:
        processes = list(map(psutil.Process, listener.everyone()))
        assert [each.pid for each in processes if "jtrace" in each.name()] == [listener.tracer.pid]
        titles = [" ".join(each.cmdline()).replace(sys.executable, "") for each in processes]
        assert sum("jtrace" in title for title in titles) == 1


@pytest.mark.slow
def test_no_helper_outlives_a_killed_jtrace():
    with listening() as listener:
        helpers = set(listener.everyone()) - {listener.pid, listener.tracer.pid}
        helpers = list(map(psutil.Process, helpers))
        listener.tracer.kill()
        wait_until(lambda: all(map(has_exited, helpers)))
        os.kill(listener.pid, signal.SIGUSR1)
        assert listener.next() == signal.SIGUSR1


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("options", [[], ["--repeat", "2"]])
@pytest.mark.parametrize(
    ("name", "ending"), [("INT", (os.CLD_KILLED, signal.SIGINT)), ("SEGV", (os.CLD_EXITED, 139))]
)
def test_jtrace_dies_of_sigint_alone(tmp_path, options, name, ending):
    crash = "sh", "-c", f"ulimit -c 0; kill -{name} $$"
    with started(JTRACE, "run", *options, "--json", "report", "--", *crash, cwd=tmp_path) as tracer:
        status = os.waitid(os.P_PID, tracer.pid, os.WEXITED | os.WNOWAIT)
    assert (status.si_code, status.si_status) == ending
    exit_code = json.loads((tmp_path / "report").read_text())["exit_code"]
    assert exit_code == 128 + signal.Signals[f"SIG{name}"]


def test_an_exit_code_that_looks_like_a_signal_stays_an_exit_code():
    assert jtrace("run", "--", "sh", "-c", "exit 130").returncode == 130


@pytest.mark.parametrize(
    "changes",
    [
        ["--default-signal"],
        ["--ignore-signal=PIPE,XFSZ,CHLD,INT,TSTP,RTMIN", "--block-signal=USR1,TERM,CONT"],
    ],
)
def test_each_run_inherits_what_jtrace_did(changes):
    look = ["grep", "-hE", "^(Sig(Blk|Ign)|Umask|Max|HOME=|LC_|JTRACE)", "-a"]
    look += [f"/proc/self/{name}" for name in ("status", "limits", "environ")]
    prepare = ["sh", "-c", 'umask 027; ulimit -Sn 500; exec "$@"', "sh", "env", "-i", *changes]
    plain, traced = (
        subprocess.run(
            [*prepare, "HOME=/h", *wrapper, *look], capture_output=True, check=True
        ).stdout
        for wrapper in ([], [JTRACE, "run", "--no-hold", "--repeat", "2", "--"])
    )
    assert traced == plain * 2


def test_the_launcher_finds_its_script_through_links(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "far").symlink_to(JTRACE)
    (tmp_path / "bin" / "near").symlink_to("../far")
    assert subprocess.check_output(["bin/near", "--version"], cwd=tmp_path).startswith(b"jtrace ")


@pytest.mark.parametrize("continued", ["the command", "jtrace"])
def test_jtrace_stops_and_goes_on_with_its_command(continued):
    command = "sh", "-c", "echo $$; kill -STOP $$; exit 3"
    with started(JTRACE, "run", "--", *command, stderr=subprocess.DEVNULL) as tracer:
        pid = int(tracer.stdout.readline())
        wait_until(lambda: is_stopped(tracer.pid))
        os.kill(tracer.pid if continued == "jtrace" else pid, signal.SIGCONT)
        assert tracer.wait(30) == 3


class Shell:
    """An interactive bash, which says when it has the terminal again."""

    def __init__(self, terminal):
        self._terminal = terminal

    def type(self, keys, until):
        self._terminal.output = b""
        self._terminal.type(keys)
        self._terminal.expect(until)
        return self._terminal.output.decode()


@pytest.fixture
def shell():
    variables = "PS1=outer> ", "HISTFILE=/dev/null", f"PATH={Path(JTRACE).parent}:/usr/bin:/bin"
    with on_terminal("env", *variables, "bash", "--norc", "-i") as terminal:
        terminal.expect("outer> ")
        try:
            yield Shell(terminal)
        finally:
            for process in psutil.Process(terminal.process.pid).children(recursive=True):
                if not has_exited(process):
                    process.kill()


def test_ctrl_c_ends_a_loop_of_runs(shell):
    loop = "for i in 1 2; do jtrace run -- sh -c 'echo up$0; exec sleep 9' $i; done"
    shell.type(f"bash -c {shlex.quote(loop)}\n", until="up1")
    assert "up2" not in shell.type(CTRL_C, until="outer> ")


@pytest.mark.parametrize(
    "handler",
    [
        "signal.SIG_DFL",
        # As node does.
        "lambda *_: (signal.signal(20, signal.SIG_DFL), os.kill(os.getpid(), 20))",
    ],
)
@pytest.mark.slow
def test_ctrl_z_and_fg(shell, handler):
    code = f"import os, signal; signal.signal(20, {handler}); print(6 * 7); print(input() * 3)"
    shell.type(f"jtrace run -- python -c '{code}'\n", until="42\r\n")
    assert "Stopped" in shell.type(CTRL_Z, until="outer> ")
    shell.type("fg\n", until="print(input")
    assert "ababab" in shell.type("ab\n", until="outer> ")


def test_a_command_that_stops_only_itself_gives_the_prompt_back(shell):
    assert "Stopped" in shell.type("jtrace run -- sh -c 'kill -TSTP $$'\n", until="outer> ")
    assert "exit code 0" in shell.type("fg\n", until="outer> ")


@pytest.mark.slow
def test_a_command_that_ignores_ctrl_z_keeps_the_terminal(shell):
    text = "trap : TSTP; echo $((6 * 7)); until read x; do echo $((7 * 7)); done"
    shell.type(f"jtrace run -- sh -c '{text}'\n", until="42\r\n")
    assert "exit code 0" in shell.type(CTRL_Z + "\n", until="outer> ")


@pytest.mark.parametrize("options", ["", "--tokens"])
@pytest.mark.slow
def test_an_interactive_shell_has_job_control_and_can_be_suspended(shell, options):
    shown = shell.type(f"PS1=in'ner> ' jtrace run {options} -- bash --norc -i\n", until="inner> ")
    assert "no job control" not in shown
    shell.type("suspend\n", until="outer> ")
    shell.type("fg\n", until="inner> ")
    assert "exit code 5" in shell.type("exit 5\n", until="outer> ")


def test_a_pager_gets_its_keys_under_tokens(shell):
    shell.type("seq 1000 | jtrace run --tokens -- less\n", until="29\r\n")
    assert "exit code 0" in shell.type("q", until="outer> ")


@pytest.mark.slow
def test_curses_gets_its_keys_under_tokens(shell):
    """It sets the terminal's modes through standard output."""
    show = "(s.addstr(str(6 * 7) + chr(33)), s.getch())[1]"
    code = f"import curses, sys; sys.exit(curses.wrapper(lambda s: {show}))"
    shell.type(f"jtrace run --tokens -- python -c '{code}'; stty -a\n", until="42!")
    shown = shell.type("A", until="outer> ")
    assert ("exit code 65" in shown, " icanon" in shown, " echo " in shown) == (True, True, True)
