"""Output that has nowhere to go: a pipe with no reader, a full disk, and a closed stream."""

import json
import os
import shlex
import subprocess

import pytest

from support.machine import ROOT
from support.running import JTRACE, checked, has_note

RECORDING = ROOT / "tests/store/recording-v1.jtrace"


def jtrace_into(way, *arguments):
    """`way` is a shell's redirection. Without one, the output is a pipe with no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = f"exec {shlex.join([JTRACE, *map(str, arguments)])} {way}"
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        return subprocess.run(command, shell=True, stdout=pipe, timeout=120, **options)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("--help", 0),
        ("include-dir", 1),
        ("probes {actor}", 0),
        ("report {recording}", 1),
        ("compare {recording} {recording}", 0),
        pytest.param("attach --all --duration 0.01 --json -", 1, marks=pytest.mark.whole_machine),
        ("run --json - -- true", 125),
    ],
)
def test_a_pipe_with_no_reader_ends_a_command_quietly(actor, command, exit_code):
    result = jtrace_into("", *command.format(actor=actor, recording=RECORDING).split())
    assert result.returncode == exit_code
    assert "Error" not in result.stderr


@pytest.mark.usefixtures("kernel")
def test_a_table_that_finds_no_room_is_a_failure_and_spares_the_json(tmp_path):
    arguments = "attach", "--pid", os.getpid(), "--duration", 0.01, "--json", tmp_path / "report"
    result = jtrace_into(">/dev/full", *arguments)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("jtrace: cannot write the output (No space")
    checked(json.loads((tmp_path / "report").read_text()))


def test_a_closed_stream_is_refused_in_one_line():
    result = jtrace_into(">&-", "include-dir")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize("way", [">/dev/full", "<&- >&- 2>&-"])
def test_a_command_whose_tokens_have_nowhere_to_go_learns_of_it(tmp_path, way):
    command = "sh", "-c", "echo __ONE__ || exit 7"
    result = jtrace_into(way, "run", "--tokens", "--json", tmp_path / "report", "--", *command)
    assert result.returncode == 7
    assert has_note(checked(json.loads((tmp_path / "report").read_text())), "Tokens are not seen")


@pytest.mark.usefixtures("kernel")
def test_a_stream_that_was_closed_is_closed_for_the_command(tmp_path):
    check = "! test -e /proc/$$/fd/0 -o -e /proc/$$/fd/1 -o -e /proc/$$/fd/2"
    arguments = "run", "--json", tmp_path / "report", "--", "sh", "-c", check
    assert jtrace_into("<&- >&- 2>&-", *arguments).returncode == 0
    checked(json.loads((tmp_path / "report").read_text()))
