import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import termios

import pytest

from support.running import (
    JTRACE,
    assert_one_line_error,
    by_name,
    checked,
    has_note,
    jtrace,
    release,
    script,
    started,
    trace,
)
from support.terminal import on_terminal

pytestmark = pytest.mark.usefixtures("kernel")

TOKENS = ["--tokens"]
UNFLUSHED = "print __ONE__ burn 0.1 print __TWO__ burn 0.2 print __ONE__ burn 0.05"


def names(report):
    return [phase["name"] for phase in report["phases"][1:]]


def assert_right_phases(report):
    one, two = report["phases"][1:]
    assert (one["name"], one["count"], two["name"], two["count"]) == ("ONE", 2, "TWO", 1)
    assert (one["cpu_s"], two["cpu_s"]) == pytest.approx((0.15, 0.2), abs=0.015)
    assert not has_note(report, "flush")


def test_a_c_program_that_never_flushes(plain_actor):
    assert_right_phases(trace(*script(plain_actor, UNFLUSHED), options=TOKENS))


def test_a_python_program_that_never_flushes(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = (
        "import os, time\n"
        "for name, cpu_s in ('ONE', 0.1), ('TWO', 0.2), ('ONE', 0.05):\n"
        "    print(f'__{name}__'); end = time.thread_time() + cpu_s\n"
        "    while time.thread_time() < end: pass\n"
        "os._exit(0)"
    )
    assert_right_phases(trace(sys.executable, "-c", code, options=TOKENS))


@pytest.mark.parametrize("text", [UNFLUSHED, "print __ONLY__ burn 0.1"])
def test_a_program_that_cannot_be_made_to_flush_gets_a_note(build, text):
    report = trace(*script(build("actor", "-DSTATIC", "-static"), text), options=TOKENS)
    assert names(report) in (["ONE", "TWO"], ["ONLY"])
    assert has_note(report, "flush after each token")


def test_a_last_token_that_waited_for_the_exit_gets_a_note():
    result = jtrace("run", *TOKENS, "--", "sh", "-c", "echo __A__; sleep 0.1; printf __B__")
    assert "The last token arrived" in result.stderr


def test_no_token_at_all_gets_a_note():
    assert has_note(trace("sh", "-c", "echo __A__ >&2", options=TOKENS), "No token was seen")


def test_on_a_terminal_the_command_still_has_one(build, tmp_path):
    static = " ".join(script(build("actor", "-DSTATIC", "-static"), UNFLUSHED))
    command = ["sh", "-c", f"stty size <&1; exec {static}"]
    with on_terminal(JTRACE, "run", "--json", tmp_path / "r", *TOKENS, "--", *command) as terminal:
        assert terminal.finish() == 0
    assert terminal.output.startswith(b"30 100\r\n__ONE__\r\n__TWO__\r\n__ONE__\r\n")
    assert_right_phases(checked(json.loads((tmp_path / "r").read_text())))


def test_the_commands_terminal_is_resized_with_the_real_one():
    text = "trap 'stty size <&3' WINCH; exec 3>&1; echo ready; while :; do sleep 0.05; done"
    with on_terminal(JTRACE, "run", *TOKENS, "--", "sh", "-c", text) as terminal:
        terminal.expect("ready")
        termios.tcsetwinsize(terminal.fd, (41, 77))
        terminal.expect("41 77")


def test_a_token_split_across_writes():
    text = "printf 'a __SP'; sleep 0.1; printf 'LIT_'; sleep 0.1; printf _; sleep 0.3; echo"
    report = trace("sh", "-c", text, options=TOKENS)
    assert names(report) == ["SPLIT"]
    assert by_name(report["phases"])["SPLIT"]["wall_s"] >= 0.25


@pytest.mark.parametrize(
    ("pattern", "name"), [(r"^step (\w+)", "café"), (r"step \w+", "step café")]
)
def test_a_pattern(pattern, name):
    report = trace("echo", "step café __NOT__", options=["--token-pattern", pattern])
    assert names(report) == [name]


def test_binary_output_and_a_line_of_100_mb_pass_unchanged(tmp_path):
    noise = random.Random(0).randbytes(1 << 20).replace(b"__", b"\r\n")
    data = b"__A__" + noise + b"__B__" + b"x" * 100_000_000 + b"__C__\xe2\x82"
    (tmp_path / "data").write_bytes(data)
    command = ["run", *TOKENS, "--json", tmp_path / "r", "--", "cat", tmp_path / "data"]
    output = jtrace(*command, text=False).stdout
    assert hashlib.sha1(output).digest() == hashlib.sha1(data).digest()
    assert set(names(json.loads((tmp_path / "r").read_text()))) == {"A", "B", "C"}


def test_output_and_errors_stay_in_order_when_they_share_a_file():
    loop = "for i in $(seq 200); do echo $i; echo $i >&2; done"
    result = subprocess.run(
        [JTRACE, "run", *TOKENS, "--", "sh", "-c", loop],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert result.stdout.split()[:400] == [b"%d" % (n // 2 + 1) for n in range(400)]


def test_a_flood_is_counted_or_lost():
    report = trace("sh", "-c", "yes __T__ | head -n 200000", options=TOKENS)
    assert by_name(report["phases"])["T"]["count"] + report["lost"]["tokens"] == 200_000


def test_a_pattern_that_takes_for_ever_is_given_up():
    report = trace("echo", "a" * 60, options=["--token-pattern", "(a+)+b"])
    assert has_note(report, "too slow")


def test_the_command_can_still_write_after_the_tracer_is_killed(plain_actor):
    command = script(plain_actor, "say __A__ await say __B__ say end")
    with started(JTRACE, "run", *TOKENS, "--", *command) as tracer:
        tracer.stdout.readline()
        os.kill(tracer.pid, signal.SIGKILL)
        tracer.wait()
        release(tracer)
        assert tracer.stdout.read() == "__B__\nend\n"


def test_a_reader_that_goes_away_is_felt_by_the_command():
    with started(JTRACE, "run", *TOKENS, "--", "yes", stderr=subprocess.DEVNULL) as tracer:
        tracer.stdout.readline()
        tracer.stdout.close()
        assert tracer.wait() == 128 + signal.SIGPIPE


@pytest.mark.parametrize("pattern", ["(", "x*", ""])
def test_a_bad_pattern(pattern):
    assert_one_line_error(jtrace("run", "--token-pattern", pattern, "--", "true"), 2, "pattern")


@pytest.mark.parametrize(("text", "is_noted"), [("__A__", True), ("plain", False)])
def test_tokens_that_are_appended_by_name_get_a_note(tmp_path, text, is_noted):
    command = "sh", "-c", f"echo {text} >>/dev/stdout"
    with open(tmp_path / "log", "a") as log:
        streams = {"capture_output": False, "stdout": log}
        jtrace("run", *TOKENS, "--json", tmp_path / "report", "--", *command, **streams)
    report = json.loads((tmp_path / "report").read_text())
    assert has_note(report, "began no phase") == is_noted
