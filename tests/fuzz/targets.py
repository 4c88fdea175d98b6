"""An entry point for each parser. It may refuse its input in the parser's own way, and no other."""

import functools
import json
import os
import sqlite3
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fuzz.mutations import damage_bytes, damage_json

from jtrace.collect.bpf.marker_sites import marker_sites, record_offset
from jtrace.collect.probes.btf import Btf
from jtrace.errors import JtraceError
from jtrace.export.formats import FORMATS, STACK_FORMATS
from jtrace.export.json_reader import read_report
from jtrace.export.json_report import render_json
from jtrace.export.repeat_table import render_repeats
from jtrace.export.runs_json import read_runs
from jtrace.export.stack_choice import choose_stacks
from jtrace.kernel import libbpf
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.syscalls import memfd_create
from jtrace.model.settings import DEFAULT_TOKEN_PATTERN
from jtrace.store.recording.layout import APPLICATION_ID, TABLES
from jtrace.store.recording.reader import Recording
from jtrace.symbols import functions
from jtrace.symbols.debug_files import build_id, find_debug_file
from jtrace.symbols.demangle import MAX_NAME_CHARACTERS, demangle
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.symbols.function_table import FunctionTable
from jtrace.symbols.operands import MACHINE_ARM64, MACHINE_X86_64, read_operands
from jtrace.symbols.perf_maps import PerfMap
from jtrace.symbols.sdt import read_probes
from jtrace.target.token_scanner import MAX_TOKEN_CHARS, TokenScanner, compile_pattern
from jtrace.workflows.playback import Playback

from support.machine import ROOT
from support.recordings import record
from support.repeats import plain_run, write_runs
from support.reports import full_report, full_trace
from support.stacks import SAMPLING, sample, sampled_report


class Target(NamedTuple):
    parse: Callable[[bytes], bool | None]
    """Returns True if it accepted the input."""
    seeds: Callable[[], list[bytes]]
    damage: Callable = damage_bytes


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory(prefix="jtrace-fuzz-")


def _scratch(name, data=None):
    path = Path(_folder().name, name)
    path.unlink(missing_ok=True)
    if data is not None:
        path.write_bytes(data)
    return path


@functools.cache
def _small_libraries():
    flags = ["-shared", "-fPIC", "-nostdlib", "-Wl,-N,--build-id,--no-warn-rwx-segments"]
    path = _scratch("library")
    subprocess.run(["gcc", *flags, ROOT / "tests/programs/library.c", "-o", path], check=True)
    whole = path.read_bytes()
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={path}", path], check=True)
    return [whole, path.read_bytes()]


@contextmanager
def _elf_file(data):
    with open(memfd_create("fuzz"), "wb", 0) as file:
        file.write(data)
        yield ElfFile(file.fileno())


def elf(data):
    with suppress(ElfError), _elf_file(data) as file:
        build_id(file), record_offset(file), file.is_program()
        functions.why_file_is_unsafe(file, assume_nothrow=False)
        find_debug_file(file, b"/app", [Handle.of(_folder().name)])
        for symbol in file.symbols():
            functions.why_function_is_unsafe(symbol)
        return True


def sdt_notes(data):
    with suppress(ElfError), _elf_file(data) as file:
        sites, _ = marker_sites(file, read_probes(file), zones=True, call_probes=True)
        for site in sites:
            assert 0 <= site.file_offset < len(data)
            assert 0 <= site.semaphore_offset < len(data)
            file.is_mapped_twice(site.semaphore_offset)
        return bool(sites)


def function_table(data):
    with suppress(ElfError), _elf_file(data) as file:
        table = FunctionTable(file)
        names = set(map(table.symbol_at, range(0, min(len(data), 4096), 32))) - {None}
        assert all(0 < len(demangle(name)) <= MAX_NAME_CHARACTERS for name in names)
        return bool(names)


def operands(data):
    text = data.decode(errors="replace")
    found = [*read_operands(text, MACHINE_X86_64), *read_operands(text, MACHINE_ARM64)]
    for operand in filter(None, found):
        assert operand.scale in (1, 2, 4, 8)
        assert {operand.base, operand.offset} <= {None, *range(32)}
    return any(found)


def perf_map(data):
    """A map that is read as it grows names the same as one that is read at once."""
    path = _scratch("perf-7.map", data[: len(data) // 2])
    growing, whole = (PerfMap(Handle.of(str(path.parent)), 7, os.geteuid(), 0) for _ in "12")
    growing.refresh()
    path.write_bytes(data)
    growing.refresh(), whole.refresh()
    names = list(map(whole.name_at, range(0, 512, 8)))
    assert names == list(map(growing.name_at, range(0, 512, 8)))
    return any(names)


def tokens(data):
    """The first byte is the size of the pieces, which must make no difference."""
    size, stream = max(data[:1] + b"\1"), data[1:]

    def names(pieces):
        scanner = TokenScanner(compile_pattern(DEFAULT_TOKEN_PATTERN))
        return [token.name for piece in (*pieces, b"") for token in scanner.feed(piece, 0)]

    found = names([stream] if stream else [])
    assert all(0 < len(name) <= MAX_TOKEN_CHARS for name in found)
    if len(stream) < MAX_TOKEN_CHARS:
        assert names(stream[at : at + size] for at in range(0, len(stream), size)) == found
    return bool(found)


def _small_btf():
    source = (
        "struct s { int a: 3; long b; union { char c; struct { short d; }; }; struct s *e; } s;"
    )
    path = _scratch("btf")
    command = ["clang", "-target", "bpf", "-g", "-c", "-xc", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    with _elf_file(path.read_bytes()) as file:
        return [file.contents(file.section(b".BTF"))]


def btf(data):
    libbpf.version()  # loading it this way silences it
    with suppress(JtraceError):
        types = Btf(str(_scratch("btf", data)))
        types.tracepoint("sched_switch")
        members = types.members("s")
        assert all(min(member) >= 0 for member in members.values())
        return bool(members)


def _render(report, data, runs=()):
    """One format for each input, since all would take too long."""
    render_repeats(report, runs, "it", 100)
    json.loads(render_json(report))
    name = (names := [*FORMATS, *STACK_FORMATS])[zlib.crc32(data) % len(names)]
    if name in FORMATS:
        FORMATS[name].render(report, "it").encode()
    elif report.sampling:
        STACK_FORMATS[name](choose_stacks(report), "it")


def json_report(data):
    with suppress(JtraceError):
        stored = read_report(data, "it")
        _render(stored.report, data, read_runs(stored.document, "it"))
        return True


def _reports():
    runs = write_runs(_scratch("runs"), [plain_run(1), plain_run(2)]).read_bytes()
    return [runs, *(render_json(report).encode() for report in (full_report(), sampled_report()))]


def _small_recording():
    setup, steps = full_trace(sampling=SAMPLING)
    samples = (sample("main load", pid=7, phase="load"),)
    windows = [step.window._replace(samples=samples) for step in steps[3:5]]
    return record(_scratch("seed.jtrace"), setup, windows)


def _play(path, data):
    with suppress(JtraceError), closing(Recording(str(path))) as recording:
        recording.length_s()
        _render(Playback(recording, {}).report(), data)
        return True


def recording_file(data):
    return _play(_scratch("file.jtrace", data), data)


def _unpacked_recording():
    """Checksums would keep all damage away from what lies behind them."""
    with closing(sqlite3.connect(_small_recording())) as database:
        facts = database.execute("SELECT name, data FROM facts").fetchall()
        blocks = [zlib.decompress(row[0]) for row in database.execute("SELECT data FROM windows")]
    parts = (block.partition(b"\n") for block in blocks)
    document = {
        "facts": {name: json.loads(zlib.decompress(data)) for name, data in facts},
        "blocks": [[json.loads(head), planes.hex()] for head, _, planes in parts],
    }
    return [json.dumps(document).encode()]


def recording_blocks(data):
    def packed(value, rest=b""):
        return zlib.compress(json.dumps(value).encode() + rest, 1)

    try:
        document = json.loads(data)
        facts = [(ascii(name)[1:-1], packed(fact)) for name, fact in document["facts"].items()]
        blocks = [packed(head, b"\n" + bytes.fromhex(rest)) for head, rest in document["blocks"]]
        starts_ns = [int(head["window"]["start_ns"]) % 2**63 for head, _ in document["blocks"]]
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError):
        return False
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(";".join([f"PRAGMA application_id = {APPLICATION_ID}", *TABLES]))
        database.executemany("INSERT INTO facts VALUES (?, ?)", facts)
        rows = zip(range(len(blocks)), starts_ns, blocks, strict=True)
        database.executemany("INSERT INTO windows VALUES (?, ?, 1, 0, ?)", rows)
        return _play(_scratch("blocks.jtrace", database.serialize()), data)


_OPERANDS = (
    b"8@%rdi -8@16(%rsi,%rdx,8) 8@$41 8@8+table(%rip) 8@t.0+8(,%rax,4)",
    b"8@x1 8@[sp, 16] 8@[x29, #-8] 8@[x1, x2, lsl 3] 8@#0x10",
)

TARGETS = {
    "elf": Target(elf, _small_libraries),
    "sdt-notes": Target(sdt_notes, _small_libraries),
    "operands": Target(operands, lambda: list(_OPERANDS)),
    "function-table": Target(function_table, _small_libraries),
    "perf-map": Target(
        perf_map, lambda: [b"10 40 a\n0x80 0x10 b c\n20 8 d\n100 ff \xe9\n0 18 e\n"]
    ),
    "tokens": Target(tokens, lambda: [b"\3__A__ x__B_7__\n\xc3\xa9___C____D__"]),
    "btf": Target(btf, _small_btf),
    "json-report": Target(
        json_report,
        _reports,
        damage_json,
    ),
    "recording-file": Target(recording_file, lambda: [_small_recording().read_bytes()]),
    "recording-blocks": Target(recording_blocks, _unpacked_recording, damage_json),
}
