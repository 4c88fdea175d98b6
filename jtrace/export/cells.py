"""Fitting users' text into terminal columns."""

from collections.abc import Sequence

from jtrace.model.text import printable

MIN_NAME_COLUMNS = 15
_GAP = "  "


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # on use: most runs never need it

    return cell_len(text)


def shorten(text: str, limit: int, *, keep_end: bool = False) -> str:
    """Also makes it safe to print."""
    text = printable(text)
    if width(text) <= limit:
        return text
    kept = text[-limit:] if keep_end else text[:limit]
    while kept and width(kept) > limit - 1:
        kept = kept[1:] if keep_end else kept[:-1]
    return f"…{kept}" if keep_end else f"{kept}…"


def pad(text: str, columns: int, *, left: bool) -> str:
    padding = " " * (columns - width(text))
    return text + padding if left else padding + text


def grid(cells: Sequence[Sequence[str]], line_columns: int) -> list[str]:
    """Columns that do not fit on the line continue in a block below."""
    names, *columns = zip(*cells, strict=True)
    widths = [max(map(width, column)) for column in columns]
    room = max(MIN_NAME_COLUMNS, line_columns - sum(widths) - len(_GAP) * len(widths))
    names = tuple(shorten(name, room, keep_end=name.startswith("/")) for name in names)
    name_columns = max(map(width, names))

    blocks: list[list[str]] = []
    for column, column_width in zip(columns, widths, strict=True):
        if not blocks or width(blocks[-1][0]) + len(_GAP) + column_width > line_columns:
            blocks.append([pad(name, name_columns, left=True) for name in names])
        blocks[-1] = [
            line + _GAP + pad(cell, column_width, left=False)
            for line, cell in zip(blocks[-1], column, strict=True)
        ]
    return [line.rstrip() for block in blocks for line in ("", *block)]
