import re
from contextlib import ExitStack

import pytest

from .harness.cache import HostLacksError
from .harness.guest import LIFE_S, booted
from .harness.kernels import rapl_modules
from .harness.machines import MACHINES

_MARKERS = {
    "short": "is among those that CI runs",
    "only(prefix)": "runs in the guests whose names start so",
    "boot(name, kernel_options, cpus)": "runs in a guest of its own, which is booted with these",
    "powercap": "needs the RAPL modules, which are built only then",
}


def pytest_addoption(parser):
    parser.addoption("--guest", action="append", choices=MACHINES, help="default: each in turn")
    parser.addoption("--kernel-package", help="a Debian linux-image package to boot in its place")


def pytest_configure(config):
    for marker, meaning in _MARKERS.items():
        config.addinivalue_line("markers", f"{marker}: {meaning}")


def _parameter(name, boot):
    machine = MACHINES[name]
    if boot:
        name, machine = f"{name}-{boot.args[0]}", machine.varied(**boot.kwargs)
    marks = [pytest.mark.xdist_group(name)]
    if "-icount" not in machine.architecture.qemu_options:  # it lives by the host's clock
        marks.append(pytest.mark.noisy)
    return pytest.param((name, machine), id=name, marks=marks)


def pytest_generate_tests(metafunc):
    names = metafunc.config.getoption("--guest") or list(MACHINES)
    boot = metafunc.definition.get_closest_marker("boot")
    guests = [_parameter(name, boot) for name in names]
    metafunc.parametrize("booted_guest", guests, indirect=True, scope="session")


def _guest_name(item):
    name, _ = item.callspec.params["booted_guest"]
    return name


@pytest.hookimpl(trylast=True)  # after pytest's own ordering
def pytest_collection_modifyitems(items):
    def applies(item):
        return all(_guest_name(item).startswith(only.args) for only in item.iter_markers("only"))

    items[:] = sorted(filter(applies, items), key=_guest_name)  # so that each guest boots once
    for item in items:
        item.add_marker(pytest.mark.timeout(LIFE_S))


def pytest_terminal_summary(terminalreporter):
    reports = (
        report for kind in ("passed", "failed") for report in terminalreporter.getreports(kind)
    )
    for release in sorted({value for report in reports for _, value in report.user_properties}):
        terminalreporter.write_line(f"booted Linux {release}")


@pytest.fixture(scope="session")
def booted_guest(request):
    name, machine = request.param
    if package := request.config.getoption("--kernel-package"):
        machine = machine._replace(kernel_package=package)
    tests = [item for item in request.session.items if _guest_name(item) == name]
    needs_modules = any(item.get_closest_marker("powercap") for item in tests)
    with ExitStack() as stack:
        try:
            modules = rapl_modules(machine) if needs_modules else ()
            guest = stack.enter_context(booted(machine, modules))
        except HostLacksError as lack:
            pytest.skip(str(lack))
        assert package or guest.release.startswith(f"{machine.series}.")
        yield guest


@pytest.fixture
def guest(booted_guest, record_property):
    record_property("kernel", booted_guest.release)
    yield booted_guest
    booted_guest.user = 0
    booted_guest.ask("end_all")
    log = booted_guest.run("dmesg", "-c")
    assert not re.search(r"\] (BUG:|WARNING: CPU|Oops)", log), log[-4000:]
