"""Compiles the kernel programs and the marker libraries. pyproject.toml has the rest."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ZIG_CC = [sys.executable, "-m", "ziglang", "cc"]
BPF_FLAGS = ["-O2", "-g", "-mcpu=v3", "-Wall", "-Werror", "-fdebug-compilation-dir=.", "-c"]
NO_UNWIND_TABLES = ["-fno-unwind-tables", "-fno-asynchronous-unwind-tables"]
LIBRARY_FLAGS = ["-O2", "-g0", "-Wall", "-Werror", "-shared", "-fPIC", "-fvisibility=hidden"]
NO_LIBC = ["-nostdlib", "-ffreestanding", "-fno-stack-protector", "-fno-sanitize=all"]
FRAME_POINTERS = ["-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer"]
PRELOADED_PARTS = [
    f"jtrace/markers/{name}.c"
    for name in (
        *("hold", "channel", "ring_reader", "proc", "sandbox", "symbols"),
        *("children", "programs", "variables", "filters"),
    )
]
# The stable ABI does not cover these builds, so each needs an extension of its own.
IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
LAUNCHER = "jtrace/cli/launcher.c"
MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def target_machine() -> str:
    name = os.environ.get("JTRACE_MACHINE") or platform.machine()
    if name not in MACHINES:
        sys.exit(f"jtrace cannot be built for {name}: it runs on x86_64 and aarch64")
    return MACHINES[name]


def bpf_compiler() -> list[str]:
    if override := os.environ.get("BPF_CC"):
        return [*shlex.split(override), "-target", "bpfel"]
    return [*ZIG_CC, "-target", "bpfel-freestanding"]


def extension_suffix(machine: str) -> str:
    if IS_FREE_THREADED:
        return str(sysconfig.get_config_var("EXT_SUFFIX")).replace(platform.machine(), machine)
    return ".abi3.so"


def compile_native_files(destination: Path, machine: str) -> None:
    bpf = [*bpf_compiler(), *BPF_FLAGS, *NO_UNWIND_TABLES]
    library = [*ZIG_CC, "-target", f"{machine}-linux-none", *LIBRARY_FLAGS, *NO_LIBC]
    extension = [*library, "-DPy_GIL_DISABLED"] if IS_FREE_THREADED else library
    jobs = [
        (bpf, "jtrace/ebpf/ledger.bpf.c", ".o"),
        (bpf, "jtrace/ebpf/stacks.bpf.c", ".o"),
        ([*library, *PRELOADED_PARTS], "jtrace/markers/preload.c", ".so"),
        (library, "jtrace/api/start_detached.c", ".so"),
        (extension, "jtrace/markers/probes.c", extension_suffix(machine)),
        ([*library, *FRAME_POINTERS], "jtrace/markers/trial.c", ".so"),
    ]
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
        for command, source, suffix in jobs:
            # A new file, never a rewritten one: running programs may have the old one mapped.
            output = (destination / source).with_suffix(suffix)
            output.unlink(missing_ok=True)
            subprocess.run([*command, source, "-o", output], check=True, env=environment)


class BuildWithNativeFiles(build_py):
    def run(self) -> None:
        super().run()
        destination = Path() if self.editable_mode else Path(self.build_lib)
        compile_native_files(destination, target_machine())


class BuildLauncher(Command):
    """Compiles the one script, which is in C, to the program `jtrace`."""

    def initialize_options(self) -> None:
        self.build_dir: str | None = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return [LAUNCHER]

    def run(self) -> None:
        assert self.build_dir
        self.mkpath(self.build_dir)
        flags = ["-target", f"{target_machine()}-linux-none", "-Os", "-s", "-Wall", "-Werror"]
        command = [*ZIG_CC, *flags, "-static", *NO_LIBC, LAUNCHER, "-o", f"{self.build_dir}/jtrace"]
        with tempfile.TemporaryDirectory() as cache:
            caches = {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache}
            subprocess.run(command, check=True, env={**os.environ, **caches})
        # Python runs a file that ends in a zip archive, so `python -X importtime jtrace` works too.
        with zipfile.ZipFile(f"{self.build_dir}/jtrace", "a") as archive:
            archive.writestr(zipfile.ZipInfo("__main__.py"), Path("jtrace/__main__.py").read_text())


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class NativeWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        python, abi, _ = super().get_tag() if IS_FREE_THREADED else ("cp311", "abi3", "")
        return python, abi, f"linux_{target_machine()}"


if __name__ == "__main__":
    setup(
        distclass=NativeDistribution,
        scripts=[LAUNCHER],
        cmdclass={
            "build_py": BuildWithNativeFiles,
            "build_scripts": BuildLauncher,
            "bdist_wheel": NativeWheel,
        },
    )
