import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.model.settings import DEFAULT_TOKEN_PATTERN
from jtrace.target.token_scanner import TokenScanner, compile_pattern

PIECES = st.sampled_from(
    [
        b"__",
        b"_",
        b"A",
        b"B7",
        b"\n",
        b" ",
        b"\xff",
        b"\0",
        "é".encode(),
        b"step=",
        b"x" * 200 + b" ",
    ]
)


def names_in(pattern, chunks):
    scanner = TokenScanner(compile_pattern(pattern))
    return [
        token.name for chunk in (*filter(None, chunks), b"") for token in scanner.feed(chunk, 0)
    ]


@given(
    st.sampled_from([DEFAULT_TOKEN_PATTERN, r"step=([ABé7]+)", r"^step=(\w+)$", r"\bAB7"]),
    st.lists(PIECES, max_size=40).map(b"".join),
    st.lists(st.integers(0, 400)),
)
def test_where_the_stream_is_cut_makes_no_difference(pattern, data, cuts):
    cuts = [0, *sorted(cuts), None]
    whole = re.findall(pattern, data.decode(errors="surrogateescape"), re.MULTILINE)
    assert names_in(pattern, [data[a:b] for a, b in itertools.pairwise(cuts)]) == whole


@pytest.mark.parametrize(
    ("text", "names"),
    [(b"x__LOAD_2__y__B__", ["LOAD_2", "B"]), (b"________", []), (b"__init__ __main__", [])],
)
def test_the_default_pattern(text, names):
    assert names_in(DEFAULT_TOKEN_PATTERN, [text]) == names


def test_a_token_needs_no_newline_unless_it_could_grow():
    assert TokenScanner(compile_pattern(DEFAULT_TOKEN_PATTERN)).feed(b"__A__", 5) == [(5, "A")]
    scanner = TokenScanner(compile_pattern(r"at (\w+)"))
    assert (scanner.feed(b"at lo", 1), scanner.feed(b"ad", 2), scanner.feed(b"\n", 3)) == (
        [],
        [],
        [(2, "load")],
    )
