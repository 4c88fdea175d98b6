import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from support.machine import NOBODY, two_cpus
from support.running import (
    JTRACE,
    attached,
    by_name,
    has_note,
    jtrace,
    losses,
    near,
    release,
    script,
    started,
    trace,
)

pytestmark = pytest.mark.usefixtures("kernel")

AWKWARD_NAMES = ["(start)", "untouched", "straddling", "global", "stack", "member", "indexed"]
LATE = "first 100 ms"


@pytest.fixture
def marking_actor(backend, actor, zoned_actor):
    """Without BPF, only the markers of jtrace.h are heard."""
    return actor if backend == "bpf" else zoned_actor


def cpu_by_phase(report):
    return {
        p["name"]: p["cpu_s"] for p in report["phases"] if p["name"] not in ("(start)", "(unknown)")
    }


def names(report):
    return [phase["name"] for phase in report["phases"]]


@pytest.mark.usefixtures("busy_neighbours")
@pytest.mark.parametrize("who", ["main", "threads"])
class TestThreePhases:
    def check(self, report, first):
        assert names(report) == [first, "load", "compute", "save"]
        assert cpu_by_phase(report) == {"load": near(0.3), "compute": near(0.6), "save": near(0.1)}
        assert [phase["count"] for phase in report["phases"]] == [1, 1, 1, 1]
        assert sum(phase["wall_s"] for phase in report["phases"]) == pytest.approx(report["wall_s"])
        assert not losses(report)
        assert not has_note(report, LATE)

    def test_run(self, build, who):
        self.check(trace(build("three_phases"), who), "(start)")

    def test_attach(self, build, who):
        with (
            started(build("three_phases"), who, "wait") as target,
            attached("--pid", target.pid) as tracer,
        ):
            release(target)
            self.check(tracer.report(), "(unknown)")


@pytest.mark.noisy
def test_a_thread_running_on_another_cpu_changes_phase_at_the_marker(actor):
    marker_cpu, spinner_cpu = two_cpus()
    text = (
        "thread [ pin {spinner} spin ] pin {marker} sleep 0.05 "
        "repeat 200 [ phase short sleep 0.0005 phase long sleep 0.0025 ] "
        "phase end stop-spinning join"
    )
    report = trace(*script(actor, text, spinner=spinner_cpu, marker=marker_cpu))
    short, long = (by_name(report["phases"])[name] for name in ("short", "long"))
    # The spinner is busy throughout, so its time must divide as wall time does.
    assert short["cpu_s"] / long["cpu_s"] == pytest.approx(
        short["wall_s"] / long["wall_s"], rel=0.15
    )
    assert (short["count"], long["count"]) == (200, 200)
    assert not losses(report)


@pytest.mark.noisy
def test_a_child_follows_its_parent_until_it_marks_its_own(marking_actor):
    text = (
        "fork [ fork [ sleep 0.1 burn 0.05 sleep 0.9 burn 0.07 ] sleep 0.8 phase own join ] "
        "phase first sleep 1.6 phase second burn 0.03 join"
    )
    assert cpu_by_phase(trace(*script(marking_actor, text))) == {
        "first": near(0.05),
        "own": near(0.07),
        "second": near(0.03),
    }


@pytest.mark.noisy
def test_an_orphan_stays_in_its_parents_last_phase(actor):
    text = "fork [ phase early fork [ sleep 0.2 burn 0.05 ] phase last ] join sleep 0.8"
    assert cpu_by_phase(trace(*script(actor, text))) == {"early": near(0), "last": near(0.05)}


def test_wall_time_is_the_time_in_which_any_process_was_in_the_phase(marking_actor):
    report = trace(*script(marking_actor, "repeat 3 [ fork [ phase shared sleep 0.4 ] ] join"))
    shared = by_name(report["phases"])["shared"]
    assert shared["count"] == 3
    assert 0.4 <= shared["wall_s"] <= report["wall_s"]


def test_memory_peaks_in_the_phase_that_used_it(marking_actor):
    phases = by_name(
        trace(*script(marking_actor, "phase big touch 80 phase small touch 8"))["phases"]
    )
    assert phases["big"]["peak_rss_bytes"] == pytest.approx(81 << 20, abs=2 << 20)
    assert phases["small"]["peak_rss_bytes"] < 12 << 20


def test_no_marker_is_missed_behind_a_shell(actor, private_copy):
    report = trace("sh", "-c", f"for i in 1 2 3 4 5; do {private_copy(actor)} phase first; done")
    assert by_name(report["phases"])["first"]["count"] == 5
    assert not has_note(report, LATE)


@pytest.mark.noisy
def test_a_library_loaded_later_has_its_semaphore_raised(plain_actor, library):
    report = trace(*script(plain_actor, "burn 0.02 load {library} 0", library=library))
    assert cpu_by_phase(report) == {"in-library": near(0.05)}
    assert not has_note(report, LATE)


@pytest.mark.noisy
def test_attach_finds_a_library_loaded_later(plain_actor, library):
    text = "await load {library} 0.5"
    with (
        started(*script(plain_actor, text, library=library)) as target,
        attached("--pid", target.pid) as tracer,
    ):
        release(target)
        report = tracer.report()
    assert cpu_by_phase(report) == {"in-library": near(0.05)}
    assert has_note(report, LATE)


@pytest.mark.noisy
def test_attach_finds_a_program_that_a_child_executes(plain_actor, actor):
    text = "await fork [ exec {actor} sleep 0.5 phase child burn 0.05 ] join"
    with (
        started(*script(plain_actor, text, actor=actor)) as target,
        attached("--pid", target.pid) as tracer,
    ):
        release(target)
        assert cpu_by_phase(tracer.report()) == {"child": near(0.05)}


@pytest.mark.noisy
def test_attach_finds_markers_in_a_deleted_file(actor, private_copy):
    copy = private_copy(actor)
    with started(*script(copy, "say ready await phase found burn 0.05")) as target:
        target.stdout.readline()
        copy.unlink()
        with attached("--pid", target.pid) as tracer:
            release(target)
            assert cpu_by_phase(tracer.report()) == {"found": near(0.05)}


class TestWithoutHold:
    @pytest.fixture
    def static_actor(self, build):
        return build("actor", "-DMARKERS", "-DSTATIC", "-static")

    def test_a_static_command_is_probed_before_it_starts(self, static_actor):
        report = trace(static_actor, "phase", "first")
        assert names(report) == ["(start)", "first"]
        assert not has_note(report, LATE)

    @pytest.mark.noisy
    def test_a_static_programs_descendant_is_probed_soon_with_a_note(self, static_actor):
        text = "fork [ exec {app} sleep 0.5 phase late burn 0.05 ] join"
        other = shutil.copy(static_actor, f"{static_actor}-other")
        report = trace(*script(static_actor, text, app=other))
        assert cpu_by_phase(report) == {"late": near(0.05)}
        assert has_note(report, LATE)

    def test_a_descendant_that_is_gone_at_once_still_gets_the_note(self, static_actor):
        report = trace("sh", "-c", f"exec {static_actor} phase brief", options=["--no-hold"])
        assert has_note(report, str(static_actor))

    @pytest.mark.noisy
    def test_a_setuid_descendant_is_probed_soon_and_hears_no_complaint(self, actor, public_folder):
        copy = shutil.copy(actor, public_folder / "setuid-actor")
        os.chown(copy, NOBODY, NOBODY)
        os.chmod(copy, 0o4755)
        errors = public_folder / "setuid-errors"
        report = trace("sh", "-c", f"{copy} sleep 0.5 phase late burn 0.05 2>{errors}; true")
        assert cpu_by_phase(report) == {"late": near(0.05)}
        assert not errors.read_text()

    @pytest.mark.noisy
    def test_a_program_in_a_sandbox_is_probed_soon_and_not_killed(self, build, actor):
        report = trace(build("sandbox"), *script(actor, "sleep 0.5 phase late burn 0.05"))
        assert cpu_by_phase(report) == {"late": near(0.05)}
        assert has_note(report, LATE)

    def test_no_hold_leaves_the_environment_alone(self):
        environment = {"PATH": os.environ["PATH"], "ONLY": "this"}
        result = jtrace("run", "--no-hold", "--", "env", env=environment)
        assert dict(line.split("=", 1) for line in result.stdout.splitlines()) == environment


@pytest.mark.parametrize("flags", [(), ("-O0",), ("-no-pie", "-fno-pie"), ("-static",)], ids=str)
@pytest.mark.parametrize("options", [(), ("-e", "page-faults")], ids=str)
def test_awkward_names_are_read(build, flags, options):
    assert names(trace(build("awkward_names", *flags), options=options)) == AWKWARD_NAMES


def test_a_name_that_cannot_be_located_is_other_with_a_note(build):
    report = trace(build("awkward_names", "-s"))
    # Only x86-64 has an operand that needs a symbol.
    lost_name = "global" if os.uname().machine == "x86_64" else None
    assert names(report) == ["(other)" if name == lost_name else name for name in AWKWARD_NAMES]
    assert has_note(report, "cannot be found") == bool(lost_name)


@pytest.mark.noisy
def test_bad_pointers_do_no_harm(actor):
    report = trace(*script(actor, "phase good burn 0.02 null-phase burn 0.03 wild-phase burn 0.01"))
    assert cpu_by_phase(report) == {"good": near(0.02), "(other)": near(0.04)}
    assert losses(report) == {"phase_names": 2}


def test_names_stay_text(actor):
    hostile = "\x1b[31m[bold]\n名"
    marks = [
        "phase",
        hostile,
        "phase",
        b"\xff\xfe",
        "phase",
        "é" * 100,
        "phase",
        "x" * 127,
        "phase",
        "",
    ]
    result = subprocess.run([JTRACE, "run", "--", actor, *marks], capture_output=True, check=True)
    assert b"\x1b" not in result.stderr
    report = trace(actor, *(os.fsdecode(mark) for mark in marks))
    assert names(report)[1:] == [hostile, "\\xff\\xfe", "é" * 63, "x" * 127, ""]
    assert has_note(report, "cut to 127 bytes")


def test_past_the_limit_of_names_phases_are_other(marking_actor):
    report = trace(marking_actor, "numbered-phases", "5000")
    assert len(report["phases"]) == 4096 + 2
    assert (
        by_name(report["phases"])["(other)"]["count"]
        == report["lost"]["phase_names"]
        == 5000 - 4096
    )


def test_past_the_rate_counts_and_time_stay_whole(marking_actor):
    text = "repeat 20000 [ phase quick phase slow burn 0.00002 ] phase rest sleep 1.2"
    report = trace(*script(marking_actor, text))
    quick, slow, rest = (by_name(report["phases"])[name] for name in ("quick", "slow", "rest"))
    assert (quick["count"], slow["count"], rest["count"]) == (20000, 20000, 1)
    assert slow["cpu_s"] > 0.4 > quick["cpu_s"]
    assert slow["wall_s"] >= 0.95 * slow["cpu_s"]
    assert rest["wall_s"] >= 1.2
    assert sum(phase["wall_s"] for phase in report["phases"]) == pytest.approx(
        report["wall_s"], rel=0.02
    )
    assert list(losses(report)) == ["phase_occurrences"]


@pytest.mark.usefixtures("busy_neighbours")
@pytest.mark.noisy
def test_threads_marking_at_once_lose_no_marker_and_no_time(build, actor, tmp_path):
    text = "thread [ repeat 30000 [ phase a phase b ] ] " * 4 + "join"
    report = trace(
        build("measure"), tmp_path / "wait4", *script(actor, text), options=["--interval", "0.01"]
    )
    phases = by_name(report["phases"])
    assert (phases["a"]["count"], phases["b"]["count"]) == (120000, 120000)
    truth = json.loads((tmp_path / "wait4").read_text())["command"]
    assert report["total"]["cpu_s"] == pytest.approx(truth["cpu_s"], rel=0.01)


def test_strangers_who_run_the_same_file_are_not_counted(actor):
    with started(*script(actor, "repeat 9000 [ phase theirs sleep 0.01 ]")):
        report = trace(*script(actor, "phase ours sleep 0.2"))
    assert names(report) == ["(start)", "ours"]


def test_a_file_overwritten_in_place_runs_unharmed_and_is_probed_again(build, actor, tmp_path):
    app = tmp_path / "app"
    # The old probe's offset falls in the middle of the new program's code.
    steps = [
        f"cp {actor} {app}; {app} phase old",
        f"cat {build('awkward_names', '-static')} >{app}; {app}",
        f"cat {build('actor', '-DMARKERS', '-O0')} >{app}; {app} phase new",
    ]
    report = trace("sh", "-ec", "; ".join(steps))
    assert {"old", "new"} <= set(names(report)) <= {"old", "new", *AWKWARD_NAMES}


def test_a_stopped_tracer_holds_a_program_for_a_bounded_time(actor):
    command = ["sh", "-c", f"echo ready; read go; {actor} phase missed say loaded; true"]
    with started(JTRACE, "run", "--json", "-", "--", *command, stderr=subprocess.DEVNULL) as tracer:
        tracer.stdout.readline()
        tracer.send_signal(signal.SIGSTOP)
        time.sleep(0.1)
        tracer.stdin.write("\n")
        tracer.stdin.flush()
        assert tracer.stdout.readline() == "loaded\n"
        tracer.send_signal(signal.SIGCONT)
        assert has_note(json.loads(tracer.stdout.readline()), LATE)


@pytest.mark.parametrize("sanitizer", ["address", "leak"])
def test_the_hold_does_not_upset_programs_that_are_fussy_about_loading(build, sanitizer):
    # The leak sanitizer needs much static thread-local storage, as jemalloc does.
    program = build("actor", "-DMARKERS", f"-fsanitize={sanitizer}")
    if subprocess.run([program], capture_output=True).returncode:
        pytest.skip("this sanitizer does not run on this kernel")
    report = trace("sh", "-c", f"ASAN_OPTIONS=verbosity=0 {program} phase first; exit $?")
    assert names(report) == ["(start)", "first"]


def test_a_marker_in_a_librarys_constructor_is_not_missed(build, plain_actor):
    early = build("library", "-shared", "-fPIC", "-DCONSTRUCTOR")
    report = trace(plain_actor, "load", early, "0")
    assert by_name(report["phases"])["in-library"]["count"] == 2
    linked = build("actor", "-Wl,--no-as-needed", early)
    assert by_name(trace(linked)["phases"])["in-library"]["count"] == 1
