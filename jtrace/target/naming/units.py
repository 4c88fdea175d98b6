"""systemd's units, and cgroups that follow no layout. Their paths say all."""

import os
import re

from jtrace.model.text import decode_name
from jtrace.model.window import CgroupName
from jtrace.target.naming.words import ANY, named, without_ids

_KINDS = (".service", ".scope", ".socket", ".mount", ".swap")
_MANAGERS_TOP = ("system.slice", "user.slice", "init.scope")
_MANAGER = r"((?:user|capsule)@.+)\.service"
# What systemd-run, logind, a socket with Accept=yes and desktops make up for each start.
_MADE_UP = (
    r"(run-)(?:[ru][0-9a-f]+|p\d+-i\d+|\d+)(\.\w+)",
    r"(session-)c?\d+(\.scope)",
    r"([^@]+@)\d+-[^@]*\d(\.service)",
    r"(app-.+-)[0-9a-f]+(\.scope)",
    r"(machine-qemu-)\d+(-.+)",
)


def unescaped(unit: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode())

    return decode_name(re.sub(rb"\\x([0-9a-f]{2})", byte, unit.encode())) if "\\" in unit else unit


def _lasting(unit: str) -> str:
    if not any(map(str.isdecimal, unit)):
        return unit
    for pattern in _MADE_UP:
        if match := re.fullmatch(pattern, unit):
            return without_ids(f"{match[1]}{ANY}{match[2]}")
    return without_ids(unit)


def uid_of(parts: tuple[str, ...]) -> int | None:
    """Of the user whose session or service manager holds the cgroup."""
    for part in parts:
        if part.startswith("user-") and (match := re.fullmatch(r"user-(\d{1,10})\.slice", part)):
            return int(match[1])
    return None


def _unknown_guest(parts: tuple[str, ...]) -> str:
    """The path of a service manager's tree, if that lies among other guests of some runtime."""
    depth = next((index for index, part in enumerate(parts) if part in _MANAGERS_TOP), 0)
    return os.path.join("/", *parts[:depth], "") if depth > 1 else ""


def name_unit(parts: tuple[str, ...]) -> CgroupName | None:
    places = [index for index, part in enumerate(parts) if part.endswith(_KINDS)]
    if not places:
        return None
    place, owner = places[0], ""
    # Units below any other are a container's or a guest's, and not this machine's.
    if len(places) > 1 and (manager := re.fullmatch(_MANAGER, parts[place])):
        place, owner = places[1], f"{unescaped(manager[1])}/"
    unit, guest = unescaped(parts[place]), _unknown_guest(parts[: places[0] + 1])
    return named(
        guest + owner + unit, without_ids(guest) + owner + _lasting(unit), parts[place + 1 :]
    )


def name_plain(parts: tuple[str, ...]) -> CgroupName:
    path = os.path.join("/", *parts)
    return named(path, without_ids(path))
