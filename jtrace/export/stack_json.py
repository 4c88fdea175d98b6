"""The JSON report's keys for sampled stacks."""

from jtrace.model.report import Report
from jtrace.model.stacks import Frame


def stack_keys(report: Report) -> dict[str, object]:
    """Stacks give their frames by number, so that each name is there once."""
    assert report.sampling
    numbers: dict[Frame, int] = {}
    stacks = [
        row._asdict()
        | {"frames": [numbers.setdefault(frame, len(numbers)) for frame in row.frames]}
        for row in report.stacks
    ]
    return {
        "sampling": report.sampling._asdict() | {"events": list(report.sampling.events)},
        "functions": [function._asdict() for function in report.functions],
        "frames": [frame._asdict() for frame in numbers],
        "stacks": stacks,
    }
