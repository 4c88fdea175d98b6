"""The time of day jumps, for the tracer alone."""

import os
import signal
import sys
import time
from datetime import datetime

import pytest

from support.running import attached, by_name, has_note, losses, near, release, started
from support.stacks import adding_up, cpu_s_under

pytestmark = pytest.mark.usefixtures("kernel")

# Its loop is generated code, which it names in a perf map before the step.
PROGRAM = """
import ctypes, mmap, os, platform, time, jtrace
loops = {"x86_64": "48ffcf75fbc3", "aarch64": "000400f1e1ffff54c0035fd6"}
code = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(bytes.fromhex(loops[platform.machine()]))
address = ctypes.addressof(ctypes.c_char.from_buffer(code))
with open(f"/tmp/perf-{os.getpid()}.map", "w") as names:
    names.write(f"{address:x} 10 generated\\n")
os.write(1, b"ready\\n")
os.read(0, 1)
with jtrace.phase("work"):
    end_s = time.thread_time() + 0.1
    while time.thread_time() < end_s:
        ctypes.CFUNCTYPE(None, ctypes.c_long)(address)(100_000)
os.write(1, b"done\\n")
os.read(0, 1)
"""


@pytest.mark.parametrize("step_s", [86_400, -86_400])
@pytest.mark.noisy
def test_figures_and_names_stay_right(build, monkeypatch, tmp_path, step_s):
    shim = build("clock_step", "-shared", "-fPIC")
    with started(sys.executable, "-c", PROGRAM) as target:
        try:
            target.stdout.readline()
            monkeypatch.setenv("CLOCK_STEP", str(tmp_path / "step"))
            monkeypatch.setenv("LD_PRELOAD", str(shim))
            began_s = time.time()
            with attached("--pid", target.pid, "--stacks") as tracer:
                (tmp_path / "step").write_text(str(step_s))
                release(target)
                target.stdout.readline()
                report = adding_up(tracer.report(signal.SIGINT))
        finally:
            os.unlink(f"/tmp/perf-{target.pid}.map")
    started_at_s = datetime.fromisoformat(report["started_at"]).timestamp()
    assert began_s <= started_at_s <= started_at_s + report["wall_s"] <= time.time()
    assert by_name(report["phases"])["work"]["cpu_s"] == near(0.1)
    assert cpu_s_under(report, "generated") > 0.05
    assert has_note(report, f"jumped by {step_s:+,} s")
    assert not losses(report)
