"""C++ and Rust names as their authors wrote them."""

import re

from jtrace.model.text import decode_name

MAX_NAME_CHARACTERS = 1000

_LINKER_SUFFIX = re.compile(r"@.*|\.llvm\.\d+$")
_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<=::)_|^_)?\$(SP|BP|RF|LT|GT|LP|RP|C|u[0-7][0-9a-f])\$")
_RUST_SIGNS = dict(zip(("SP", "BP", "RF", "LT", "GT", "LP", "RP", "C"), "@*&<>(),", strict=True))


def _legacy_rust(name: str) -> str:
    """Rust's older scheme is C++'s, with escapes and a hash."""
    path = _RUST_HASH.sub("", name).replace("..", "::")
    return _RUST_ESCAPE.sub(lambda m: _RUST_SIGNS.get(m[1]) or chr(int(m[1][1:], 16)), path)


def bounded(name: str) -> str:
    return name if len(name) <= MAX_NAME_CHARACTERS else f"{name[: MAX_NAME_CHARACTERS - 1]}…"


def demangle(symbol: bytes) -> str:
    name = decode_name(symbol)
    name = _LINKER_SUFFIX.sub("", name) or name
    if name.startswith(("_Z", "_R")):
        try:
            import pycxxfilt  # it needs libstdc++, which a small container may lack

            name = pycxxfilt.demangle(name) or name
        except (ImportError, ValueError):
            return bounded(name)
    return bounded(_legacy_rust(name) if _RUST_HASH.search(name) else name)
