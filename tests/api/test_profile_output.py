"""By default, `profile` follows tokens and leaves the command's output as it is."""

import os
import shlex
import subprocess
import sys

import pytest

from support.api import python
from support.running import started

pytestmark = pytest.mark.usefixtures("kernel")

PROFILE = """
    import ast, sys, jtrace
    run = jtrace.Profiler(["perf"], ast.literal_eval(sys.argv[1])).profile(sys.argv[2:])
    print(run.summary.exit_code, *(phase.name for phase in run[1:]), file=sys.stderr)
"""
FLUSHED = "sh", "-c", "echo __A__; sleep .05; seq 30000; echo __B__; sleep .05"


def profile(command, stdout, define=None, prefix=()):
    """The exit code and the phases, and what was written to a pipe."""
    result = subprocess.run(
        [*prefix, *python(PROFILE, repr(define), *command)],
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )
    return result.stderr.splitlines()[-1], result.stdout


@pytest.mark.parametrize("mode", ["w", "a", "r+"])
def test_flushed_tokens_are_followed_in_a_file_but_not_its_old_ones(tmp_path, mode):
    (path := tmp_path / "out").write_text("__OLD__\n" * 50_000)
    with open(path, mode) as file:
        assert profile(FLUSHED, file)[0] == "0 A B"


@pytest.mark.parametrize("stdout", [subprocess.PIPE, subprocess.DEVNULL])
def test_flushed_tokens_are_followed_in_a_stream(stdout):
    assert profile(FLUSHED, stdout)[0] == "0 A B"


@pytest.mark.slow
def test_what_others_append_to_the_file_begins_no_phase(tmp_path):
    path = tmp_path / "out"
    text = f"echo __A__; sleep .2; echo __OTHER__ >>{path}; sleep .2; echo __B__"
    with open(path, "a") as file:
        assert profile(["sh", "-c", text], file)[0] == "0 A B"


@pytest.mark.slow
def test_tokens_are_followed_after_the_file_is_emptied(tmp_path):
    path = tmp_path / "out"
    with open(path, "a") as file:
        text = f"seq 999; echo __A__; sleep .2; : >{path}; echo __B__"
        assert profile(["sh", "-c", text], file)[0] == "0 A B"


@pytest.mark.slow
def test_tokens_are_followed_when_the_command_opens_its_output_by_name(tmp_path):
    with open(tmp_path / "out", "w") as file:
        text = "exec >/dev/stdout; echo __A__; sleep .05; echo __B__"
        assert profile(["sh", "-c", text], file)[0] == "0 A B"


def test_the_command_can_seek_in_its_file(tmp_path):
    code = "import os; os.write(1, b'xxxx __A__ '); os.lseek(1, 0, 0); os.write(1, b'head')"
    with open(tmp_path / "out", "w") as file:
        assert profile([sys.executable, "-c", code], file)[0].startswith("0")
    assert (tmp_path / "out").read_text() == "head __A__ "


def test_the_command_learns_of_a_full_disk(tmp_path):
    folder = shlex.quote(str(tmp_path))
    onto_small_disk = f'mount -t tmpfs -o size=16k none {folder} && exec "$@" >{folder}/out'
    prefix = "unshare", "--mount", "sh", "-c", onto_small_disk, "sh"
    assert profile(["seq", "100000"], None, prefix=prefix)[0] == "1"


@pytest.mark.parametrize(
    ("define", "writes"), [(None, 0), ({"tokens": True}, 100), ({"token_pattern": "x"}, 100)]
)
def test_buffering_changes_only_if_tokens_are_asked_for(monkeypatch, define, writes):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    in_c = ["sh", "-c", "seq 100 | sed -n -e p -e '$r /proc/self/io'"]
    code = "[print(end='a\\n') for _ in range(100)]; print(open('/proc/self/io').read())"
    for command in (in_c, [sys.executable, "-B", "-c", code]):
        words = profile(command, subprocess.PIPE, define)[1].split()
        assert int(words[words.index("syscw:") + 1]) == pytest.approx(writes, abs=5)


@pytest.mark.slow
def test_what_the_caller_prints_next_comes_after_a_slowly_read_output():
    code = "import jtrace; jtrace.Profiler(['perf']).profile(['seq', '22000']); print('next')"
    with started(*python(code)) as caller:
        os.read(caller.stdout.fileno(), 1)
        with pytest.raises(subprocess.TimeoutExpired):
            caller.wait(3)
        assert caller.stdout.read().endswith("\n22000\nnext\n")
