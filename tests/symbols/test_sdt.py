import os
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jtrace.collect.bpf.marker_sites import marker_sites
from jtrace.kernel.syscalls import memfd_create
from jtrace.symbols.elf import ElfError, ElfFile
from jtrace.symbols.operands import MACHINE_ARM64, MACHINE_X86_64, Operand, read_operands
from jtrace.symbols.sdt import read_probes


@pytest.mark.parametrize("flags", [(), ("-no-pie", "-fno-pie"), ("-static",)], ids=str)
def test_notes_are_read_as_readelf_reads_them(build, flags):
    program = build("awkward_names", *flags)
    listing = subprocess.run(
        ["readelf", "-n", program], capture_output=True, text=True, check=True
    ).stdout
    expected = re.findall(
        r"Provider: jtrace\s+Name: (\w+)\s+Location: (\w+),.*\s+Arguments: (.*)", listing
    )
    with program.open("rb") as file:
        probes = read_probes(ElfFile(file.fileno()))
    assert len(probes) == 6
    assert [(p.name, f"{p.address:#018x}", p.arguments) for p in probes] == expected
    code = program.read_bytes()
    assert all(
        code.startswith((b"\x90", b"\x1f\x20\x03\xd5"), p.file_offset) for p in probes
    )  # nop


@pytest.mark.parametrize(
    ("text", "machine", "operand"),
    [
        ("8@%rdi", MACHINE_X86_64, Operand(False, 14)),
        ("-8@%r15 4@%eax", MACHINE_X86_64, Operand(False, 0)),
        ("8@$4198400", MACHINE_X86_64, Operand(False, None, 4198400)),
        ("8@-24(%rbp)", MACHINE_X86_64, Operand(True, 4, -24)),
        ("8@(%rsp)", MACHINE_X86_64, Operand(True, 19)),
        ("8@16(%rsi,%rdx,8)", MACHINE_X86_64, Operand(True, 13, 16, 12, 8)),
        ("8@8+table(%rip)", MACHINE_X86_64, Operand(True, 16, 8, symbol="table")),
        ("8@table.0+8(%rip)", MACHINE_X86_64, Operand(True, 16, 8, symbol="table.0")),
        ("8@table(,%rax,8)", MACHINE_X86_64, Operand(True, None, 0, 10, 8, "table")),
        ("8@x1", MACHINE_ARM64, Operand(False, 1)),
        ("8@[sp, 16] 4@x2", MACHINE_ARM64, Operand(True, 31, 16)),
        ("8@[x29, #-8]", MACHINE_ARM64, Operand(True, 29, -8)),
        ("8@[x1, x2, lsl 3]", MACHINE_ARM64, Operand(True, 1, 0, 2, 8)),
        ("4@%edi", MACHINE_X86_64, None),
        ("8@%fs:16", MACHINE_X86_64, None),
        ("8@%xmm0", MACHINE_X86_64, None),
        ("8@[x0, #:lo12:name]", MACHINE_ARM64, None),
        ("", MACHINE_X86_64, None),
    ],
)
def test_operands(text, machine, operand):
    assert [*read_operands(text, machine), None][0] == operand


def test_every_argument_is_read():
    assert read_operands("8@[sp, 16] 4@x2 8@x3", MACHINE_ARM64) == [
        Operand(True, 31, 16),
        None,
        Operand(False, 3),
    ]


@given(
    st.text("8@$%()[],+-# .019xarsipbl", max_size=20),
    st.sampled_from([MACHINE_X86_64, MACHINE_ARM64]),
)
def test_any_text_is_an_operand_or_none(text, machine):
    assert all(isinstance(found, Operand | None) for found in read_operands(text, machine))


@settings(max_examples=400)
@given(st.data())
def test_a_damaged_file_gives_sites_or_an_elf_error(library, data):
    content = bytearray(library.read_bytes())
    notes_at = content.index(b"stapsdt\0") - 12
    regions = st.integers(0, 300) | st.integers(notes_at, notes_at + 90) | st.integers(-2000, -1)
    for at, byte in data.draw(st.lists(st.tuples(regions, st.integers(0, 255)), max_size=30)):
        content[at] = byte
    fd = memfd_create("damaged")
    try:
        os.write(fd, content[: data.draw(st.none() | st.integers(0, len(content)))])
        elf = ElfFile(fd)
        sites, _ = marker_sites(elf, read_probes(elf), zones=True, call_probes=True)
        elf.is_program(), list(elf.symbols()), elf.mentions_symbol(b"work")
    except ElfError:
        return
    finally:
        os.close(fd)
    assert all(0 <= word < 2**64 for site in sites for word in site[:2])
