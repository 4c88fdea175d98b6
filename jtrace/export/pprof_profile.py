"""Stacks as pprof's gzipped protocol buffer. Field numbers are those of its profile.proto."""

import gzip
from collections.abc import Iterable, Iterator

from jtrace.export.stack_choice import StackChoice, weights_of, whole_amount
from jtrace.model.stacks import CPU_WEIGHT, ENERGY_WEIGHT, Frame, StackRow
from jtrace.model.text import printable

_UNITS = {
    CPU_WEIGHT: "nanoseconds",
    ENERGY_WEIGHT: "microjoules",
    "cpu-clock": "nanoseconds",
    "task-clock": "nanoseconds",
}
_LARGEST = 2**63 - 1


def _varint(number: int) -> bytes:
    number, groups = min(max(0, number), _LARGEST), bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _message(fields: dict[int, int | bytes]) -> bytes:
    return b"".join(_field(number, value) for number, value in fields.items())


def _packed(numbers: Iterable[int]) -> bytes:
    return b"".join(map(_varint, numbers))


class _Profile:
    """A frame's location and its function have the same id."""

    def __init__(self, weights: list[str]) -> None:
        self._weights = weights
        self._strings = {"": 0}
        self._frames: dict[Frame, int] = {}

    def text(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def sample(self, row: StackRow) -> bytes:
        frames = self._frames
        locations = [frames.setdefault(frame, len(frames) + 1) for frame in reversed(row.frames)]
        amounts = (whole_amount(row, weight) for weight in self._weights)
        labels = [
            _message({1: self.text(key), 2: self.text(text)})
            for key, text in (("phase", row.phase), ("process", row.process))
        ]
        labels += [_message({1: self.text("pid"), 3: row.pid})] if row.pid else []
        head = _message({1: _packed(locations), 2: _packed(amounts)})
        return head + b"".join(_field(3, label) for label in labels)

    def tables(self) -> Iterator[bytes]:
        """After all samples and texts."""
        names = dict.fromkeys(frame.module for frame in self._frames if frame.module)
        # pprof names the profile after the first, which should be a program.
        modules = dict.fromkeys(sorted(names, key=lambda name: ".so" in name or name[0] == "["), 0)
        for number, module in enumerate(modules, 1):
            modules[module] = number
            # The last field says that the functions are named, so pprof seeks no file.
            yield _field(3, _message({1: number, 5: self.text(module), 7: True}))
        for frame, number in self._frames.items():
            line = _message({1: number})
            yield _field(4, _message({1: number, 2: modules.get(frame.module, 0), 4: line}))
            yield _field(5, _message({1: number, 2: self.text(frame.name)}))
        for text in self._strings:
            yield _field(6, printable(text).encode())


def render(choice: StackChoice, subject: str) -> bytes:
    report = choice.report
    weights = [choice.weight] if choice.weight else weights_of(report)
    profile = _Profile(weights)
    types = [(profile.text(choice.label(w)), profile.text(_UNITS.get(w, "count"))) for w in weights]
    parts = [_field(1, _message({1: name, 2: unit})) for name, unit in types]
    parts += (
        _field(2, profile.sample(row)) for row in choice.rows if any(map(row.amount, weights))
    )
    parts += (_field(13, profile.text(comment)) for comment in (subject, *report.notes))
    times = {9: round(report.started_at_s * 1e9), 10: round(report.wall_s * 1e9)}
    parts += (_message({**times, 14: types[0][0]}), *profile.tables())
    return gzip.compress(b"".join(parts), mtime=0)
