"""Names come from traced programs as bytes, and must stay harmless text."""

import codecs


def decode_name(raw: bytes, *, was_cut: bool = False) -> str:
    """Bytes that are not UTF-8 become `\\xNN`. A character that was cut in two is dropped."""
    if not was_cut:
        return raw.decode(errors="backslashreplace")
    return codecs.getincrementaldecoder("utf-8")("backslashreplace").decode(raw)


def decode_task_name(raw: bytes) -> str:
    """The kernel keeps 15 bytes of a process's or thread's name."""
    return decode_name(raw, was_cut=len(raw) == 15)


def decode_path(path: str) -> str:
    """For text from the operating system, which carries such bytes as lone surrogates."""
    return decode_name(path.encode(errors="surrogateescape"))


def printable(text: str) -> str:
    """Spells out what a terminal would act on: escapes, newlines, changes of direction."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
