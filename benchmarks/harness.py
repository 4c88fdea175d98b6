"""Running rivals in turns, so that a machine that drifts slows them alike."""

import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

JTRACE = str(Path(sys.executable).with_name("jtrace"))
_APART = "JTRACE_BENCHMARKS_APART"

Result = TypeVar("Result")


def move_apart() -> None:
    """Starts this program again in a PID namespace of its own.

    There all the machine's work still counts, but no other program's files are probed.
    """
    if _APART not in os.environ:
        unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
        reaper = ["sh", "-c", '"$@"; exit', "sh"]
        command = [*unshare, *reaper, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(command[0], command, {**os.environ, _APART: "1"})


def build(name: str, folder: Path, *flags: str) -> str:
    source = Path(__file__).with_name(f"{name}.c")
    subprocess.run(["gcc", "-O2", *flags, source, "-o", folder / name], check=True)
    return str(folder / name)


def interleave(rivals: Mapping[str, Callable[[], Result]], rounds: int) -> dict[str, list[Result]]:
    """The first round warms up, and is dropped."""
    results: dict[str, list[Result]] = {name: [] for name in rivals}
    shuffler = random.Random(0)
    for _ in range(rounds + 1):
        for name in shuffler.sample(list(rivals), len(rivals)):
            results[name].append(rivals[name]())
    return {name: values[1:] for name, values in results.items()}


def ratio(values: Sequence[float], peers: Sequence[float]) -> str:
    """The median of each round's ratio, and its quartiles."""
    ratios = [value / peer for value, peer in zip(values, peers, strict=True)]
    low, median, high = statistics.quantiles(ratios, n=4)
    return f"{median:.3f} ({low:.3f} to {high:.3f})"


def timed(*command: str | Path) -> Callable[[], tuple[float, float]]:
    """Seconds and peak megabytes. A process between keeps this one's memory out of the peak."""
    script = (
        "import os, sys, time; start = time.monotonic(); "
        "quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]; "
        "_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, "
        "file_actions=quiet), 0); print(time.monotonic() - start, used.ru_maxrss); sys.exit(status)"
    )

    def run() -> tuple[float, float]:
        output = subprocess.check_output([sys.executable, "-S", "-c", script, *command])
        wall_s, peak_kib = map(float, output.split())
        return wall_s, peak_kib * 1024 / 1e6

    return run


def cpu_s(pid: int) -> float:
    """All its threads', to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@contextmanager
def attached(*arguments: str) -> Iterator[int]:
    """Gives the tracer's PID, once it is live."""
    command = [JTRACE, "attach", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as tracer:
        try:
            line = tracer.stderr.readline() if tracer.stderr else b""
            if not line.startswith(b"jtrace: tracing"):
                sys.exit(line.decode())
            yield tracer.pid
        finally:
            tracer.terminate()


@contextmanager
def attached_to_a_sleeper() -> Iterator[int]:
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as idle,
        attached("--pid", str(idle.pid)) as tracer,
    ):
        yield tracer


def number_from(*command: object) -> float:
    """The first that it prints."""
    output = subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout
    return next(float(line) for line in output.splitlines() if line[:1].isdigit())


def build_with_markers(name: str, folder: Path) -> str:
    include_dir = subprocess.check_output([JTRACE, "include-dir"], text=True).removesuffix("\n")
    return build(name, folder, f"-I{include_dir}")


@contextmanager
def crowd(folder: Path, total: int, active: int, *, is_light: bool = False) -> Iterator[int]:
    """Gives the PID of their parent."""
    command = [build("crowd", folder), str(total), str(active), *["light"] * is_light]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as parent:
        if not (parent.stdout and parent.stdout.readline()):
            sys.exit(f"this machine does not allow {total:,} processes")
        yield parent.pid
