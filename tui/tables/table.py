"""Rows and columns, and how they are filtered, sorted and laid out."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

_MAX_INDENT_LEVELS = 16
_MIN_TEXT_COLUMNS = 8


class Row(NamedTuple):
    key: Hashable
    name: str
    amounts: Sequence[float] = ()
    item: Any = None
    """What the columns read."""
    children: Sequence["Row"] = ()
    is_gone: bool = False
    process_id: int | None = None
    """Of the process that it opens."""
    words: str = ""
    """What a filter looks at, beside the name."""


class Column(NamedTuple):
    heading: str
    width: int
    value: Callable[[Row], Any]
    """What it is sorted by."""
    text: Callable[[Row], str]
    is_text: bool = False
    """Text stands on the left, sorts upwards, and shares the spare width."""
    rank: int = 0
    """On a narrow terminal, the highest rank goes first."""
    is_name: bool = False
    wanted_width: int = 0


class Table(NamedTuple):
    columns: Sequence[Column]
    rows: Sequence[Row]
    if_empty: str = ""
    is_tree: bool = False


def name_column(heading: str, width: int, wanted_width: int = 40) -> Column:
    return Column(heading, width, _folded_name, _name, True, 0, True, wanted_width)


def _name(row: Row) -> str:
    return row.name


def _folded_name(row: Row) -> str:
    return row.name.casefold()


def text_column(
    heading: str, width: int, text: Callable[[Row], str], rank: int = 0, wanted_width: int = 0
) -> Column:
    return Column(heading, width, text, text, True, rank, False, wanted_width)


def number_column(
    heading: str,
    width: int,
    value: Callable[[Row], float | None],
    show: Callable[[Any], str],
    rank: int = 0,
) -> Column:
    def order(row: Row) -> float:
        return -1 if (number := value(row)) is None else number

    def text(row: Row) -> str:
        return "-" if (number := value(row)) is None else show(number)

    return Column(heading, width, order, text, rank=rank)


def matching(rows: Sequence[Row], wanted: str) -> list[Row]:
    """A row is kept with all below it, and so are those above it."""
    kept, wanted = [], wanted.casefold()
    for row in rows:
        if wanted in f"{row.name}\0{row.words}".casefold():
            kept.append(row)
        elif children := matching(row.children, wanted):
            kept.append(row._replace(children=children))
    return kept


def flattened(
    rows: Sequence[Row],
    order: Callable[[Sequence[Row]], list[Row]],
    is_key_folded: Callable[[Hashable], bool],
    stem: str | None = None,
) -> Iterator[tuple[Row, str]]:
    """Each row of a tree, with the lines that lead up to it."""
    for place, row in enumerate(order(rows), 1):
        is_last, is_folded = place == len(rows), is_key_folded(row.key)
        branch = "" if stem is None else stem + ("└" if is_last else "├")
        mark = ("▸ " if is_folded else "▾ ") if row.children else "─ " if branch else "  "
        yield row, branch + mark
        if row.children and not is_folded:
            below = "" if stem is None else stem + (" " if is_last else "│")
            yield from flattened(row.children, order, is_key_folded, below[-_MAX_INDENT_LEVELS:])


def fit(columns: Sequence[Column], width: int, keep: str) -> list[Column]:
    """Drops the columns that matter least until the rest fit, and gives text what is left over."""
    shown = list(columns)
    while (spare := width - sum(column.width + 1 for column in shown)) < 0:
        optional = [column for column in shown if column.rank and column.heading != keep]
        if not optional:
            break
        shown.remove(max(reversed(optional), key=lambda column: column.rank))
    texts = [index for index, column in enumerate(shown) if column.is_text]
    for left, index in zip(range(len(texts), 0, -1), texts, strict=True):
        column = shown[index]
        extra = max(spare // left, _MIN_TEXT_COLUMNS - column.width)
        if left > 1 or column.wanted_width:
            extra = min(extra, max(0, column.wanted_width - column.width))
        shown[index], spare = column._replace(width=column.width + extra), spare - extra
    return shown
