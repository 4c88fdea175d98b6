"""What a file or a process offers to make zones of."""

import os
import stat
from collections import Counter
from contextlib import closing, suppress
from typing import NamedTuple

from jtrace.errors import JtraceError
from jtrace.kernel.processes import mapped_code
from jtrace.model.text import decode_name, decode_path
from jtrace.symbols import functions
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.symbols.sdt import read_probes
from jtrace.target.running import RunningProcess


class Probe(NamedTuple):
    provider: str
    name: str
    sites: int


class Offer(NamedTuple):
    path: str
    probes: list[Probe]
    functions: list[str]
    refusal: str | None
    """Why none of its functions can be a zone."""


def _read_offer(path: str, shown_path: str) -> Offer:
    handle = os.open(path, os.O_PATH)  # opens nothing, so a FIFO or a device can do no harm
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise ElfError("it is not a regular file")
        with open(f"/proc/self/fd/{handle}", "rb") as file:
            elf = ElfFile(file.fileno())
            sites = Counter((probe.provider, probe.name) for probe in read_probes(elf))
            usable = {
                decode_name(symbol.name)
                for symbol in elf.symbols()
                if functions.is_function(symbol) and not functions.why_function_is_unsafe(symbol)
            }
            why = functions.why_file_is_unsafe(elf, assume_nothrow=False)
    finally:
        os.close(handle)
    probes = [Probe(*name, count) for name, count in sorted(sites.items())]
    return Offer(decode_path(shown_path), probes, sorted(usable), "; ".join(why) if why else None)


def offer_of_file(path: str) -> Offer:
    try:
        return _read_offer(path, path)
    except (OSError, ElfError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise JtraceError(
            f"cannot read {path!r} ({cause})", "name a program or a shared library, or use --pid"
        ) from error


def offers_of_process(pid: int) -> list[Offer]:
    offers = []
    with closing(RunningProcess(pid)):
        for link in dict(mapped_code(pid)).values():
            with suppress(OSError, ElfError):
                path = os.readlink(link)
                # Only root may follow the link itself.
                reachable = link if os.access(link, os.R_OK) else f"/proc/{pid}/root{path}"
                offers.append(_read_offer(reachable, path))
    if not offers:
        raise JtraceError(f"no code of process {pid} can be read", "run jtrace under sudo")
    return offers
