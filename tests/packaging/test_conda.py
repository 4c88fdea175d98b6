"""conda-forge's Pythons, which lack parts of `os`, and of which one is free-threaded."""

import shutil

import pytest

from support.commands import run

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("kernel"), pytest.mark.timeout(900)]

# Those whose subject differs between Pythons.
TESTS = [
    "tests/api/test_host_program.py",
    "tests/markers/test_interpreters.py",
    "tests/markers/test_python.py",
]


@pytest.mark.parametrize("package", ["python=3.12", "python-freethreading=3.14"])
def test_jtrace_installs_and_passes_its_tests_of_python(package, source, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    prefix = tmp_path / "environment"
    run("micromamba", "create", "--yes", "--prefix", prefix, "-c", "conda-forge", package, "pip")
    python, jtrace = prefix / "bin/python", prefix / "bin/jtrace"
    run(python, "-m", "pip", "install", f"jtrace[dev] @ git+{source.as_uri()}")

    assert "compute" in run(jtrace, "demo", cwd=tmp_path)
    helpers = ["--stacks", "--meter-command", "echo 50"]
    run(jtrace, "run", *helpers, "--", python, "-c", "sum(range(10**7))", cwd=tmp_path)

    version = run(python, "-c", "import sys; print(sys.version_info.minor)").strip()
    own_python_only = f"not python3. or python3.{version}"
    tests = [source / name for name in TESTS]
    options = ["-k", own_python_only, f"--basetemp={tmp_path / 'tests'}"]
    run(python, "-m", "pytest", *options, *tests, cwd=tmp_path)
