"""Power and load over time, in bounded memory."""

from collections.abc import Iterator
from typing import NamedTuple

from jtrace.model.attribute import Attribution, Split
from jtrace.model.history_bins import Bin, overlaps, pour, with_powers
from jtrace.model.history_rows import (
    MACHINE,
    PARTS,
    Stretch,
    domain_series,
    gpu_series,
    meter_series,
)
from jtrace.model.meters import MeterReadings
from jtrace.model.power_curve import Line, PowerCurve
from jtrace.model.settings import Setup
from jtrace.model.tally import Basis
from jtrace.model.window import Window

MAX_STRETCHES = 400
# In less time than this, one step of a counter more or less would look like a change of power.
_MIN_STRETCH_NS = 5_000_000

_ESTIMATED_PARTS = tuple(f"estimated:{part}" for part in PARTS)


class _View(NamedTuple):
    """All that a stretch depends on, beside its bin."""

    basis: Basis | None
    origin_ns: int
    counted: tuple[str, ...]
    """The series that add up to the machine's."""
    series: tuple[str, ...]
    """Those with a sensor of their own."""


def _measured_w(each: Bin, counted: tuple[str, ...]) -> float | None:
    total_w = 0.0
    for series in counted:
        if not (read_ns := each.read_ns.get(series)):
            return None
        total_w += each.energy_uj[series] * 1000 / read_ns
    return total_w or None


def _split_powers(each: Bin, view: _View) -> Iterator[tuple[str, float | None, float]]:
    is_estimated, duration_ns = view.basis == "estimated", each.end_ns - each.start_ns
    parts_uj = [each.energy_uj[part] for part in (_ESTIMATED_PARTS if is_estimated else PARTS)]
    machine_uj = sum(parts_uj)
    spread_w = machine_uj * 1000 / duration_ns
    machine_w = spread_w if is_estimated else _measured_w(each, view.counted)
    coverage = spread_w / machine_w if machine_w else 1
    yield MACHINE, machine_w, coverage
    for part, part_uj in zip(PARTS, parts_uj, strict=True):
        yield part, machine_w and machine_w * part_uj / machine_uj, coverage


def _stretch(each: Bin, view: _View) -> Stretch:
    start_s, end_s = (each.start_ns - view.origin_ns) / 1e9, (each.end_ns - view.origin_ns) / 1e9
    powers = list(_split_powers(each, view)) if view.basis else []
    powers += [(series, *each.power(series)) for series in view.series]
    each.stretch = with_powers(Stretch(start_s, end_s, each.cpu_ns / 1e9, {}), powers)
    return each.stretch


def _book(each: Bin, parts: tuple[str, ...], split: Split, share: float) -> None:
    energy_uj = each.energy_uj
    energy_uj[parts[0]] += split[0] * share
    energy_uj[parts[1]] += split[1] * share
    energy_uj[parts[2]] += split[2] * share
    energy_uj[parts[3]] += split[3] * share


class _MeterCurve:
    def __init__(self, news: MeterReadings, start_ns: int) -> None:
        self.curve = PowerCurve(news.meter, start_ns)
        self.ahead: list[Line] = []
        """They reach past the last window, and are poured for good once they do not."""
        self.has_figures = False

    def add(self, news: MeterReadings, end_ns: int) -> list[Line]:
        self.has_figures = self.has_figures or any(each.is_known for each in news.readings)
        lines = self.ahead + self.curve.extend(news)
        self.ahead = [line for line in lines if line.end_ns > end_ns]
        return lines[: len(lines) - len(self.ahead)]


class History:
    """Energy goes to the time in which it was drawn, however late its sensor tells of it."""

    def __init__(self, setup: Setup, detail: int = 1) -> None:
        self._max_bins = MAX_STRETCHES * detail
        self._grain_ns = _MIN_STRETCH_NS
        self._bins: list[Bin] = []
        self._domains = {domain.name: domain_series(domain.name) for domain in setup.domains}
        self._counted = tuple(domain.name for domain in setup.domains if domain.counted)
        self._moved: frozenset[str] = frozenset()
        self._still_since_ns: dict[str, int] = {}
        self._gpus = {gpu.uuid: gpu_series(gpu.uuid) for gpu in setup.gpus if gpu.method}
        self._meters: dict[str, _MeterCurve] = {}
        self._view: _View | None = None

    def add(self, window: Window, attribution: Attribution, cpu_ns: int) -> None:
        bins = self._bins
        if follows_hole := bool(bins) and bins[-1].end_ns < window.start_ns:
            self._still_since_ns = {}
        if not bins or follows_hole or bins[-1].end_ns - bins[-1].start_ns >= self._grain_ns:
            if len(bins) >= self._max_bins:
                self._coarsen()
            bins.append(Bin(window.start_ns, window.end_ns))
        last = bins[-1]
        last.end_ns, last.stretch = window.end_ns, None
        last.cpu_ns += cpu_ns
        _book(last, _ESTIMATED_PARTS, attribution.estimated, 1)
        if self._domains:
            self._add_readings(window, attribution)
        for piece in attribution.gpu_slices:
            if piece.board_uj is not None and not piece.warm_up and piece.uuid in self._gpus:
                watts = piece.board_uj * 1000 / (piece.end_ns - piece.begin_ns)
                pour(bins, self._gpus[piece.uuid], Line(piece.begin_ns, piece.end_ns, watts, watts))
        for news in window.meters:
            if (series := meter_series(news.meter)) not in self._meters:
                self._meters[series] = _MeterCurve(news, window.start_ns)
            for line in self._meters[series].add(news, window.end_ns):
                pour(bins, series, line)

    def _add_readings(self, window: Window, attribution: Attribution) -> None:
        self._moved = attribution.moved_domains
        last, split = self._bins[-1], attribution.measured
        start_ns, end_ns, machine_uj = window.start_ns, window.end_ns, sum(split)
        still_since_ns, self._still_since_ns = self._still_since_ns, {}
        last_uj = 0
        for name, energy_uj, _ in window.readings:
            begin_ns = still_since_ns.get(name, start_ns)
            if energy_uj == 0:
                self._still_since_ns[name] = begin_ns
            if not energy_uj:
                continue
            series, is_counted = self._domains[name], name in self._counted
            if begin_ns >= last.start_ns:  # as nearly always
                last.energy_uj[series] += energy_uj
                last.read_ns[series] += end_ns - begin_ns
                last_uj += energy_uj * is_counted
                continue
            for each, from_ns, until_ns in overlaps(self._bins, begin_ns, end_ns):
                part_uj = energy_uj * (until_ns - from_ns) / (end_ns - begin_ns)
                each.energy_uj[series] += part_uj
                each.read_ns[series] += until_ns - from_ns
                if is_counted:
                    _book(each, PARTS, split, part_uj / machine_uj)
        if last_uj:
            _book(last, PARTS, split, last_uj / machine_uj)

    def _coarsen(self) -> None:
        span_ns = self._bins[-1].end_ns - self._bins[0].start_ns
        self._grain_ns = max(self._grain_ns, span_ns // (self._max_bins * 3 // 4))
        joined = self._bins[:1]
        for each in self._bins[1:]:
            last = joined[-1]
            if last.end_ns == each.start_ns and last.end_ns - last.start_ns < self._grain_ns:
                last.absorb(each)
            else:
                joined.append(each)
        self._bins[:] = joined

    def _as_if_ended(self) -> list[Bin]:
        """Later windows may prove this end wrong, so the bins that it changes are copies."""
        bins, end_ns = list(self._bins), self._bins[-1].end_ns
        is_brief = end_ns - bins[-1].start_ns < _MIN_STRETCH_NS
        if len(bins) > 1 and is_brief and bins[-2].end_ns == bins[-1].start_ns:
            bins[-2] = bins[-2].copy()
            bins[-2].absorb(bins[-1])
            del bins[-1]
        for series, meter in self._meters.items():
            for line in meter.ahead or meter.curve.tail(end_ns):
                index = len(bins)
                while index and bins[index - 1].end_ns > line.begin_ns:
                    index -= 1
                    bins[index] = bins[index].copy()
                pour(bins, series, line)
        return bins

    def stretches(self, basis: Basis | None, origin_ns: int) -> tuple[Stretch, ...]:
        if not self._bins or self._bins[-1].end_ns == self._bins[0].start_ns:
            return ()
        view = _View(
            basis,
            origin_ns,
            tuple(self._domains[name] for name in self._counted if name in self._moved),
            (
                *(self._domains.values() if basis != "estimated" else ()),
                *self._gpus.values(),
                *(series for series, meter in self._meters.items() if meter.has_figures),
            ),
        )
        if view != self._view:
            self._view = view
            for each in self._bins:
                each.stretch = None
        bins = [each for each in self._as_if_ended() if each.end_ns > each.start_ns]
        return tuple([each.stretch or _stretch(each, view) for each in bins])
