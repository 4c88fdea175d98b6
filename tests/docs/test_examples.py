"""Runs the manual's examples: the README's, or under `make examples` those of every page."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import manual
from support.machine import OWN_PIDS, ROOT

# They can probe no program but their own, and their servers are on no network but loopback.
APART = (*OWN_PIDS, "--net")


def pages():
    for page in manual.PAGES if os.environ.get("JTRACE_ALL_EXAMPLES") else ["README.md"]:
        if any(b.language in ("sh", "python") and not b.why_not_run for b in manual.blocks(page)):
            yield page


@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", list(pages()))
def test_the_examples_run(page, kernel, tmp_path):
    result = subprocess.run(
        [*APART, sys.executable, Path(__file__).with_name("reader.py"), page],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT / "tests")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
