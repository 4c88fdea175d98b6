"""Folders that are made once, and shared by the runs of several guests."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from support.machine import ROOT

BUILDS = ROOT / ".vm"
"""What is made from this checkout."""
DOWNLOADS = Path(os.environ.get("JTRACE_VM_DOWNLOADS", BUILDS)).absolute()
"""What is made from packages alone, which several checkouts can share."""


class HostLacksError(Exception):
    """This host cannot build or boot a guest."""


def command(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{words[0]} failed: {result.stderr or result.stdout}"
    return result.stdout


def cached(folder, fill, made_from=()):
    """Calls `fill` with the folder, emptied, unless that was done for the same texts and files."""
    contents = (part.encode() if isinstance(part, str) else part.read_bytes() for part in made_from)
    digest = hashlib.sha256(b"\0".join(contents)).hexdigest()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.stamp", "a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != digest or not folder.exists():
            stamp.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            stamp.write(digest)
    return folder
