"""Under the real sudo, a command gets the environment in which sudo was called."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from support.machine import NOBODY
from support.running import JTRACE, by_name, has_note, script, trace
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

# sudo's rules are replaced in a mount namespace of the test's own.
RULES = "Defaults env_reset, use_pty, !fqdn, secure_path=/opt/secure:/usr/bin:/bin\n"
RULES += "nobody ALL=(root) NOPASSWD:SETENV: ALL\n"
SHOW = ["run", "--no-hold", "--", "env", "-0"]


class Caller:
    """The user `nobody`, with a folder of programs on the PATH."""

    def __init__(self, folder, rules):
        self.folder = folder
        self._rules = rules
        self.variables = {
            "PATH": f"{folder}:/usr/bin:/bin",
            "HOME": "/home/elsewhere",
            "LD_LIBRARY_PATH": "/opt/lib",
            "PYTHONPATH": str(folder),
            "ODD name": "two\nlines=é",
        }

    def program(self, name, text, mode=0o755):
        (path := self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(mode)
        return path

    def sudo(self, *words):
        """The command line."""
        mount = f'mount --bind {self._rules} /etc/sudoers && cd / && exec "$@"'
        become = "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"
        variables = (f"{name}={value}" for name, value in self.variables.items())
        prefix = "unshare", "--mount", "sh", "-c", mount, "sh", *become, "env", "-i", *variables
        return [*prefix, "sudo", *map(str, words)]

    def output(self, *words):
        result = subprocess.run(
            self.sudo(*words), stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def environment(self, *words):
        return dict(entry.split("=", 1) for entry in self.output(*words).split("\0") if entry)


@pytest.fixture
def caller(public_folder, tmp_path):
    (folder := public_folder / tmp_path.name).mkdir()
    folder.chmod(0o755)
    (rules := tmp_path / "sudoers").write_text(RULES)
    rules.chmod(0o440)
    return Caller(folder, rules)


@pytest.mark.parametrize("options", [[], ["-E"]])
def test_the_command_gets_exactly_the_callers_variables(caller, options):
    assert caller.environment(*options, JTRACE, *SHOW) == caller.variables


@pytest.mark.parametrize("way", [[], ["env"]])
@pytest.mark.slow
def test_variables_that_are_given_to_sudo_win(caller, way):
    given = {"HOME": "/root", "PATH": "/usr/bin", "MORE": "1"}
    words = (f"{name}={value}" for name, value in given.items())
    assert caller.environment(*way, *words, JTRACE, *SHOW) == caller.variables | given


@pytest.mark.parametrize("way", ["", "exec"])
def test_what_a_script_between_them_sets_is_kept(caller, way):
    text = f'export PATH=/first:$PATH:/last MORE=1 PYTHONPATH=/other; {way} {JTRACE} "$@"'
    path = f"/first:{caller.variables['PATH']}:/last"
    changes = {"PATH": path, "MORE": "1", "PYTHONPATH": "/other", "PWD": "/"}
    assert caller.environment(caller.program("wrap", text), *SHOW) == caller.variables | changes


def test_the_callers_program_is_found_and_traced_on_a_terminal(caller, actor, tmp_path):
    """There, sudo puts a second process of its own in between."""
    (caller.folder / "closed").mkdir()
    caller.program("closed/true", "exit 9", mode=0o700)
    caller.program("true", shlex.join(script(actor, "phase theirs")))
    caller.variables["PATH"] = f"{caller.folder}/closed:{caller.variables['PATH']}"
    with on_terminal(*caller.sudo(JTRACE, "run", "--json", "-", "--", "true")) as terminal:
        assert terminal.finish() == 0
    assert "theirs" in by_name(json.loads(terminal.output.splitlines()[-1])["phases"])


def test_nothing_of_the_callers_reaches_a_command_that_stays_root(caller):
    environment = caller.environment(JTRACE, "run", "--use-root", *SHOW[1:])
    assert not environment.items() & caller.variables.items()


def test_a_forged_sudo_uid_gets_nobody_the_callers_variables(caller):
    environment = caller.environment("env", "SUDO_UID=1", "SUDO_GID=1", JTRACE, *SHOW)
    assert not environment.items() & caller.variables.items()


def test_a_report_says_so_if_sudo_is_not_to_be_found(monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1")
    monkeypatch.setenv("SUDO_COMMAND", "/usr/bin/tmux")
    assert has_note(trace("true", cwd="/"), "sudo's environment")


@pytest.mark.slow
def test_compare_finds_the_callers_programs(caller):
    caller.program(
        "theirs", 'test "$LD_LIBRARY_PATH" = /opt/lib && grep -q jtrace /proc/$PPID/comm'
    )
    caller.output(JTRACE, "compare", "--repeat", 2, "--warmup", 0, "--run", "theirs", "theirs 2")


@pytest.mark.slow
def test_a_suites_programs_get_them(caller):
    os.chown(caller.folder, NOBODY, NOBODY)
    caller.program("theirs", f"printenv LD_LIBRARY_PATH >{caller.folder}/seen")
    options = "-x", "theirs", "--steps", "test", "-o", caller.folder / "results"
    caller.output(JTRACE, "suite", caller.folder, *options)
    assert (caller.folder / "seen").read_text() == "/opt/lib\n"


def test_a_profiled_command_gets_them_too_with_the_programs_changes(caller):
    code = (
        "import os, jtrace; os.environ['MORE'] = '1'; "
        "jtrace.Profiler(['perf'], {'hold': False}).profile(['env', '-0'])"
    )
    caller.variables["LANG"] = "C.UTF-8"
    assert caller.environment(sys.executable, "-c", code) == caller.variables | {"MORE": "1"}
