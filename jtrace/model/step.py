"""What the tracing loop gives its clients."""

from typing import NamedTuple

from jtrace.model.attribute import Attribution
from jtrace.model.window import Window


class Step(NamedTuple):
    """One turn of the tracing loop."""

    window: Window
    attribution: Attribution
    ends_interval: bool = False
