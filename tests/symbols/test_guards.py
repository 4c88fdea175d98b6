"""Files that another user controls: no link leads out, nothing blocks, and all is bounded."""

import os
import shutil
import stat
import struct
import subprocess
from contextlib import contextmanager

import pytest

from jtrace.collect.bpf.marker_sites import marker_sites
from jtrace.collect.bpf.names import read_memory
from jtrace.collect.stacks import archive
from jtrace.kernel.file_places import FilePlace
from jtrace.kernel.path_handles import Handle
from jtrace.kernel.processes import mappings
from jtrace.kernel.syscalls import memfd_create
from jtrace.symbols import perf_maps
from jtrace.symbols.debug_files import find_debug_file
from jtrace.symbols.elf import MAX_LOADED_SEGMENTS, MAX_TABLE_BYTES, ElfFile, TooLargeError
from jtrace.symbols.operands import MACHINE_X86_64, read_operands
from jtrace.symbols.sdt import read_probes

from support.machine import NOBODY
from support.running import has_note, script, started, trace


@contextmanager
def opened(path):
    with open(path, "rb") as file:
        yield ElfFile(file.fileno())


def made_up_elf(path, *, segments=0, symbols=b"", names=b""):
    segment_table = struct.pack("<II6Q", 1, 5, 0, 0, 0, 64, 64, 0) * segments
    symbols_at = 64 + 2 * 64 + len(segment_table)
    head = b"\x7fELF\2\1", 3, MACHINE_X86_64, 64 + 2 * 64, 64, segments, 2, 2
    path.write_bytes(
        struct.pack("<6s10xHH12xQQ8xH2xHH", *head)
        + struct.pack("<II16xQQI20x", 0, 2, symbols_at, len(symbols), 1)
        + struct.pack("<II16xQQI20x", 0, 3, symbols_at + len(symbols), len(names), 0)
        + segment_table
        + symbols
        + names
    )
    return path


def test_no_link_leads_out_of_a_root(tmp_path):
    (root := tmp_path / "root").mkdir()
    (outside := tmp_path / "outside").write_text("outside")
    (root / "inside").write_text("inside")
    links = {"absolute": outside, "relative": "../outside", "loop": "loop", "own": "/../inside"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    handle = Handle.of(str(root))
    assert not any(map(handle.inside, (b"absolute", b"relative", b"loop", b"../outside")))
    with handle.inside(b"own").open() as file:
        assert file.read() == b"inside"
    assert not Handle.of("/").inside(b"/proc/self/root%s" % bytes(outside))


@pytest.mark.usefixtures("kernel")
def test_a_program_s_path_is_followed_in_its_own_root(build, tmp_path):
    (tmp_path / "root/bin").mkdir(parents=True)
    app = shutil.copy(build("actor", "-static", "-DSTATIC"), tmp_path / "root/bin/app")
    (tmp_path / "root/in").symlink_to("/bin/app")
    (tmp_path / "root/out").symlink_to(app)
    with started("chroot", tmp_path / "root", *script("/bin/app", "say ready await")) as parent:
        parent.stdout.readline()
        folder, inode = f"/proc/{parent.pid}", os.stat(app).st_ino
        for path in (b"/in", b"/bin/app"):
            assert FilePlace(folder, path).reach(inode).regular_status().st_ino == inode
        assert FilePlace(folder, b"/out").reach(inode) is None


@pytest.mark.usefixtures("kernel")
def test_only_stored_files_are_opened(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    os.mknod(tmp_path / "device", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    for path in (tmp_path / "fifo", tmp_path / "device", tmp_path, "/proc/self/status"):
        with pytest.raises(OSError, match="not a regular file"):
            Handle.of(str(path)).open()
    with open(memfd_create("code"), "wb", 0) as file:
        file.write(b"code")
        assert Handle.of(f"/proc/self/fd/{file.fileno()}").regular_status()


def test_a_debug_link_counts_in_the_target_s_root_alone(library, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    theirs.mkdir(), ours.mkdir()
    debug = shutil.copy(library, ours / "debug")
    link = f"--add-gnu-debuglink={debug}"
    subprocess.run(["objcopy", "--strip-all", link, library, theirs / "app"], check=True)
    (theirs / "debug").symlink_to(debug)
    roots = [Handle.of(str(theirs)), Handle.of(str(ours))]
    with opened(theirs / "app") as elf:
        assert find_debug_file(elf, b"/app", roots[::-1])
        assert not find_debug_file(elf, b"/app", roots)


def test_too_many_segments_are_refused(tmp_path):
    with opened(made_up_elf(tmp_path / "elf", segments=MAX_LOADED_SEGMENTS)) as elf:
        assert elf.file_offset(8) == 8
    with (
        opened(made_up_elf(tmp_path / "elf", segments=MAX_LOADED_SEGMENTS + 1)) as elf,
        pytest.raises(TooLargeError),
    ):
        elf.file_offset(8)


def test_symbols_that_share_one_long_name_are_refused(tmp_path):
    symbols = struct.pack("<IBxHQQ", 0, 2, 1, 16, 16) * (2 * MAX_TABLE_BYTES // 4000 + 1)
    path = made_up_elf(tmp_path / "elf", symbols=symbols, names=b"x" * 4000 + b"\0")
    with opened(path) as elf, pytest.raises(TooLargeError):
        sum(1 for _ in elf.symbols())


def test_operands_are_bounded_and_never_read_in_part():
    assert len(read_operands("8@%rdi " * 1000, MACHINE_X86_64)) == 12
    assert read_operands(" " * 507 + "8@$12345", MACHINE_X86_64) == [None]


def test_a_note_that_points_into_an_instruction_gets_no_probe(library, tmp_path):
    with opened(library) as elf:
        (probe,) = read_probes(elf)
        assert marker_sites(elf, [probe], zones=True, call_probes=False)[0]
        astray = probe._replace(file_offset=probe.file_offset + 2)
        sites, faults = marker_sites(elf, [astray], zones=True, call_probes=False)
    assert not sites
    assert "do not match its code" in faults[0]


@pytest.mark.usefixtures("kernel")
def test_a_program_with_huge_notes_runs_and_gets_a_note(actor, tmp_path):
    (tmp_path / "notes").write_bytes(bytes(5 << 20))
    change = f"--update-section=.note.stapsdt={tmp_path}/notes"
    subprocess.run(["objcopy", change, actor, tmp_path / "app"], check=True)
    assert has_note(trace(tmp_path / "app", "phase", "unseen"), "larger than 4,096 KiB")


@pytest.mark.usefixtures("kernel")
@pytest.mark.parametrize(("mode", "text"), [(0o755, b"\x7fELF"), (0o4755, None)])
def test_a_name_is_not_fetched_from_a_setuid_program(plain_actor, private_copy, mode, text):
    app = private_copy(plain_actor)
    if os.statvfs(app).f_flag & os.ST_NOSUID:
        pytest.skip("this file system ignores setuid")
    os.chown(app, NOBODY, NOBODY)
    app.chmod(mode)
    with started(*script(app, "say ready await")) as target:
        target.stdout.readline()
        assert read_memory(target.pid, next(mappings(target.pid)).start, 4, is_late=True) == text


def perf_map_in(folder):
    perf_map = perf_maps.PerfMap(Handle.of(str(folder)), 7, os.geteuid(), 0)
    perf_map.refresh()
    return perf_map


def test_only_the_end_of_a_huge_perf_map_is_read(tmp_path):
    with open(tmp_path / "perf-7.map", "wb") as file:
        file.write(b"10 10 first\n")
        file.seek(2**36)
        file.write(b"\n20 10 last\n")
    perf_map = perf_map_in(tmp_path)
    (tmp_path / "perf-7.map").unlink()
    assert (perf_map.name_at(0x10), perf_map.name_at(0x20)) == (None, "last")


def test_a_perf_map_that_takes_too_long_is_given_up(monkeypatch, tmp_path):
    monkeypatch.setattr(perf_maps, "MAX_READ_S", 0.001)
    (tmp_path / "perf-7.map").write_text("".join(f"{at:x} 1 f\n" for at in range(100_000, 0, -1)))
    assert perf_map_in(tmp_path).name_at(100_000) is None


def test_a_huge_file_is_not_archived(tmp_path):
    (huge := tmp_path / "huge").write_bytes(b"code")
    os.truncate(huge, archive.MAX_FILE_BYTES + 1)
    notes = []
    archive.Archive(f"{tmp_path}/archive", None, notes.append).keep(
        b"/huge", "abcd", Handle.of(str(huge)), None
    )
    assert os.listdir(tmp_path / "archive") == [archive.INDEX]
    assert "larger than 4 GiB" in notes[0]
