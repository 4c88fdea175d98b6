"""Sampling a process without a main thread, files that are unloaded, and a lowered rate limit."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.faults import sampling_process
from support.running import (
    JTRACE,
    assert_one_line_error,
    attached,
    checked,
    has_note,
    release,
    started,
    wait_until,
)
from support.stacks import cpu_s_under

pytestmark = pytest.mark.usefixtures("kernel")


@pytest.fixture(scope="module")
def worker(build):
    return build("lone_worker", "-fno-omit-frame-pointer")


def open_inodes(process):
    inodes = set()
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(OSError):
            inodes.add(os.stat(link).st_ino)
    return inodes


def test_a_process_whose_main_thread_has_ended_has_symbols(worker, private_copy):
    program = private_copy(worker)
    with started(program) as target:
        target.stdout.readline()
        program.unlink()
        with attached("--pid", target.pid, "--stacks") as tracer:
            release(target, 2)
            report = tracer.report()
    assert cpu_s_under(report, "work", "toil") > 0.25


def test_a_library_that_was_unloaded_is_not_held(worker, build):
    library = build("lone_worker", "-shared", "-fPIC")
    with started(worker, library) as target:
        target.stdout.readline()
        with attached("--pid", target.pid, "--stacks") as tracer:
            sampler, inode = sampling_process(tracer.process), library.stat().st_ino
            release(target)
            wait_until(lambda: inode in open_inodes(sampler))
            release(target)
            wait_until(lambda: inode not in open_inodes(sampler))


def test_the_default_rate_follows_a_lowered_limit_and_a_given_one_is_refused(worker, tmp_path):
    (tmp_path / "limit").write_text("250\n")
    cover = f'mount --bind {tmp_path}/limit /proc/sys/kernel/perf_event_max_sample_rate; exec "$@"'

    def run(*options):
        command = [JTRACE, "run", "--json", tmp_path / "report", *options, "--", worker]
        with_limit = ["unshare", "--mount", "sh", "-ec", cover, "sh", *command]
        return subprocess.run(with_limit, input="", capture_output=True, text=True, check=False)

    assert run("--stacks").returncode == 0
    report = checked(json.loads((tmp_path / "report").read_text()))
    assert report["sampling"]["frequency_hz"] == 250
    assert has_note(report, "250 Hz")
    assert cpu_s_under(report, "toil") > 0.25
    assert_one_line_error(run("--frequency", "500"), 125, "--frequency 250 or less")
