"""Finds how fast a function can go, with a shipped instrument and one of its own."""

import gc
import json

from jtrace import PerfCounter, Software, repeat


class Collections:
    name = "garbage collections"
    unit = "count"

    def read(self) -> int:
        return sum(generation["collections"] for generation in gc.get_stats())


document = json.dumps([{"id": number, "tags": ["a", "b"]} for number in range(20_000)]).encode()
result = repeat(
    json.loads,
    document,
    bytes=len(document),
    instruments=[PerfCounter(Software.PAGE_FAULTS), Collections()],
)
print(result)
