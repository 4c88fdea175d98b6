"""What the program `jtrace` says when it cannot start the script beside it."""

import shutil
import subprocess

from support.running import JTRACE, assert_one_line_error


def run_copy(folder):
    return subprocess.run([shutil.copy(JTRACE, folder)], capture_output=True, text=True)


def test_a_copy_asks_for_a_link(tmp_path):
    assert_one_line_error(run_copy(tmp_path), 125, "link to jtrace")


def test_a_script_that_may_not_be_run_is_not_taken_for_a_missing_one(tmp_path):
    (tmp_path / "_jtrace").touch(mode=0o644)
    assert_one_line_error(run_copy(tmp_path), 125, "Permission denied")
