"""What a guest runs: Debian's Python, jtrace with its libraries, and the programs to trace."""

import os
import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

from .cache import BUILDS, DOWNLOADS, cached, command
from .debian import Archive
from support.machine import ROOT

PYTHON = "3.11"
SITE = "usr/lib/python3/dist-packages"
INSIDE = ROOT / "tests/vm/inside"

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
_RUN_TIME = ["python3", "busybox-static", "libbpf1", "libstdc++6"]
_BUILD_TIME = ["libc6-dev", "libgcc-12-dev", "linux-libc-dev", "systemtap-sdt-dev"]
_PROGRAMS = {
    ROOT / "tests/programs/actor.c": ["-DHEADER"],
    ROOT / "tests/programs/awkward_names.c": [],
    # clang lacks the attribute noipa.
    ROOT / "tests/programs/hot_functions.c": [
        "-DMARKERS",
        "-fno-omit-frame-pointer",
        "-Dnoipa=noinline",
    ],
    INSIDE / "known_loop.c": [],
}


def _pip_install(folder, requirements, *options):
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"
    command(*pip, "--target", folder, *options, *requirements)


def _precompile(*folders):
    """An emulated CPU takes minutes over this."""
    is_same = "{}.{}".format(*sys.version_info) == PYTHON
    if python := sys.executable if is_same else shutil.which(f"python{PYTHON}"):
        command(python, "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", *folders)


def _debian_root(architecture):
    def unpack(folder):
        archive = Archive(architecture.debian)
        archive.unpack([*archive.with_dependencies(_RUN_TIME), *_BUILD_TIME], folder)
        _precompile(folder / f"usr/lib/python{PYTHON}")

    return cached(DOWNLOADS / f"root-{architecture.debian}", unpack, _RUN_TIME + _BUILD_TIME)


def _libraries(architecture):
    # No guest draws a screen.
    wanted = [name for name in _PROJECT["project"]["dependencies"] if "textual" not in name]
    platforms = [f"--platform=manylinux{tag}_{architecture.machine}" for tag in ("2014", "_2_28")]

    def install(folder):
        options = *platforms, f"--python-version={PYTHON}", "--only-binary=:all:"
        _pip_install(folder / SITE, wanted, *options)
        _precompile(folder)

    return cached(DOWNLOADS / f"libraries-{architecture.debian}", install, wanted)


def _zig():
    wanted = [name for name in _PROJECT["build-system"]["requires"] if "zig" in name]
    return cached(DOWNLOADS / "zig", lambda folder: _pip_install(folder, wanted), wanted)


def _native_files(architecture):
    # A glob does not follow the link to ebpf.
    sources = sorted({*ROOT.glob("jtrace/ebpf/*.[ch]"), *ROOT.glob("jtrace/**/*.[ch]")})

    def compile_them(folder):
        for source in sources:
            (folder / SITE / source.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
        code = "import setup, sys; setup.compile_native_files(setup.Path(sys.argv[1]), sys.argv[2])"
        environment = {**os.environ, "PYTHONPATH": str(_zig())}
        arguments = folder / SITE, architecture.machine
        command(sys.executable, "-Bc", code, *arguments, cwd=ROOT, env=environment)

    made_from = [ROOT / "setup.py", *sources]
    return cached(BUILDS / f"native-{architecture.debian}", compile_them, made_from)


def _python_files():
    def copy(folder):
        ignored = shutil.ignore_patterns("__pycache__", "*.o", "*.so", "tui")
        shutil.copytree(ROOT / "jtrace", folder / SITE / "jtrace", ignore=ignored)
        _precompile(folder)

    sources = [*ROOT.glob("ebpf/*.py"), *ROOT.glob("jtrace/**/*.*")]
    kept = [path for path in sources if path.suffix not in (".pyc", ".so")]
    return cached(BUILDS / "jtrace", copy, sorted(kept))


def _programs(architecture, root):
    """With zig's clang and linker, since `zig cc` would first build a C library of its own."""
    zig, triple = _zig() / "ziglang", f"{architecture.machine}-linux-gnu"
    headers = ROOT / "jtrace/markers/include"
    includes = f"-I{headers}", f"-isystem{zig}/lib/include", f"-isystem{root}/usr/include/{triple}"
    compiler = zig / "zig", "clang", f"--target={triple}", f"--sysroot={root}", *includes
    linker = zig / "zig", "ld.lld", "-pie", f"--dynamic-linker={architecture.loader}"
    libraries = [root / f"usr/lib/{triple}/{name}.o" for name in ("Scrt1", "crti", "crtn")]
    libraries += root / f"lib/{triple}/libc.so.6", root / f"usr/lib/{triple}/libc_nonshared.a"
    gcc = root / f"usr/lib/gcc/{triple}/12"
    libraries += gcc / "crtbeginS.o", gcc / "libgcc.a", gcc / "crtendS.o"

    def build(folder):
        (folder / "usr/bin").mkdir(parents=True)
        for source, flags in _PROGRAMS.items():
            output = folder / "usr/bin" / source.stem
            command(*compiler, "-O2", "-fPIE", *flags, "-c", source, "-o", f"{output}.o")
            command(*linker, f"{output}.o", *libraries, "-o", output)
            os.unlink(f"{output}.o")

    made_from = [str(_PROGRAMS), *_PROGRAMS, ROOT / "tests/programs/burn.h", headers / "jtrace.h"]
    return cached(BUILDS / f"programs-{architecture.debian}", build, made_from)


def layers(architecture):
    """Folders that together are the guest's root."""
    with ThreadPoolExecutor() as pool:
        root = pool.submit(_debian_root, architecture)
        others = [pool.submit(make, architecture) for make in (_libraries, _native_files)]
        others.append(pool.submit(_python_files))
        programs = _programs(architecture, root.result())
        return [root.result(), programs, *(layer.result() for layer in others)]
