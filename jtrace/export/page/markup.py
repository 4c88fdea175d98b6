"""Building HTML in which all is text unless it says otherwise."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from jtrace.model.text import printable

_VOID_ELEMENTS = ("link", "meta")


class Markup(str):
    """Goes into the page as it is."""


class Section(NamedTuple):
    id: str
    title: str
    body: Sequence[Markup]
    assets: Sequence[str] = ()
    """Its style sheets and scripts, from this folder."""
    data: object = None
    """For its script, as JSON."""


def _safe(text: str) -> str:
    return text if isinstance(text, Markup) else escape(printable(text))


def tag(element: str, /, *children: str, **attributes: str) -> Markup:
    """An underscore in an attribute's name is a hyphen, or nothing at its end."""
    pairs = (f' {key.rstrip("_").replace("_", "-")}="{_safe(v)}"' for key, v in attributes.items())
    opening = f"<{element}{''.join(pairs)}>"
    if element in _VOID_ELEMENTS:
        return Markup(opening)
    return Markup(f"{opening}{''.join(map(_safe, children))}</{element}>")
