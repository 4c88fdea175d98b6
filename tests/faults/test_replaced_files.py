"""A program whose file is replaced or deleted while it runs."""

import shutil
import signal

import pytest

from support.running import attached, by_name, near, release, script, started, zone_figures
from support.stacks import adding_up, cpu_s_under

pytestmark = pytest.mark.usefixtures("kernel")

WORK = (
    "say ready await phase old zone inner [ repeat 20 [ touch 4 ] ] phase rest burn 0.1 phase end"
)


def assert_named_from_the_old_file(report):
    adding_up(report)
    assert zone_figures(report, "count") == {"inner": 1}
    assert by_name(report["phases"])["rest"]["cpu_s"] == near(0.1)
    assert cpu_s_under(report, ("touch_memory", "app"), phase="old") > 0
    assert not cpu_s_under(report, "descend")


@pytest.fixture(params=["deleted", "replaced"])
def upset(request, build, tmp_path):
    def act():
        (tmp_path / "app").unlink()
        if request.param == "replaced":
            shutil.copy(build("varied_stacks", "-O0"), tmp_path / "app")

    return act


@pytest.mark.noisy
def test_under_run(zoned_actor, measured, upset, tmp_path):
    app = shutil.copy(zoned_actor, tmp_path / "app")
    with measured(*script(app, WORK), options=["--stacks"]) as run:
        run.process.stdout.readline()
        upset()
        release(run.process)
        assert_named_from_the_old_file(run.report())


@pytest.mark.noisy
def test_before_attach(zoned_actor, upset, tmp_path):
    app = shutil.copy(zoned_actor, tmp_path / "app")
    with started(*script(app, f"{WORK} say done await")) as target:
        target.stdout.readline()
        upset()
        with attached("--pid", target.pid, "--stacks") as tracer:
            release(target)
            target.stdout.readline()
            assert_named_from_the_old_file(tracer.report(signal.SIGINT))


def test_the_old_and_the_new_program_both_mark(actor, zoned_actor, measured, tmp_path):
    app = shutil.copy(actor, tmp_path / "app")
    shutil.copy(zoned_actor, tmp_path / "new")
    upgrade = f"fork [ exec /bin/mv {tmp_path}/new {app} ] join fork [ exec {app} phase new ] join"
    with measured(*script(app, f"phase before {upgrade} phase after")) as run:
        report = run.report()
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "before", "new", "after"]
