"""Finding tokens in a stream of bytes that comes in arbitrary pieces."""

import codecs
import re
from typing import NamedTuple

from jtrace.errors import UsageError

MAX_TOKEN_CHARS = 512
_LIKELY_CONTINUATIONS = "aA0_"


class Token(NamedTuple):
    time_ns: int
    """When its last piece came."""
    name: str


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(
            f"the token pattern {pattern[:80]!r} is not a regular expression ({error})",
            "write it as for Python's re module",
        ) from error
    if compiled.match(""):
        raise UsageError(
            f"the token pattern {pattern[:80]!r} matches empty text", "make it need a character"
        )
    return compiled


class TokenScanner:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        # What may begin a token, after one character that tells `^` and `\b` what came before.
        self._tail = "\n"
        self._tail_ns = 0

    def _may_grow(self, text: str, match: re.Match[str]) -> bool:
        if match.end() < len(text):
            return False
        for more in (*_LIKELY_CONTINUATIONS, text[-1]):
            longer = self._pattern.match(text + more, match.start())
            if not longer or longer.end() != match.end():
                return True
        return False

    def has_token(self, data: bytes) -> bool:
        """For data that is no part of the stream."""
        return bool(self._pattern.search(data.decode("utf-8", "surrogateescape")))

    def feed(self, data: bytes, now_ns: int) -> list[Token]:
        """Empty data ends the stream."""
        text = self._tail + self._decoder.decode(data, final=not data)
        tokens, scanned = [], 1
        for match in self._pattern.finditer(text, 1):
            if data and self._may_grow(text, match):
                break
            name = match[1] if self._pattern.groups and match[1] is not None else match[0]
            if 0 < match.end() - match.start() <= MAX_TOKEN_CHARS:
                is_old = match.end() <= len(self._tail)
                tokens.append(Token(self._tail_ns if is_old else now_ns, name))
            scanned = match.end()
        self._tail = text[max(scanned, len(text) - MAX_TOKEN_CHARS) - 1 :]
        self._tail_ns = now_ns
        return tokens
