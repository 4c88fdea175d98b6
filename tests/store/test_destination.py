"""Files are written with the invoking user's rights, and are replaced only by whole ones."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from jtrace.cli.output import OutputFile
from jtrace.errors import JtraceError
from jtrace.store.recording.layout import Ending, Header
from jtrace.store.recording.writer import Recorder
from jtrace.store.suite.folder import SuiteFolder
from jtrace.target.user import invoking_user

from support.machine import NOBODY, ROOT
from support.running import JTRACE
from support.windows import setup, steps, window

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")

STRANGER = 4242


@pytest.fixture
def user():
    return invoking_user({"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)})


def folder_of(uid, parent, mode=0o755):
    folder = Path(tempfile.mkdtemp(dir=parent))
    os.chown(folder, uid, uid)
    folder.chmod(mode)
    return folder


def file_of(uid, path, mode=0o644):
    path.write_text("precious")
    os.chown(path, uid, uid)
    path.chmod(mode)
    return path


@pytest.fixture
def home(public_folder):
    return folder_of(NOBODY, public_folder)


@pytest.fixture
def roots(public_folder):
    """A folder of root's with one file, which must stay as they are."""
    folder = folder_of(0, public_folder)
    kept = file_of(0, folder / "stats.json")
    yield folder
    assert list(folder.iterdir()) == [kept]
    assert (kept.read_text(), kept.stat().st_uid) == ("precious", 0)


def write_report(path, user, meanwhile=lambda: None):
    with closing(OutputFile(str(path), user)) as output:
        meanwhile()
        output.write("new")


def write_recording(path, user, meanwhile=lambda: None):
    with closing(Recorder(str(path), user, force=True)) as recorder:
        meanwhile()
        recorder.begin(Header(setup(), "new", 1.0, "0"))
        recorder.add(next(steps(setup(), [window(0, 1)])))
        recorder.close(Ending(0))
    if recorder.failure:
        raise recorder.failure


def write_statistics(path, user, meanwhile=lambda: None):
    folder = SuiteFolder(str(path.parent), user)
    folder.prepare()
    meanwhile()
    folder.merge_stats(path.name, {"new": {}})


EVERY_WRITER = pytest.mark.parametrize("write", [write_report, write_recording, write_statistics])
SINGLE_FILES = pytest.mark.parametrize("write", [write_report, write_recording])


@EVERY_WRITER
@pytest.mark.parametrize("name", ["stats.json", "new.json"])
class TestRootsFolder:
    def test_it_is_not_written_by_name(self, write, name, roots, user):
        with pytest.raises(JtraceError, match=r"Permission denied.*--use-root"):
            write(roots / name, user)

    def test_nor_through_a_link(self, write, name, roots, home, user):
        (home / "out").symlink_to(roots)
        with pytest.raises(JtraceError):
            write(home / "out" / name, user)

    def test_nor_through_one_that_comes_later(self, write, name, roots, home, user):
        def swap():
            shutil.rmtree(out)
            out.symlink_to(roots)

        out = folder_of(NOBODY, home)
        with pytest.raises(JtraceError):
            write(out / name, user, swap)


@SINGLE_FILES
class TestRootsFile:
    @pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
    def test_no_link_leads_to_it(self, write, link, roots, home, user):
        link(home / "r", roots / "stats.json")
        with pytest.raises(JtraceError):
            write(home / "r", user)

    def test_nor_does_one_that_comes_later(self, write, roots, home, user):
        def swap():
            (home / "r").unlink()
            (home / "r").symlink_to(roots / "stats.json")

        with pytest.raises(JtraceError):
            write(file_of(NOBODY, home / "r"), user, swap)

    def test_without_sudo_another_users_links_steer_nothing_either(self, write, roots, home):
        def swap():
            shutil.rmtree(out)
            out.symlink_to(roots)

        out = folder_of(NOBODY, home)
        with pytest.raises(JtraceError):
            write(out / "stats.json", None, swap)
        (home / "r").symlink_to(roots / "stats.json")
        os.lchown(home / "r", NOBODY, NOBODY)
        with pytest.raises(JtraceError, match="another user's link"):
            write(home / "r", None)


@EVERY_WRITER
def test_a_new_file_is_the_users_and_has_nothing_beside_it(write, home, user):
    write(path := home / "r.json", user)
    assert (path.stat().st_uid, path.stat().st_gid) == (NOBODY, NOBODY)
    assert list(home.iterdir()) == [path]


@SINGLE_FILES
def test_a_symbolic_link_stays_and_a_hard_link_keeps_the_old_contents(write, home, user):
    path = file_of(NOBODY, home / "r")
    (home / "backup").hardlink_to(path)
    (home / "latest").symlink_to("r")
    write(home / "latest", user)
    assert (home / "latest").is_symlink()
    assert path.read_bytes() != (home / "backup").read_bytes() == b"precious"


@SINGLE_FILES
def test_the_users_file_in_a_folder_that_is_closed_to_them(write, public_folder, user):
    path = file_of(NOBODY, folder_of(0, public_folder) / "r")
    write(path, user)
    assert (b"precious" in path.read_bytes(), list(path.parent.iterdir())) == (False, [path])


@pytest.mark.parametrize(("uid", "mode"), [(NOBODY, 0o640), (STRANGER, 0o666)])
@pytest.mark.parametrize("is_sudo", [True, False])
def test_a_report_keeps_the_owner_and_the_mode_of_the_one_before(home, user, uid, mode, is_sudo):
    write_report(path := file_of(uid, home / "r", mode), user if is_sudo else None)
    assert (path.read_text(), path.stat().st_uid, path.stat().st_mode & 0o777) == ("new", uid, mode)


def test_a_recording_is_private_whatever_it_replaces(home, user):
    write_recording(path := file_of(NOBODY, home / "r", 0o666), user)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_fifo_and_a_device_are_written_into_if_the_user_could(home, user):
    os.mkfifo(fifo := home / "fifo", 0o600)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with pytest.raises(JtraceError, match="Permission denied"):
            write_report(fifo, user)
        os.chown(fifo, NOBODY, NOBODY)
        write_report(fifo, user)
        assert (reader.read(), fifo.is_fifo()) == ("new", True)
    write_report(os.devnull, user)
    assert Path(os.devnull).is_char_device()


def test_a_link_to_standard_output_adds_to_it(tmp_path):
    (tmp_path / "link").symlink_to("/dev/stdout")
    recording = ROOT / "tests/store/recording-v1.jtrace"
    text = '{ echo before; "$0" top --replay "$1" --count 1 --json link; echo after; } >log'
    subprocess.run(["sh", "-c", text, JTRACE, recording], cwd=tmp_path, check=True)
    assert [line[0] for line in (tmp_path / "log").read_text().splitlines()] == ["b", "{", "a"]


ON_A_SMALL_DISK = """
import os, subprocess, sys
from jtrace.cli.output import OutputFile
from jtrace.errors import JtraceError

subprocess.run("mount -t tmpfs -o size=32k none disk; echo precious >disk/r", shell=True)
if sys.argv[1] == "mounted":  # it cannot be renamed over, and the draft has room
    subprocess.run("touch r; mount --bind disk/r r", shell=True)
output = OutputFile("r" if sys.argv[1] == "mounted" else "disk/r", None)
try:
    if sys.argv[1] == "second":
        output.write("first\\n")
    output.write("x" * 50_000)
except JtraceError as error:
    print(error, os.listdir("disk"), open("disk/r").read())
"""


@pytest.mark.parametrize(
    ("way", "left"), [("plain", "precious"), ("mounted", "precious"), ("second", "first")]
)
def test_a_full_disk_leaves_the_last_whole_contents(tmp_path, way, left):
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", sys.executable, "-c", ON_A_SMALL_DISK, way]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert os.strerror(errno.ENOSPC) in printed
    assert printed.endswith(f"['r'] {left}\n\n")
