"""Figures for people: a few digits and a unit. Unknown is a dash; an estimate has a tilde."""

from collections.abc import Sequence

UNKNOWN = "-"


def _scaled(value: float, step: int, units: Sequence[str], *, whole_at_first: bool = False) -> str:
    index = 0
    while value >= 999.5 and index < len(units) - 1:
        value /= step
        index += 1
    decimals = 0 if value >= 99.95 or (whole_at_first and not index) else 1 if value >= 9.995 else 2
    return f"{value:.{decimals}f}{units[index]}"


def seconds(value: float) -> str:
    if value < 0.9995:
        return _scaled(value * 1000, 1, (" ms",)) if value else "0 ms"
    return f"{value:,.{3 if value < 10 else 2 if value < 100 else 1 if value < 1000 else 0}f} s"


def brief_seconds(value: float | None) -> str:
    """For spans, which may be far shorter than a millisecond."""
    if value is None:
        return UNKNOWN
    return _scaled(value * 1e6, 1, (" us",)) if 0 < value < 0.0009995 else seconds(value)


def _marked(text: str, estimated: bool) -> str:
    return f"~{text}" if estimated else text


def joules(value: float | None, estimated: bool) -> str:
    if value is None:
        return UNKNOWN
    return _marked(
        _scaled(value * 1000, 1000, (" mJ", " J", " kJ", " MJ")) if value else "0 J", estimated
    )


def watts(energy_j: float | None, wall_s: float, estimated: bool) -> str:
    if energy_j is None or wall_s <= 0:
        return UNKNOWN
    return _marked(_scaled(energy_j / wall_s, 1000, (" W", " kW")), estimated)


def grams(value: float | None, estimated: bool) -> str:
    if value is None:
        return UNKNOWN
    return _marked(_scaled(value * 1e6, 1000, (" ug", " mg", " g", " kg")), estimated)


def size(value: int | None) -> str:
    if value is None:
        return UNKNOWN
    return _scaled(value, 1024, (" B", " KiB", " MiB", " GiB", " TiB"), whole_at_first=True)


def count(value: float | None, estimated: bool = False) -> str:
    if value is None:
        return UNKNOWN
    text = f"{value:,.0f}" if value < 100_000 else _scaled(value, 1000, ("", "k", "M", "G", "T"))
    return _marked(text, estimated)


def percent(share: float) -> str:
    return f"{100 * share:.{1 if share < 0.9995 else 0}f}%"
