import os
import shutil
from contextlib import closing

import pytest

from jtrace.target.running import RunningProcess

from support.running import started


@pytest.mark.parametrize(
    ("file_name", "shown"),
    [(b"caf\xe9-nap", "caf\\xe9-nap"), ("ééééééééé".encode(), "ééééééé"), (b"caf\xe9", "caf\\xe9")],
    ids=["not UTF-8", "cut inside a character", "short, ending in a stray byte"],
)
def test_the_title_spells_a_name_as_the_rows_do(tmp_path, file_name, shown):
    program = shutil.copy(shutil.which("sleep"), tmp_path / os.fsdecode(file_name))
    with (
        started("sleep", 60, executable=program) as sleeper,
        closing(RunningProcess(sleeper.pid)) as target,
    ):
        assert target.description == f"PID {sleeper.pid} ({shown})"
