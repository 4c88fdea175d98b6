"""A running guest, driven through its serial port."""

import functools
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from .cache import HostLacksError
from .initramfs import write_initramfs
from .kernels import kernel_image
from .userland import INSIDE, layers
from support.running import checked

_ANSWER = "answer: "
_KERNEL_OPTIONS = (
    "JTRACE_GUEST=yes quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0"
)
# One host core runs a guest, which has no disk, no network and no folder of the host's.
_QEMU_OPTIONS = (
    "-accel tcg,thread=single -m 1024 -nodefaults -nic none -display none -serial stdio "
    "-no-reboot -sandbox on"
)
LIFE_S = 1500
# QEMU must outlive neither a pytest that is killed nor its time.
_WITH_PARENT = "setpriv --pdeathsig=KILL"
_GUARD = f"{_WITH_PARENT} timeout --foreground --signal=KILL {LIFE_S} {_WITH_PARENT} nice -n 1"


class Process:
    def __init__(self, guest, command):
        self._guest = guest
        self.pid = guest.ask("start", list(map(str, command)), guest.user)

    def read_line(self, stream="stdout"):
        return self._guest.ask("read_line", self.pid, stream)

    def release(self):
        """Ends the actor's `await`."""
        self._guest.ask("send", self.pid, "!")

    def interrupt(self):
        self._guest.ask("interrupt", self.pid)

    @functools.cached_property
    def output(self):
        """Waits for it to end well."""
        status, output, errors = self._guest.ask("finish", self.pid)
        assert status == 0, errors
        return output

    def report(self):
        return checked(json.loads(self.output.splitlines()[-1]))


class Guest:
    def __init__(self, machine, qemu):
        self.machine = machine
        self.user = 0
        self._qemu = qemu
        self._is_waiting = False
        self.release = self._answer()

    def _answer(self):
        self._is_waiting = True
        console = []
        for line in self._qemu.stdout:
            if line.startswith(_ANSWER):
                self._is_waiting = False
                result, error = json.loads(line.removeprefix(_ANSWER))
                assert not error, error
                return result
            console.append(line)
        raise AssertionError(f"the guest stopped:\n{''.join(console[-60:])}")

    def ask(self, action, *arguments):
        assert not self._is_waiting, "the guest never answered an earlier request"
        print(json.dumps([action, *arguments]), file=self._qemu.stdin, flush=True)
        return self._answer()

    def start(self, *command):
        """It ends with the test at the latest."""
        return Process(self, command)

    def run(self, *command):
        return self.start(*command).output

    def shell(self, text):
        return self.run("sh", "-ec", text).strip()

    def python(self, code):
        """The value that the code prints as JSON."""
        return json.loads(self.run("python3", "-c", code))

    def start_traced(self, *command, options=()):
        return self.start("jtrace", "run", "--json", "-", *options, "--", *command)

    def trace(self, *command, options=()):
        return self.start_traced(*command, options=options).report()

    def attach(self, *options):
        """Returns once the probes are live."""
        tracer = self.start("jtrace", "attach", "--json", "-", *options)
        line = tracer.read_line("stderr")
        assert line.startswith("jtrace: tracing"), line
        return tracer


@contextmanager
def booted(machine, modules=()):
    architecture = machine.architecture
    if not (program := shutil.which(f"qemu-system-{architecture.machine}")):
        raise HostLacksError("QEMU is missing; `make test-vm` installs it")
    with ThreadPoolExecutor() as pool:
        kernel = pool.submit(kernel_image, machine)
        root = layers(architecture)
    files = {name: INSIDE / name for name in ("init", "agent.py", "capable.py")}
    files |= {"usr/bin/jtrace": INSIDE / "jtrace", **{path.name: path for path in modules}}

    with tempfile.TemporaryDirectory(prefix="jtrace-guest-") as folder:
        initramfs = Path(folder, "initramfs")
        write_initramfs(initramfs, root, files)
        command = [program, *_QEMU_OPTIONS.split(), *architecture.qemu_options]
        command += "-smp", architecture.cpus, "-kernel", kernel.result(), "-initrd", initramfs
        command += "-append", f"{_KERNEL_OPTIONS} {architecture.kernel_options}"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        guarded = [*_GUARD.split(), *command]
        with subprocess.Popen(guarded, text=True, errors="replace", **pipes) as qemu:
            try:
                yield Guest(machine, qemu)
            finally:
                qemu.kill()
