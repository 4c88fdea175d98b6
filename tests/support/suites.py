"""What the tests of suites share."""

import json

from .machine import ROOT

SAMPLE = ROOT / "tests/store/suite-stats-v1.json"


def script_build(folder, scripts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in scripts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    return folder


def stats_in(folder):
    return json.loads((folder / "stats.json").read_text())


def files_in(folder):
    return sorted(path.name for path in folder.iterdir())
