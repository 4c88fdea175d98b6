"""A probe belongs to the target's processes, for as long as they have the file mapped."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from jtrace.collect.bpf.supply import Supply
from jtrace.kernel.processes import mappings, process_folder
from jtrace.symbols.elf import ElfFile
from jtrace.symbols.sdt import read_probes

from support.faults import is_asleep, stopped
from support.running import (
    JTRACE,
    attached,
    by_name,
    has_note,
    near,
    release,
    script,
    started,
    trace,
    wait_until,
    zone_figures,
)

pytestmark = pytest.mark.usefixtures("kernel")

LATE = "may be missing"
RELEASED_HEADER = Path(__file__).parents[1] / "programs/released"


@pytest.fixture(scope="session")
def released_actor(build):
    return build("actor", "-DHEADER", f"-I{RELEASED_HEADER}")


@pytest.fixture(params=["zoned_actor", "released_actor", "actor"])
def any_actor(request, private_copy):
    """With today's header, with the first release's, and with <sys/sdt.h>."""
    return private_copy(request.getfixturevalue(request.param))


def counts(report):
    return {p["name"]: p["count"] for p in report["phases"] if not p["name"].startswith("(")}


def has_traps(pid, program):
    """Whether the process's code differs from the file's at any marker."""
    with program.open("rb") as file, open(f"{process_folder(pid)}/mem", "rb") as memory:
        offsets, code = [p.file_offset for p in read_probes(ElfFile(file.fileno()))], file.read()
        (loaded,) = (m for m in mappings(pid) if m.is_code and m.inode == program.stat().st_ino)
        return any(
            os.pread(memory.fileno(), 4, loaded.address_of(at)) != code[at : at + 4]
            for at in offsets
        )


def has_own_probes(tracer, pid):
    """jtrace holds a pidfd of each process that has probes. Its thread then goes back to sleep."""
    folder = Path(f"/proc/{tracer.process.pid}/fdinfo")
    with suppress(FileNotFoundError):
        is_known = any(f"\nPid:\t{pid}\n" in each.read_text() for each in folder.iterdir())
        return is_known and is_asleep(tracer.process.pid)


def in_own_mounts(text):
    return "unshare", "--mount", "sh", "-ec", text


class TestBystanders:
    def test_get_no_traps_whether_they_start_before_or_during_the_trace(self, any_actor):
        waiting = script(any_actor, "say ready await")
        with started(*waiting) as early, started(*waiting) as target:
            early.stdout.readline()
            target.stdout.readline()
            with attached("--pid", target.pid), started(*waiting) as late:
                late.stdout.readline()
                assert [has_traps(p.pid, any_actor) for p in (target, early, late)] == [1, 0, 0]

    def test_can_throw_through_a_function_that_is_a_zone(self, tmp_path):
        sources = {
            "each.c": "int each(int (*visit)(void)) { return visit() + 1; }",
            "target.c": "#include <stdio.h>\nint each(int (*)(void));\n"
            'int wait(void) { puts("inside"); fflush(stdout); return getchar(); }\n'
            "int main(void) { each(wait); }",
            "thrower.cc": 'extern "C" int each(int (*)());\n'
            "int main() { try { each([]() -> int { throw 7; }); } catch (int n) { return n; } }",
        }
        for name, text in sources.items():
            (tmp_path / name).write_text(text)
        library = tmp_path / "libeach.so"
        for command in (
            ["gcc", "-shared", "-fPIC", "each.c", "-o", library],
            ["gcc", "target.c", library, "-o", "target"],
            ["g++", "thrower.cc", library, "-o", "thrower"],
        ):
            subprocess.run(command, cwd=tmp_path, check=True)
        command = JTRACE, "run", f"--zone-func={library}:each", "--", tmp_path / "target"
        with started(*command, stderr=subprocess.PIPE) as run:
            assert run.stdout.readline() == "inside\n"
            assert subprocess.run([tmp_path / "thrower"]).returncode == 7
            assert "\neach " in run.communicate("\n")[1]

    def test_include_a_child_that_leaves_the_cgroup_at_once(self, zoned_actor, new_cgroup):
        inside, outside = new_cgroup(), new_cgroup()
        text = (
            "enter {inside} say ready await fork [ enter {outside} sleep 0.01 say left await ] join"
        )
        procs = {"inside": inside / "cgroup.procs", "outside": outside / "cgroup.procs"}
        with started(*script(zoned_actor, text, **procs)) as parent:
            parent.stdout.readline()
            with attached("--cgroup", inside) as tracer:
                with stopped(tracer.process):
                    release(parent)
                    parent.stdout.readline()
                (child,) = psutil.Process(parent.pid).children()
                wait_until(lambda: not has_traps(child.pid, zoned_actor))

    def test_include_a_process_that_has_left_the_cgroup(self, zoned_actor, new_cgroup):
        inside, outside = new_cgroup(), new_cgroup()
        text = "enter {inside} say ready await enter {outside} burn 0.02 await"
        procs = {"inside": inside / "cgroup.procs", "outside": outside / "cgroup.procs"}
        with started(*script(zoned_actor, text, **procs)) as process:
            process.stdout.readline()
            with attached("--cgroup", inside):
                assert has_traps(process.pid, zoned_actor)
                release(process)
                wait_until(lambda: not has_traps(process.pid, zoned_actor))


class TestFiles:
    @pytest.mark.parametrize("whose", ["jtrace's", "the command's own"])
    def test_a_mount_is_not_kept_busy(self, actor, tmp_path, whose):
        steps = f"cd {tmp_path}; mkdir -p v; for i in 1 2 3 4 5; do mount -t tmpfs none v; "
        steps += f"cp {actor} v/app; v/app phase mounted; umount v; done"
        if whose == "jtrace's":
            command = "unshare", "--mount", JTRACE, "run", "--", "sh", "-ec", steps
        else:
            command = JTRACE, "run", "--", *in_own_mounts(steps)
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert ["mounted", "5"] in (line.split()[:2] for line in result.stderr.splitlines())

    def test_deleted_programs_do_not_fill_their_disk(self, actor, tmp_path):
        large = shutil.copy(actor, tmp_path / "large")
        os.truncate(large, 4 << 20)
        steps = f"cd {tmp_path}; mkdir v; mount -t tmpfs -o size=13m none v; for i in $(seq 12); "
        steps += "do cat large >v/app; chmod +x v/app; v/app phase built; rm v/app; done"
        assert counts(trace(*in_own_mounts(steps))) == {"built": 12}

    def test_a_stopped_tracer_holds_up_no_writer_and_harms_no_new_code(
        self, actor, build, private_copy
    ):
        app, other = private_copy(actor), build("awkward_names", "-static")
        with started(*script(app, "say ready await")) as target:
            target.stdout.readline()
            with attached("--pid", target.pid) as tracer:
                tracer.process.send_signal(signal.SIGSTOP)
                release(target)
                target.wait()
                # A lease would make this fail.
                with open(os.open(app, os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK), "wb") as file:
                    file.write(other.read_bytes())
                assert subprocess.run([app]).returncode == 0

    def test_a_library_that_is_overwritten_between_loads(self, build, library, tmp_path):
        versions = library, build("library", "-shared", "-fPIC", "-O0"), library
        report = trace(build("reloader"), tmp_path / "plugin.so", *versions)
        assert counts(report) == {"in-library": 3}
        assert not has_note(report, LATE)

    def test_a_program_whose_file_is_touched_keeps_its_probes(self, actor, private_copy):
        text = "fork [ exec /bin/touch {app} ] join fork [ phase child ] join phase parent"
        app = private_copy(actor)
        assert counts(trace(*script(app, text, app=app))) == {"child": 1, "parent": 1}

    def test_a_function_of_a_program_that_is_rebuilt_in_place(self, tmp_path):
        for number in (1, 2):
            source = f"__attribute__((noipa)) int f(void) {{ return {number}; }}"
            source += "int main(void) { return f(); }"
            command = "gcc", "-O2", "-xc", "-", "-o", tmp_path / str(number)
            subprocess.run(command, input=source, text=True, check=True)
        steps = "for i in 1 2 1 2; do cp $i app; ./app; [ $? = $i ] || exit 9; done"
        report = trace("sh", "-c", steps, options=["--zone-func=f"], cwd=tmp_path)
        assert zone_figures(report, "count") == {"f": 4}

    @pytest.mark.slow
    def test_there_is_no_limit_on_the_files_that_come_and_go(self, actor, tmp_path):
        steps = f"for i in $(seq 300); do cp {actor} $i; ./$i phase brief; done"
        assert counts(trace("sh", "-ec", steps, cwd=tmp_path)) == {"brief": 300}


class TestChildren:
    FORKS = "repeat 20 [ fork [ phase child fork [ phase grandchild ] join ] ] join"

    def test_under_run_no_first_marker_is_missed(self, any_actor):
        report = trace(*script(any_actor, self.FORKS))
        assert counts(report) == {"child": 20, "grandchild": 20}
        assert not has_note(report, LATE)

    def test_nor_by_the_outer_of_two_runs(self, actor):
        report = trace(JTRACE, "run", "--", "sh", "-c", f"{actor} {self.FORKS}; true")
        assert counts(report) == {"child": 20, "grandchild": 20}

    def test_nor_in_a_static_program_with_the_header(self, build, include_flag):
        static = build("actor", "-DHEADER", include_flag, "-DSTATIC", "-static")
        assert counts(trace(*script(static, "fork [ phase child ] join"))) == {"child": 1}

    def test_nor_in_static_programs_behind_a_shell(self, build):
        static = build("actor", "-DMARKERS", "-DSTATIC", "-static")
        report = trace("sh", "-c", f"for i in 1 2 3 4 5; do {static} phase first; done")
        assert counts(report) == {"first": 5}
        assert not has_note(report, LATE)

    def test_nor_by_either_of_two_tracers(self, zoned_actor):
        text = "await repeat 30 [ fork [ zone child [ ] ] join ]"
        with (
            started(*script(zoned_actor, text)) as target,
            attached("--pid", target.pid) as one,
            attached("--pid", target.pid) as other,
        ):
            release(target)
            for tracer in (one, other):
                assert zone_figures(tracer.report(), "count") == {"child": 30}

    def test_nor_where_both_headers_are_linked_together(self, build, include_flag, tmp_path):
        command = "gcc", f"-I{RELEASED_HEADER}", "-xc", "-c", "-", "-o", tmp_path / "old.o"
        subprocess.run(command, input=b"#include <jtrace.h>\n", check=True)
        mixed = build("actor", "-DHEADER", include_flag, tmp_path / "old.o")
        with (
            started(*script(mixed, "await repeat 10 [ fork [ phase child ] join ]")) as target,
            attached("--pid", target.pid) as tracer,
        ):
            release(target)
            assert counts(tracer.report()) == {"child": 10}

    def test_a_fork_that_runs_no_handlers_is_noted(self, zoned_actor):
        report = trace(*script(zoned_actor, "bare-fork [ phase child ] join"))
        assert has_note(report, LATE)

    def test_nor_under_attach_with_the_header(self, zoned_actor):
        text = "await repeat 10 [ fork [ zone child [ ] fork [ phase grandchild ] join ] join ]"
        with (
            started(*script(zoned_actor, text)) as target,
            attached("--pid", target.pid) as tracer,
        ):
            release(target)
            report = tracer.report()
        assert (zone_figures(report, "count"), counts(report)) == (
            {"child": 10},
            {"grandchild": 10},
        )

    def test_nor_under_attach_in_python(self):
        code = """if True:
            import os, jtrace
            jtrace.phase("parent")
            input("ready\\n")
            for _ in range(10):
                if not os.fork():
                    with jtrace.zone("child"):
                        jtrace.phase("own")
                    os._exit(0)
                os.wait()
        """
        with started(sys.executable, "-uc", code) as target:
            target.stdout.readline()
            with attached("--pid", target.pid) as tracer:
                target.communicate("\n")
                report = tracer.report()
        assert (zone_figures(report, "count"), counts(report)["own"]) == ({"child": 10}, 10)

    def test_under_attach_other_emitters_are_followed_late_and_say_so(self, released_actor):
        text = "await fork [ sleep 0.5 phase child ] join"
        with (
            started(*script(released_actor, text)) as target,
            attached("--pid", target.pid) as tracer,
        ):
            release(target)
            report = tracer.report()
        assert counts(report) == {"child": 1}
        assert has_note(report, LATE)

    @pytest.mark.whole_machine
    @pytest.mark.noisy
    def test_never_wait_for_a_trace_of_the_whole_machine_which_finds_their_phase(self, zoned_actor):
        text = "phase parent say ready await fork [ phase child say marked await burn 0.05 ] join"
        with started(*script(zoned_actor, text)) as target:
            target.stdout.readline()
            with attached("--all") as tracer:
                with stopped(tracer.process):
                    release(target)
                    target.stdout.readline()
                (child,) = psutil.Process(target.pid).children()
                assert child.cpu_times().user < 0.05
                wait_until(lambda: has_own_probes(tracer, child.pid))
                release(target)
                target.wait()
                report = tracer.report(signal.SIGINT)
        assert by_name(report["phases"])["child"]["cpu_s"] == near(0.05)

    def test_one_whose_parent_has_gone_keeps_its_probes(self, any_actor):
        steps = f"{any_actor} fork [ phase early sleep 0.3 phase orphan ] | cat"
        assert counts(trace("sh", "-c", steps)) == {"early": 1, "orphan": 1}

    def test_do_not_wait_once_the_tracer_is_killed(self, zoned_actor):
        text = "say ready await fork [ phase child ] join say done await"
        with started(*script(zoned_actor, text)) as target:
            target.stdout.readline()
            with attached("--pid", target.pid) as tracer:
                tracer.process.kill()
                wait_until(lambda: not has_traps(target.pid, zoned_actor))
            release(target)
            target.stdout.readline()
            # Spinning at the gate would take at least ten ticks of the children's user time.
            assert int(Path(f"/proc/{target.pid}/stat").read_text().split()[15]) < 5


class TestMainThreadGone:
    WORK = "say ready await phase one burn 0.03 phase two"

    def wait_for_its_end(self, process):
        process.stdout.readline()
        wait_until(lambda: process_folder(process.pid) != f"/proc/{process.pid}")

    @pytest.mark.noisy
    def test_before_attach(self, actor):
        with started(*script(actor, f"thread [ {self.WORK} ] end-thread")) as target:
            self.wait_for_its_end(target)
            with attached("--pid", target.pid) as tracer:
                release(target)
                assert by_name(tracer.report()["phases"])["one"]["cpu_s"] == near(0.03)

    def test_during_a_trace_in_which_other_probes_come_off(self, actor):
        text = "thread [ sleep 0.3 fork [ phase child ] join sleep 0.2 phase after ] end-thread"
        assert counts(trace(*script(actor, text))) == {"child": 1, "after": 1}


def test_a_program_that_executes_itself_from_a_thread(actor):
    text = "phase before thread [ exec {actor} phase after ] join"
    assert counts(trace(*script(actor, text, actor=actor))) == {"before": 1, "after": 1}


@pytest.mark.noisy
def test_a_phase_that_began_before_the_probes_is_found(plain_actor, zoned_actor):
    text = "await fork [ exec {app} phase early sleep 0.5 burn 0.05 ] join"
    with (
        started(*script(plain_actor, text, app=zoned_actor)) as target,
        attached("--pid", target.pid) as tracer,
    ):
        release(target)
        assert by_name(tracer.report()["phases"])["early"]["cpu_s"] == near(0.05)


@pytest.mark.parametrize(
    ("prefix", "options"), [(["unshare", "--net"], []), ([], ["--no-hold"])], ids=str
)
def test_a_brief_programs_library_is_never_missed_in_silence(build, prefix, options):
    early = build("library", "-shared", "-fPIC", "-DCONSTRUCTOR")
    linked = build("actor", "-Wl,--no-as-needed", early)
    report = trace("sh", "-c", '"$@"; true', "sh", *prefix, linked, options=options)
    assert has_note(report, f"{early} {LATE}")


def test_a_python_that_outlives_its_tracer_has_its_semaphores_lowered(tmp_path):
    code = """if True:
        import jtrace, sys
        from jtrace.markers import probes
        print(probes.is_traced(), flush=True)
        if sys.stdin.readline():
            print(probes.is_traced(), probes.are_phases_traced(), flush=True)
    """
    steps = 'exec 3<&0; "$0" -c "$1" </dev/null; "$0" -c "$1" <&3 & read line <"$2"'
    os.mkfifo(leave := tmp_path / "leave")
    with started(JTRACE, "run", "--", "sh", "-c", steps, sys.executable, code, leave) as run:
        assert [run.stdout.readline() for _ in range(2)] == ["True\n", "True\n"]
        leave.write_text("\n")
        run.wait()
        run.stdin.write("\n")
        run.stdin.flush()
        assert run.stdout.readline() == "False False\n"


def test_no_user_can_take_a_whole_shared_supply():
    def drain(supply, user):
        return sum(1 for _ in iter(lambda: supply.take(user, 1), False))

    shared = Supply(1000, is_shared=True)
    assert [drain(shared, user) for user in range(4)] == [500, 250, 125, 62]
    shared.give_back(0, 500)
    assert drain(shared, 0) == 281
    assert drain(Supply(1000, is_shared=False), 0) == 1000
