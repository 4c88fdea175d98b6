"""The preloaded library reaches every descendant that can load it, and no other."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from jtrace.target import preload

from support.api import python, run_python
from support.backends import on_both_backends
from support.running import by_name, has_note, jtrace, trace

pytestmark = pytest.mark.usefixtures("kernel")

FUNCTIONS = (
    *("execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve", "execveat"),
    *("posix_spawn", "posix_spawnp", "system", "popen"),
)
WITHOUT_BPF = ["--backend", "perf"]
UNREACHED = "cannot load jtrace's library"


def assert_same_output(script):
    """With and without jtrace. Standard error counts as output."""
    command = "sh", "-c", f"exec 2>&1; set -e; {script}"
    alone = subprocess.run(command, capture_output=True, text=True, check=False)
    assert alone.returncode == 0, alone.stdout
    traced = jtrace("run", "--", *command)
    assert (traced.returncode, traced.stdout) == (0, alone.stdout)


def for_each_function(command):
    return f"for function in {' '.join(FUNCTIONS)}; do {command}; done"


def loader_of(program):
    listing = subprocess.check_output(["ldd", program], text=True)
    return next(word for word in listing.split() if "/ld-linux" in word)


@pytest.fixture(scope="module")
def starter(build):
    return build("starter")


@pytest.fixture(scope="module")
def jail(public_folder):
    """A root folder with a few programs, and no library of jtrace's."""
    root = Path(public_folder) / "jail"
    listing = subprocess.check_output(["ldd", "/bin/sh", "/bin/echo", "/usr/bin/awk"], text=True)
    for path in {word.rstrip(":") for word in listing.split() if word.startswith("/")}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (root / "proc").mkdir()
    return root


@pytest.fixture(scope="module")
def plugin_user(build):
    """A brief program whose only marker is in a library."""
    library = build("library", "-shared", "-fPIC", "-DCONSTRUCTOR")
    return build("actor", "-Wl,--no-as-needed", library)


class TestNoComplaintFromTheLoader:
    def test_in_a_chroot(self, starter, jail):
        assert_same_output(for_each_function(f"{starter} $function {jail} keep /bin/echo a b"))

    def test_in_a_chroot_that_has_proc(self, starter, jail):
        loop = for_each_function(f"{starter} $function {jail} keep /bin/echo a b")
        script = f"mount -t proc proc {jail}/proc; {loop}"
        assert_same_output(f"unshare --mount sh -ec {shlex.quote(script)}")

    def test_under_bubblewrap(self, jail):
        assert_same_output(f"bwrap --bind {jail} / --proc /proc /bin/sh -c '/bin/echo a'")

    @pytest.mark.parametrize(
        "cover",
        [
            'mount --bind /dev/null "$0"',
            'mount --bind /etc/passwd "$0"',
            'mount -t tmpfs none "${0%/*}"',
            'mount --bind -o noexec "$0" "$0"',
        ],
    )
    def test_when_a_mount_covers_the_library(self, cover):
        path = preload.preload_variables({})["LD_PRELOAD"]
        assert_same_output(f"unshare --mount sh -ec '{cover}; /bin/echo a' {path}")

    def test_after_a_change_to_a_user_who_cannot_read_it(self, tmp_path):
        private = tmp_path / "private"
        private.mkdir(mode=0o700)
        become = "setpriv", "--reuid=65534", "/bin/echo", "a"
        environment = {**os.environ, "LD_PRELOAD": shutil.copy(preload.LIBRARY, private)}
        result = subprocess.run(become, env=environment, capture_output=True, text=True)
        assert (result.stdout, result.stderr) == ("a\n", "")

    def test_the_programs_own_preloads_stay(self, jail):
        script = f"LD_PRELOAD=libm.so.6:$LD_PRELOAD chroot {jail} sh -c 'echo ${{LD_PRELOAD%:}}'"
        assert_same_output(script)

    @pytest.mark.skipif(os.uname().machine != "x86_64", reason="32-bit x86")
    def test_in_a_32_bit_program(self, tmp_path):
        # glibc's library is also a program, which prints its version.
        (tmp_path / "script").write_text("#! /usr/lib32/libc.so.6\n")
        (tmp_path / "script").chmod(0o755)
        assert_same_output(f"/usr/lib32/libc.so.6; {tmp_path}/script")
        for command in ("/usr/lib32/libc.so.6", f"{tmp_path}/script"):
            assert "ld.so" not in jtrace("run", "--", command).stderr

    def test_ldd_does_not_list_it(self):
        assert_same_output("ldd /bin/true | cut -d '(' -f 1")


class TestADroppedEnvironment:
    @on_both_backends
    def test_costs_no_marker(self, starter, zoned_actor, tmp_path):
        # Each is a new file, which no earlier probe can have reached.
        copy = f"{tmp_path}/$function"
        start = f"cp {zoned_actor} {copy}; {starter} $function - clear {copy} phase $function"
        report = trace("sh", "-ec", for_each_function(start))
        assert [phase["name"] for phase in report["phases"][1:]] == list(FUNCTIONS)
        assert not has_note(report, "not seen")

    def test_costs_no_marker_of_a_library_two_generations_on(self, plugin_user):
        code = f"import subprocess; subprocess.run(['/bin/sh', '-c', '{plugin_user}; :'], env={{}})"
        report = trace("env", "-i", *python(code))
        assert by_name(report["phases"])["in-library"]["count"] == 1

    def test_is_what_the_child_sees(self, starter):
        assert_same_output(for_each_function(f"{starter} $function - clear /bin/env -u PWD"))

    def test_keeps_its_own_values_of_the_lent_variables(self):
        assert_same_output("env -i A=1 LD_PRELOAD=libm.so.6 ASAN_OPTIONS=verbosity=0 B=2 env")

    def test_stays_empty_for_a_static_program(self, build):
        assert_same_output(f"env -i {build('starter', '-static')} execv - keep /bin/env -u PWD")

    def test_does_not_upset_a_sanitizer_with_default_options_of_its_own(self, tmp_path):
        source = 'const char *__asan_default_options(void) { return ""; } int main(void) {}'
        command = "gcc", "-fsanitize=address", "-rdynamic", "-xc", "-", "-o", tmp_path / "checked"
        subprocess.run(command, input=source, text=True, check=True)
        assert_same_output(
            f"env -i {tmp_path}/checked; ASAN_OPTIONS=verbosity=0 {tmp_path}/checked"
        )


@on_both_backends
def test_a_program_that_is_started_by_way_of_the_loader(zoned_actor):
    start = f"{loader_of(zoned_actor)} --argv0 other {zoned_actor} phase"
    report = trace("sh", "-ec", f"{start} one; env -i {start} two; true")
    assert [phase["name"] for phase in report["phases"][1:]] == ["one", "two"]


def test_the_wrappers_pass_calls_on_in_a_program_that_is_built_on_musl(tmp_path):
    source = Path(__file__).parents[1] / "programs/starter.c"
    command = "musl-gcc", "-Dexecveat(...)=0", source, "-o", tmp_path / "starter"
    subprocess.run(command, check=True, capture_output=True)
    start = f"[ $function = execveat ] || {tmp_path}/starter $function - keep /bin/echo a b"
    assert_same_output(for_each_function(start))


class TestWithoutBpfANoteTellsOf:
    @pytest.mark.parametrize(
        "start",
        ["unshare --ipc", "setpriv --reuid=65534", "unshare --root={jail} /bin/echo"],
    )
    def test_a_child_that_cannot_join(self, start, zoned_actor, jail):
        script = f"{start.format(jail=jail)} {zoned_actor} phase unheard"
        assert has_note(trace("sh", "-ec", script, options=WITHOUT_BPF), UNREACHED)

    def test_a_static_child_only_if_it_has_markers(self, build, include_flag):
        marked, plain = (
            build("actor", "-DHEADER", include_flag, "-static"),
            build("measure", "-static"),
        )
        assert has_note(trace("sh", "-c", f"{marked} phase a; :", options=WITHOUT_BPF), UNREACHED)
        script = f"{plain} /dev/null /bin/true; /missing; /etc/passwd; :"
        assert not has_note(trace("sh", "-c", script, options=WITHOUT_BPF), "not seen")

    def test_a_child_whose_static_parent_dropped_the_variables(self, build, zoned_actor):
        command = build("starter", "-static"), "execv", "-", "clear", zoned_actor, "sleep", "1.1"
        assert has_note(trace(*command, options=WITHOUT_BPF), UNREACHED)

    def test_a_program_that_a_session_starts(self, as_nobody):
        code = """
import subprocess, jtrace
with jtrace.Profiler().session() as session:
    subprocess.run(["sleep", "1.1"])
print(session.report.to_dict()["notes"])
"""
        assert "programs that a session starts" in run_python(python(code)).stdout

    def test_another_emitters_markers_in_a_childs_library(self, plugin_user):
        report = trace("sh", "-c", f"{plugin_user}; :", options=WITHOUT_BPF)
        assert has_note(report, "unless they come from jtrace.h")


class TestWithoutBpfALimitOnMemory:
    def test_leaves_the_program_its_address_space(self):
        script = "ulimit -v 60000; dd if=/dev/zero of=/dev/null bs=40M count=1"
        assert has_note(trace("sh", "-ec", script, options=WITHOUT_BPF), "ulimit -v")

    def test_lets_the_program_lock_all_that_it_has(self, tmp_path, as_nobody):
        source = "#include <sys/mman.h>\nint main(void) { return mlockall(MCL_CURRENT); }"
        command = "gcc", "-xc", "-", "-o", tmp_path / "locker"
        subprocess.run(command, input=source, text=True, check=True)
        assert has_note(trace("sh", "-ec", f"ulimit -l 8192; {tmp_path}/locker"), "ulimit -l")


class TestTheSharedCopy:
    @pytest.fixture
    def copy(self, public_folder, monkeypatch, request):
        monkeypatch.setattr(preload, "SHARED_FOLDER", f"{public_folder}/cache-{id(request)}")
        return Path(preload._shared_copy(preload.LIBRARY))

    @pytest.mark.parametrize(
        "damage",
        [
            lambda path: path.write_bytes(b""),
            lambda path: path.write_bytes(bytes(path.stat().st_size)),
            lambda path: path.write_bytes(path.read_bytes() + b"more"),
            lambda path: path.chmod(0o600),
            lambda path: path.chmod(0o666),
            lambda path: path.parent.chmod(0o700),
        ],
    )
    def test_is_mended(self, copy, damage):
        damage(copy)
        assert preload._shared_copy(preload.LIBRARY) == str(copy)
        assert copy.read_bytes() == Path(preload.LIBRARY).read_bytes()
        assert [path.stat().st_mode & 0o777 for path in (copy, copy.parent)] == [0o644, 0o755]
        assert list(copy.parent.iterdir()) == [copy]

    def test_is_left_alone_while_it_is_whole(self, copy):
        before = copy.stat().st_ino, copy.stat().st_mtime_ns
        preload._shared_copy(preload.LIBRARY)
        assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == before
