"""Phases and zones in Python: sudo jtrace run -- "$(command -v python)" markers.py"""

import random

import jtrace


@jtrace.zone("pass")
def sort_a_copy(numbers: list[float]) -> None:
    copy = list(numbers)
    with jtrace.zone("sort", bytes=8 * len(copy)):
        copy.sort()


jtrace.phase("generate")
filling = jtrace.zone("fill")
numbers = [random.random() for _ in range(200_000)]
filling.close()

with jtrace.phase("sort"):
    for _ in range(8):
        sort_a_copy(numbers)
