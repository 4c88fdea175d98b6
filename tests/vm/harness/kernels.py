"""Debian's kernels, and the modules that give one a powercap tree."""

import lzma
import platform
import shutil

from .cache import BUILDS, DOWNLOADS, HostLacksError, cached, command
from .debian import Archive
from support.machine import ROOT

_MODULE_SOURCE = ROOT / "tests/vm/inside/steady_rapl"
_DRIVERS = r"(iosf_mbi|intel_rapl_common)\.ko"
_HOST = {"x86_64": "amd64", "aarch64": "arm64"}


def _image_package(archive, machine):
    names = archive.direct_dependencies(machine.kernel_package)
    return next((n for n in names if n.startswith("linux-image-")), machine.kernel_package)


def kernel_image(machine):
    archive = Archive(machine.architecture.debian)
    package = _image_package(archive, machine)

    def fetch(folder):
        _, image = next(archive.matching_files(package, "/vmlinuz-"))
        (folder / "vmlinuz").write_bytes(image)

    return cached(DOWNLOADS / machine.kernel_package, fetch, [package]) / "vmlinuz"


def _build_module(archive, release, folder):
    headers = f"linux-headers-{release}"
    needs = archive.direct_dependencies(headers)
    common = next(name for name in needs if name.startswith("linux-headers-"))
    kbuild = next(name for name in needs if name.startswith("linux-kbuild-"))
    tree = folder / "tree"
    archive.unpack([headers, common], tree)
    Archive(_HOST[platform.machine()]).unpack([kbuild], tree)

    # The packaged Makefile names /usr/src, so this does its job from the outside.
    sources, build = tree / "usr/src", shutil.copytree(_MODULE_SOURCE, folder / "build")
    (sources / headers / "vmlinux").unlink(missing_ok=True)  # with it, the build needs pahole
    variables = f"O={sources / headers}", f"M={build}", "ARCH=x86"
    compiler = "CROSS_COMPILE=x86_64-linux-gnu-", "CC=x86_64-linux-gnu-gcc"
    command("make", "-C", sources / common, *variables, *compiler, "modules", "MAKEFLAGS=")
    shutil.move(build / "steady_rapl.ko", folder)
    shutil.rmtree(tree)


def rapl_modules(machine):
    """The kernel's own driver, and the module that feeds it."""
    if not shutil.which("x86_64-linux-gnu-gcc"):
        raise HostLacksError("x86_64-linux-gnu-gcc is missing; `make test-vm` installs it")
    archive = Archive(machine.architecture.debian)
    package = _image_package(archive, machine)

    def make(folder):
        for name, module in archive.matching_files(package, _DRIVERS):
            is_plain = module.startswith(b"\x7fELF")
            (folder / name).write_bytes(module if is_plain else lzma.decompress(module))
        _build_module(archive, package.removeprefix("linux-image-"), folder)

    made_from = [package, _DRIVERS, *sorted(_MODULE_SOURCE.iterdir())]
    return list(cached(BUILDS / f"{machine.kernel_package}-rapl", make, made_from).glob("*.ko"))
