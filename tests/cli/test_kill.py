"""After `kill -9`, the target runs on and the kernel keeps nothing."""

import ctypes
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest

from jtrace.kernel.syscalls import syscall

from support.running import JTRACE, attached, release, script, started, wait_until

pytestmark = pytest.mark.usefixtures("kernel")

GET_NEXT_ID = {"prog_id": 11, "map_id": 12, "link_id": 31}


def objects_held_by(pid):
    held = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        for key, _, value in (line.partition(":") for line in path.read_text().splitlines()):
            if key in GET_NEXT_ID:
                held.add((key, int(value)))
    return held


def exists(kind, object_id):
    attributes = ctypes.create_string_buffer(struct.pack("II", object_id - 1, 0))
    try:
        syscall("bpf", GET_NEXT_ID[kind], ctypes.addressof(attributes), 8)
    except FileNotFoundError:
        return False
    return struct.unpack_from("II", attributes)[1] == object_id


def code_of(pid, program):
    """The program's code as the process has it, breakpoints and all."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    (mapping,) = (line for line in lines if line.endswith(str(program)) and " r-x" in line)
    start, end = (int(address, 16) for address in mapping.split()[0].split("-"))
    with open(f"/proc/{pid}/mem", "rb") as memory:
        return os.pread(memory.fileno(), end - start, start)


def test_attach_leaves_no_program_map_or_probe(actor):
    with started(*script(actor, "say ready await phase after say unharmed")) as target:
        target.stdout.readline()
        original = code_of(target.pid, actor)
        with attached("--pid", target.pid) as tracer:
            held = objects_held_by(tracer.process.pid)
            assert {kind for kind, _ in held} == set(GET_NEXT_ID)
            assert all(exists(*each) for each in held)
            assert code_of(target.pid, actor) != original
            tracer.process.kill()
        wait_until(lambda: not any(exists(*each) for each in held))
        wait_until(lambda: code_of(target.pid, actor) == original)
        release(target)
        assert (target.stdout.readline(), target.wait()) == ("unharmed\n", 0)


def test_a_held_program_goes_on_and_later_ones_hear_nothing(actor):
    command = ["sh", "-c", f"echo ready; read go; {actor} say first; {actor} say second"]
    with started(JTRACE, "run", "--", *command, stderr=subprocess.STDOUT) as tracer:
        tracer.stdout.readline()
        tracer.send_signal(signal.SIGSTOP)
        tracer.stdin.write("\n")
        tracer.stdin.flush()
        time.sleep(0.2)
        tracer.kill()
        assert tracer.stdout.read() == "first\nsecond\n"
