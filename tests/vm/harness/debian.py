"""Unpacking Debian's packages for any architecture, with an apt state apart from the host's."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from .cache import DOWNLOADS, HostLacksError, cached, command

SOURCES_VARIABLE = "JTRACE_VM_SOURCES"


def _settings(folder, architecture):
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "APT::Install-Recommends": "false",
        "APT::Sandbox::User": "root",  # the usual one may not reach this folder
        "Acquire::Languages": "none",
        "Acquire::GzipIndexes": "false",
        "Acquire::Retries": "3",
        "Dir::State": folder,
        "Dir::State::status": os.devnull,
        "Dir::Cache": folder,
        "Dir::Cache::pkgcache": "pkgcache.bin",
    }
    if sources := os.environ.get(SOURCES_VARIABLE):
        settings |= {"Dir::Etc::sourcelist": os.path.abspath(sources), "Dir::Etc::sourceparts": "-"}
    # The host's hooks would refresh the host's own catalogues.
    cleared = "APT::Architectures", "APT::Update", "Acquire::IndexTargets::deb::DEP-11"
    return "".join(
        [f"#clear {name};\n" for name in cleared]
        + [f'{name} "{value}";\n' for name, value in settings.items()]
    )


class Archive:
    def __init__(self, architecture):
        if not shutil.which("apt-get"):
            raise HostLacksError("guests are built with apt-get; use a Debian 12 host or container")
        self._architecture = architecture
        # A mirror drops old versions, so old lists would name files that are gone.
        made_from = time.strftime("%F"), os.environ.get(SOURCES_VARIABLE, "")
        state = cached(DOWNLOADS / f"apt-{architecture}", self._update, made_from)
        self._options = "-c", state / "apt.conf"

    def _update(self, folder):
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "archives/partial").mkdir(parents=True)
        (folder / "apt.conf").write_text(_settings(folder, self._architecture))
        # Its status is no guide: one of the host's other sources may lack this architecture.
        update = subprocess.run(
            ["apt-get", "-c", folder / "apt.conf", "-qq", "update"], capture_output=True, text=True
        )
        indexes = command("apt-get", "-c", folder / "apt.conf", "indextargets")
        if "Codename: bookworm\n" not in indexes:
            cause = update.stderr.partition("\n")[0] or "they are another system's"
            raise HostLacksError(
                f"apt's sources gave no Debian 12 packages for {self._architecture} ({cause}); "
                f"name a sources file for it in {SOURCES_VARIABLE}"
            )

    def direct_dependencies(self, package):
        text = command("apt-cache", *self._options, "depends", package)
        return re.findall(r"Depends: ([\w.+-]+)", text)

    def with_dependencies(self, packages):
        plan = command("apt-get", *self._options, "--simulate", "install", *packages)
        return re.findall(r"^Inst (\S+)", plan, re.MULTILINE)

    def _downloaded(self, packages):
        with tempfile.TemporaryDirectory() as downloads:
            command("apt-get", *self._options, "-qq", "download", *packages, cwd=downloads)
            yield from sorted(Path(downloads).iterdir())

    def unpack(self, packages, folder):
        for file in self._downloaded(packages):
            command("dpkg-deb", "-x", file, folder)

    def matching_files(self, package, pattern):
        """Gives each one's match and contents, unpacking no further than the caller reads."""
        for file in self._downloaded([package]):
            with (
                subprocess.Popen(
                    ["dpkg-deb", "--fsys-tarfile", file],
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                ) as unpacker,
                tarfile.open(fileobj=unpacker.stdout, mode="r|") as contents,
            ):
                for member in contents:
                    if match := re.search(pattern, member.name):
                        yield match[0], contents.extractfile(member).read()
