"""The wall meter that the `meter.*` keys describe."""

import os
import stat
from collections.abc import Mapping
from typing import Any

from jtrace.errors import UsageError
from jtrace.model.meters import WallMeter

KINDS_BY_KEY = {"meter.command": "command", "meter.serial": "serial", "meter.url": "http"}


def _check_url(address: str) -> None:
    from urllib.parse import urlsplit

    try:
        url = urlsplit(address)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:  # not quoted, as it may hold a password
        raise UsageError(
            "the meter's URL is not an http or https address",
            "write it like http://[USER:PASSWORD@]HOST[:PORT]/PATH",
        )


def _check_port(path: str, baud: int) -> None:
    import termios

    if not hasattr(termios, f"B{baud}"):
        raise UsageError(f"no serial port runs at {baud} baud", "give a rate like 9600 or 115200")
    try:
        problem = "" if stat.S_ISCHR(os.stat(path).st_mode) else "not a device"
    except OSError as error:
        problem = str(error.strerror)
    if problem:
        raise UsageError(
            f"{path!r} is no serial port ({problem})", "find the meter's in /dev/serial/by-id"
        )


def wall_meter_of(config: Mapping[str, Any]) -> WallMeter | None:
    named = [key for key in KINDS_BY_KEY if key in config]
    if len(named) > 1:
        raise UsageError(f"{' and '.join(named)} each name a wall meter", "keep one of them")
    if not named:
        if stray := next((key for key in config if key.startswith("meter.")), None):
            raise UsageError(
                f"{stray} is set, but no wall meter is named",
                "add --meter-command, --meter-serial or --meter-url (or its key, as in meter.url)",
            )
        return None
    defaults = WallMeter(KINDS_BY_KEY[named[0]], config[named[0]])
    meter = defaults._replace(
        field=config.get("meter.field"),
        scale=config.get("meter.scale", defaults.scale),
        interval_s=config.get("meter.interval", defaults.interval_s),
        baud=config.get("meter.baud", defaults.baud),
        use_root=config.get("use_root", False),
    )
    if meter.kind == "http":
        _check_url(meter.address)
    elif meter.kind == "serial":
        _check_port(meter.address, meter.baud)
    return meter
