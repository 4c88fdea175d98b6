"""A suite's statistics as JSON or YAML: {build: {executable: entry}}."""

import json
from collections.abc import Collection
from importlib import import_module
from typing import Any

FORMAT = 1
FILE_NAMES = {"json": "stats.json", "yaml": "stats.yaml"}

_MARKS = {"format", "ok"}
"""Keys that an entry has in every format."""

Stats = dict[str, dict[str, dict[str, Any]]]


def _is_yaml(name: str) -> bool:
    return name.endswith((".yaml", ".yml"))


def load_codec(name: str) -> None:
    """For a caller that is about to act as a user who may not read Python's own files."""
    if _is_yaml(name):
        import_module("yaml")


def _load_yaml(data: bytes) -> object:
    import yaml

    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:
        raise ValueError from error


def parse_stats(data: bytes, name: str) -> Stats | None:
    """None if it is something else. Entries are not looked into, so those of any format stay."""
    try:
        stats = _load_yaml(data) if _is_yaml(name) else json.loads(data)
    except (ValueError, RecursionError):
        return None
    if not (isinstance(stats, dict) and all(isinstance(build, dict) for build in stats.values())):
        return None
    entries = (entry for build in stats.values() for entry in build.values())
    return stats if all(isinstance(e, dict) and e.keys() & _MARKS for e in entries) else None


def render_stats(stats: Stats, name: str) -> bytes:
    if not _is_yaml(name):
        text = json.dumps(stats, indent=1, ensure_ascii=False) + "\n"
        return text.encode(errors="backslashreplace")  # as JSON itself spells a lone surrogate
    import yaml

    # With allow_unicode, PyYAML writes U+0085 in a way that reads back as a space.
    return yaml.safe_dump(stats, sort_keys=False, encoding="utf-8")


def merged(older: Stats, newer: Stats) -> Stats:
    return older | {build: older.get(build, {}) | entries for build, entries in newer.items()}


def without(stats: Stats, builds: Collection[str]) -> Stats:
    """Less what a suite wrote for these builds. An entry that someone else added stays."""
    kept: Stats = {}
    for build, entries in stats.items():
        rest = {
            name: entry
            for name, entry in entries.items()
            if build not in builds or not entry.keys() >= _MARKS
        }
        if rest or not entries:
            kept[build] = rest
    return kept
