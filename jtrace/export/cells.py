"""Fitting users' text into terminal columns."""

from jtrace.model.text import printable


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
