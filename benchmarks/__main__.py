"""`python -m benchmarks [NAME...]`, as root, on a quiet machine.

With no name it prints the tables of cost and accuracy, as docs/benchmarks.md has them.
"""

import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    comparisons,
    energy_models,
    energy_split,
    fleet,
    markers,
    probe_delay,
    recordings,
    serve_cost,
    slowdown,
    stacks,
    startup,
    switch_cost,
    top_cost,
)
from benchmarks.costs import HEADINGS, markdown_head, markdown_row
from benchmarks.harness import move_apart
from jtrace.kernel.topology import cpu_identity

COSTS = {
    "switch": switch_cost.costs,
    "slowdown": slowdown.costs,
    "markers": markers.costs,
    "startup": startup.costs,
    "top": top_cost.costs,
}
OTHERS = {
    "marker-details": markers.main,
    "probes": probe_delay.main,
    "split": energy_split.main,
    "crowd": top_cost.main,
    "serve": serve_cost.main,
    "recordings": recordings.main,
    "fleet": fleet.main,
    "models": energy_models.main,
    "stacks": stacks.main,
    "comparisons": comparisons.main,
}


def main(names: list[str], folder: Path) -> None:
    system = os.uname()
    processor = cpu_identity().get("model name", system.machine)
    python = platform.python_version()
    print(f"{processor}, {os.cpu_count()} CPUs, Linux {system.release}, Python {python}")
    if costs := [cost for name in names if name in COSTS for cost in COSTS[name](folder)]:
        print("", markdown_head(HEADINGS), *(markdown_row(c.cells()) for c in costs), sep="\n")
    if "accuracy" in names:
        print("", *accuracy.table(folder), sep="\n")
    for name in filter(OTHERS.__contains__, names):
        OTHERS[name](folder)


known = [*COSTS, "accuracy", *OTHERS]
if unknown := set(sys.argv[1:]).difference(known):
    sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(known)}")
move_apart()
with tempfile.TemporaryDirectory() as temporary:
    main(sys.argv[1:] or [*COSTS, "accuracy"], Path(temporary))
