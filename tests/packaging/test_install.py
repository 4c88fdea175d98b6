"""Installing as users do: away from the checkout, and with no compiler on the PATH."""

import json
import os
import shutil
import sys
import zipfile

import pytest

from support.commands import run
from support.machine import ROOT

pytestmark = [pytest.mark.usefixtures("kernel"), pytest.mark.timeout(600)]


@pytest.fixture
def no_compiler(tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("git", "git-upload-pack", "sh", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    return {**os.environ, "PATH": str(tools)}


def install_and_trace(requirement, folder, environment, actor):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", requirement, env=environment)
    command = [
        folder / "venv/bin/jtrace",
        "run",
        "--json",
        "-",
        "--",
        "sh",
        "-c",
        f"{actor} phase installed; :",
    ]
    report = json.loads(run(*command, cwd=folder, env=environment))
    assert [phase["name"] for phase in report["phases"]] == ["(start)", "installed"]
    assert "compute" in run(folder / "venv/bin/jtrace", "demo", cwd=folder, env=environment)
    command = [folder / "venv/bin/jtrace", "report", "-", "--format", "html"]
    assert "class Chart" in run(*command, input=json.dumps(report), cwd=folder, env=environment)


@pytest.mark.slow
def test_a_wheel_built_from_the_sdist(source, tmp_path, no_compiler, actor):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, env=no_compiler)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert wheel.name.endswith(f"-cp311-abi3-linux_{os.uname().machine}.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    (launcher,) = (
        name for name in names if not name.startswith("jtrace/") and "-info/" not in name
    )
    assert launcher.endswith(".data/scripts/jtrace")
    assert {"jtrace/tui/app.tcss", "jtrace/export/report.schema.json"} <= set(names)
    install_and_trace(wheel, tmp_path, no_compiler, actor)


@pytest.mark.parametrize(("machine", "tag"), [("x86_64", "x86_64"), ("arm64", "aarch64")])
def test_a_wheel_is_tagged_for_the_machine_that_it_is_built_for(machine, tag):
    code = "import setup as s; print(*s.NativeWheel(s.NativeDistribution()).get_tag())"
    environment = {**os.environ, "JTRACE_MACHINE": machine}
    assert (
        run(sys.executable, "-Bc", code, cwd=ROOT, env=environment) == f"cp311 abi3 linux_{tag}\n"
    )


@pytest.mark.slow
def test_a_git_url(source, tmp_path, no_compiler, actor):
    install_and_trace(f"git+{source.as_uri()}", tmp_path, no_compiler, actor)
