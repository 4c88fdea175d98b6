"""reader.py PAGE: types a page's examples at a terminal, in order, in the working folder."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from support import manual, rapl
from support.machine import ROOT
from support.terminal import on_terminal

HERE = Path(__file__).parent
_APP = f"""\
cp '{HERE}/app.c' . && echo 'int inflate(void) {{ return 0; }}' | cc -shared -xc - -o libz.so.1
cc -fno-omit-frame-pointer -I"$(jtrace include-dir)" app.c -o app \\
    -Wl,--no-as-needed,-rpath,"$PWD" -L. -l:libz.so.1"""
_BUILD = "mkdir -p {0} && cp app {0}/sort_numbers"
# What examples take for granted, and a command that makes it.
STAND_INS = {
    "old": "cp app old",
    "new": "cp app new",
    "script": "cp app script",
    "train": "cp app train",
    "solver": "cp app solver",
    "train.py": "echo 'sum(range(100_000))' >train.py",
    "mpirun": "echo 'exec mpirun.mpich \"$@\"' >tools/$0 && chmod +x tools/$0",
    "read-watts": "printf '#!/bin/sh\\necho 42.5\\n' >read-watts && chmod +x read-watts",
    "plug.csv": "(echo time,watts; seq -f %.0f,42 $(($(date +%s) - 9)) $(($(date +%s) + 99))) >$0",
    "examples": f"ln -s '{ROOT}/examples' .",
    **{name: _BUILD.format(name) for name in ("build/O0", "build/O2")},
    **{
        f"{name}.jtrace": "jtrace run --stacks -o $0 -- ./app"
        for name in ("run", "night", "before", "after")
    },
}


def make_stand_ins(example):
    for name, command in STAND_INS.items():
        is_read = re.search(rf"(?<!-o )(?<!-B )(?<![\w-]){re.escape(name)}(?![\w.-])", example)
        if is_read and not os.path.exists(name):
            subprocess.run(["sh", "-ec", command, name], check=True)


def ending(line):
    """For a command that runs until it is told to stop: what it shows, and the key to press."""
    for name, *options in manual.jtrace_arguments(line):
        if name == "run":  # its view ends with the program, perhaps before the first frame
            return None
        if "--tui" in options or (name == "top" and "--json" not in options):
            return "Processes", "q"
        if name in ("attach", "serve"):
            return {"attach": "jtrace: tracing", "serve": "/metrics"}[name], "\x03"
    return None


def type_in(example, *command, end=None):
    print(example, flush=True)
    make_stand_ins(example)
    with on_terminal(*command, example) as terminal:
        if end:
            terminal.expect(end[0])
            terminal.type(end[1])
        exit_code = terminal.finish()
    assert exit_code == 0, terminal.output[-3000:].decode(errors="replace")


def protect_the_machine():
    """From an example that installs something, and was not marked."""
    assert os.getpid() == 1, "this is for namespaces of its own"
    mounts = "mount --bind . . && mount -o remount,bind,ro / && mount -t tmpfs tmpfs /run"
    subprocess.run(["sh", "-c", mounts], check=True)
    os.chdir(os.getcwd())
    os.environ["HOME"] = os.environ["TMPDIR"] = os.getcwd()


def prepare():
    tools = Path("tools").absolute()
    tools.mkdir()
    (tools / "sudo").symlink_to("/usr/bin/env")
    os.environ["PATH"] = f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    os.environ["JTRACE_SYSFS"] = os.path.abspath("sys")
    # A zone in which it is 02:10, as examples report on the night.
    hours, minutes = divmod((int(time.time()) // 60 - 130) % 1440, 60)
    os.environ["TZ"] = f"NIGHT{hours}:{minutes:02}"
    subprocess.run(["sh", "-ec", f"ip link set lo up\n{_APP}"], check=True)


def read(page):
    server = subprocess.Popen(["./app", "forever"], stdout=subprocess.DEVNULL)
    blocks = [block for block in manual.blocks(page) if not block.why_not_run]
    Path("bench.toml").write_text(next((b.text for b in blocks if b.language == "toml"), ""))
    for block in blocks:
        if block.language == "python":
            type_in(block.text, "python", "-c")
        for line in manual.command_lines(block) if block.language == "sh" else ():
            type_in(line.replace("4242", str(server.pid)), "bash", "-ec", end=ending(line))


if __name__ == "__main__":
    protect_the_machine()
    prepare()
    with rapl.drawing(rapl.Zone(Path("sys"), "intel-rapl:0", "package-0"), lambda: 20):
        read(sys.argv[1])
