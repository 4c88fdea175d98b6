"""The suite's own rules for reruns and skips, on a suite that is made to fail."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from pytest import approx  # noqa: PT013

from support.machine import ROOT
from support.verdicts import is_near_miss

SUITE = """
import pytest
from pytest import approx

@pytest.mark.noisy
def test_near_once(figures=iter([11.5, 10])): assert next(figures) == approx(10, rel=0.1)

@pytest.mark.noisy
def test_near_always(): assert 11.5 == approx(10, rel=0.1)

@pytest.mark.noisy
def test_zero_once(figures=iter([0.0, 10])): assert next(figures) == approx(10, rel=0.5)

@pytest.mark.noisy
def test_near_and_then_no_row(tries=iter([{"a": 11.5}, {}, {"a": 10}])):
    rows = next(tries)
    assert rows
    assert rows["a"] == approx(10, rel=0.1)

def test_not_marked(figures=iter([11.5, 10])): assert next(figures) == approx(10, rel=0.1)

def test_no_package(): pytest.skip("needs rustc")

@pytest.mark.skipif(True, reason="needs zsh")
def test_no_package_by_mark(): pass

def test_no_hardware(): pytest.skip("needs a PMU")
"""


@pytest.mark.parametrize("is_ci", [False, True])
def test_only_a_noisy_tests_near_miss_is_rerun_and_ci_refuses_skips(tmp_path, is_ci):
    (tmp_path / "test_made.py").write_text(SUITE)
    plugins = "-p", "pytest_rerunfailures", "-p", "support.verdicts", "--disable-plugin-autoload"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *plugins],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests"), "CI": "true" if is_ci else ""},
        capture_output=True,
        text=True,
    )
    outcomes = re.findall(r"^test_made.py::test_(\w+) ([A-Z]+)", result.stdout, re.MULTILINE)
    assert Counter(outcomes) == {
        ("near_once", "RERUN"): 1,
        ("near_once", "PASSED"): 1,
        ("near_always", "RERUN"): 2,
        ("near_always", "FAILED"): 1,
        ("zero_once", "FAILED"): 1,
        ("near_and_then_no_row", "RERUN"): 1,
        ("near_and_then_no_row", "FAILED"): 1,
        ("not_marked", "FAILED"): 1,
        ("no_package", "FAILED" if is_ci else "SKIPPED"): 1,
        ("no_package_by_mark", "ERROR" if is_ci else "SKIPPED"): 1,
        ("no_hardware", "SKIPPED"): 1,
    }


@pytest.mark.parametrize(
    ("left", "operator", "right"),
    [
        (20.9, "==", approx(22.5, rel=0.05)),
        (approx(22.5, rel=0.05), "==", 20.9),
        ([1.0, 2.3], "==", approx([1, 2], rel=0.1)),
        ({"a": 2.3, "b": None}, "==", {"a": approx(2, rel=0.1), "b": None}),
        (0.26, ">", 0.27),
        (10.5, "<", 10),
    ],
)
def test_near_misses(left, operator, right):
    assert is_near_miss(operator, left, right)


@pytest.mark.parametrize(
    ("left", "operator", "right"),
    [
        (0.0, "==", approx(0.003, abs=0.002)),
        (None, "==", approx(1, rel=0.5)),
        (float("nan"), "==", approx(1, rel=0.5)),
        (11.0, "==", approx(22.5, rel=0.05)),
        ([2.3], "==", approx([2, 1], rel=0.1)),
        ([2.3, 0], "==", approx([2, 0.3], abs=0.2)),
        ({"a": 2.3}, "==", approx({"a": 2, "b": 1}, rel=0.1)),
        ({"a": 2.3, "b": None}, "==", approx({"a": 2, "b": 1}, rel=0.1)),
        (("a", 2.3), "==", ("b", approx(2, rel=0.1))),
        (2.01, "==", 2.0),
        (0.0, ">", 0.001),
        (0.1, ">", 0.27),
        (99, ">=", 100),
        (0.28, ">", 0.27),
    ],
)
def test_what_is_final(left, operator, right):
    assert not is_near_miss(operator, left, right)
