"""What a report says of one stretch of its time."""

from collections.abc import Mapping
from typing import NamedTuple


class Stretch(NamedTuple):
    start_s: float
    end_s: float
    cpu_s: float
    watts: Mapping[str, float | None]
