import os
import shutil

import pytest

from support.commands import run
from support.machine import ROOT


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's files, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("source")
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in filter(
        None, run("git", "-c", f"safe.directory={ROOT}", *listing, cwd=ROOT).split("\0")
    ):
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run("git", *command, cwd=folder)
    return folder
