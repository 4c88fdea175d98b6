import functools
import gc
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from support import nobody
from support.machine import ROOT, cgroup_mount, require_kernel
from support.running import BECOME, jtrace, started, wait_until

set_hypothesis_home_dir(Path(tempfile.gettempdir()) / f"jtrace-hypothesis-{os.geteuid()}")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell ignores these for what it starts in the background, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

PROGRAMS = Path(__file__).with_name("programs")

# Those boot guests, so they run only when they are named.
collect_ignore = ["vm"]

pytest_plugins = ["support.verdicts"]


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("whole_machine"):
            item.add_marker(pytest.mark.alone)


def pytest_collection_finish():
    """Walking all that the tests import stops every thread for longer than some waits last."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "no-state"))
    for name in (
        "SUDO_UID",
        "SUDO_GID",
        "SUDO_USER",
        "JTRACE_SYSFS",
        "JTRACE_DEBUG",
        "PYTHONUNBUFFERED",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kernel():
    require_kernel()


@pytest.fixture
def as_nobody(kernel, tmp_path):
    """From here on, jtrace and the programs that a test starts have no privilege at all."""
    tmp_path.chmod(0o777)
    needed = ROOT, sys.prefix, sys.base_prefix, tmp_path
    BECOME[:] = sys.executable, "-IS", nobody.__file__, *map(str, needed), "--"
    yield
    BECOME.clear()


@pytest.fixture(params=["bpf", "perf"])
def backend(request, kernel):
    """Each is what `auto` chooses: for root, and for nobody."""
    if request.param == "perf":
        request.getfixturevalue("as_nobody")
    return request.param


@pytest.fixture(scope="session")
def public_folder():
    """One that every user may enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="jtrace-tests-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def build(public_folder):
    @functools.cache
    def compile_program(name, *flags):
        output = Path(tempfile.mkdtemp(dir=public_folder)) / name
        output.parent.chmod(0o755)
        source = PROGRAMS / f"{name}.c"
        subprocess.run(["gcc", "-O2", *flags, source, "-o", output, "-pthread"], check=True)
        return output

    return compile_program


@pytest.fixture(scope="session")
def actor(build):
    return build("actor", "-DMARKERS")


@pytest.fixture(scope="session")
def include_flag():
    return "-I" + jtrace("include-dir").stdout.removesuffix("\n")


@pytest.fixture(scope="session")
def zoned_actor(build, include_flag):
    return build("actor", "-DHEADER", include_flag)


@pytest.fixture(scope="session")
def plain_actor(build):
    return build("actor")


@pytest.fixture(scope="session")
def library(build):
    return build("library", "-shared", "-fPIC")


@pytest.fixture
def private_copy(tmp_path):
    return lambda path: Path(shutil.copy(path, tmp_path))


@pytest.fixture
def busy_neighbours(plain_actor):
    with ExitStack() as neighbours:
        for _ in range(min(4, len(os.sched_getaffinity(0)))):
            neighbours.enter_context(started(plain_actor, "burn", "170"))
        yield


def _remove_cgroup(folder):
    def removed():
        try:
            folder.rmdir()
        except OSError:
            return not folder.exists()
        return True

    for child in filter(Path.is_dir, folder.iterdir() if folder.exists() else ()):
        _remove_cgroup(child)
    wait_until(removed)


@pytest.fixture
def new_cgroup(kernel):
    made = []

    def make(kind="cgroup2", option=None):
        mount = cgroup_mount(kind, option)
        if mount is None:
            pytest.skip(f"no {kind} hierarchy is mounted")
        made.append(Path(tempfile.mkdtemp(prefix="jtrace-test-", dir=mount)))
        made[-1].chmod(0o755)
        return made[-1]

    yield make
    for folder in made:
        _remove_cgroup(folder)
