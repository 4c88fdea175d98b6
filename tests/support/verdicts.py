"""A pytest plugin with two rules: which failures get another try, and which skips CI accepts."""

import math
import os
from numbers import Real

import pytest

_RERUNS = 2
# A miss is near within this many tolerances of `approx`, or within this share of a bound.
_NEAR_TOLERANCES = 3
_NEAR_BOUND = 0.25
_IS_NEAR = pytest.StashKey[bool]()
_APPROX = type(pytest.approx(0.0)).__base__

# The reasons of the skips that no package can mend. In CI, any other skip is a failure.
MACHINE_MAY_LACK = {
    "32-bit x86",
    "/var/tmp is not on a disk",
    "JTRACE_FIELD_DATA does not name a folder of public measurements",
    "needs a machine with no PMU",
    "needs a PMU",
    "needs micromamba",
    "needs perf_event_paranoid 2",
    "new cgroups have no memory controller",
    "no cgroup hierarchy is mounted",  # v1
    "the kernel has no tracefs",
    "the tests do not run at the root of cgroup v2",
    "this file system ignores setuid",
    "this machine has NVIDIA's driver",
    "this sanitizer does not run on this kernel",
}


class NearMissError(AssertionError):
    """A `noisy` test's figure was just outside its tolerance."""


def _is_figure(value):
    return isinstance(value, Real) and value != 0 and math.isfinite(value)


def _is_nearly_equal(actual, wanted):
    """Whether they differ only in figures that are near their `approx`."""
    if isinstance(actual, _APPROX):
        actual, wanted = wanted, actual
    if actual == wanted:
        return True
    if isinstance(wanted, _APPROX):
        expected, tolerances = wanted.expected, {"rel": wanted.rel, "abs": wanted.abs}
        if isinstance(expected, dict):
            wanted = {key: pytest.approx(value, **tolerances) for key, value in expected.items()}
        elif isinstance(expected, list | tuple):
            wanted = [pytest.approx(value, **tolerances) for value in expected]
        else:
            if not (_is_figure(actual) and isinstance(expected, Real)):
                return False
            return abs(actual - expected) <= _NEAR_TOLERANCES * wanted.tolerance
    if isinstance(actual, dict) and isinstance(wanted, dict):
        has_same_rows = actual.keys() == wanted.keys()
        return has_same_rows and all(_is_nearly_equal(actual[key], wanted[key]) for key in wanted)
    if isinstance(actual, list | tuple) and isinstance(wanted, list | tuple):
        return len(actual) == len(wanted) and all(map(_is_nearly_equal, actual, wanted))
    return False


def is_near_miss(operator, left, right):
    """Whether noise could explain a comparison that failed. It never explains a zero or a count."""
    if operator == "==":
        return left != right and _is_nearly_equal(left, right)
    if operator in ("<", "<=", ">", ">=") and _is_figure(left) and _is_figure(right):
        is_count = isinstance(left, int) and isinstance(right, int)
        holds = {"<": left < right, "<=": left <= right, ">": left > right, ">=": left >= right}
        return not (is_count or holds[operator]) and math.isclose(left, right, rel_tol=_NEAR_BOUND)
    return False


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "noisy: a stall of the machine can move its figures, so a near miss is rerun"
    )


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("noisy"):
            item.add_marker(pytest.mark.flaky(reruns=_RERUNS, only_rerun=[NearMissError]))


def pytest_assertrepr_compare(config, op, left, right):
    """Called for the comparisons of an `assert` that fails."""
    config.stash[_IS_NEAR] = is_near_miss(op, left, right)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    item.config.stash[_IS_NEAR] = False
    try:
        return (yield)
    except AssertionError as error:
        if item.config.stash[_IS_NEAR] and item.get_closest_marker("noisy"):
            raise NearMissError(str(error).partition("\n")[0]) from error
        raise


def _judged(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        _, _, text = report.longrepr
        if (reason := text.removeprefix("Skipped: ")) not in MACHINE_MAY_LACK:
            report.outcome, report.longrepr = "failed", f"CI must not skip this: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))
