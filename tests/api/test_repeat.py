import asyncio
import math
import subprocess
import sys
import time
from itertools import count

import pytest

from jtrace.api import repeat as repeat_module
from jtrace.api.instruments import PerfCounter, WallClock
from jtrace.api.repeat import repeat
from jtrace.errors import JtraceError

from support.counting import about, touch_pages
from support.machine import ROOT


class Script:
    """A function whose runs take the given milliseconds, and an instrument that counts them."""

    name = "work"
    unit = "ms"

    def __init__(self, times_ms):
        self.times_ms = iter(times_ms)
        self.total_ms = 0

    def __call__(self):
        self.total_ms += next(self.times_ms)

    def read(self):
        return self.total_ms


@pytest.fixture
def scripted(monkeypatch):
    def make(times_ms):
        script = Script(times_ms)
        monkeypatch.setattr(repeat_module, "perf_counter_ns", lambda: script.total_ms * 10**6)
        return script

    return make


def test_it_stops_ten_runs_after_the_last_minimum(scripted):
    # A tie is no new minimum, and the final 1 is never reached.
    result = repeat(scripted([9, *[12] * 9, 5, *[5] * 10, 1]))
    assert (result.runs, result.converged) == (21, True)
    assert (result.minimum_s, result.maximum_s) == (0.005, 0.012)
    assert result.mean_s == pytest.approx(0.172 / 21)
    assert result.bytes_per_s is None


@pytest.mark.parametrize(
    ("limit", "runs"), [({"max_runs": 7}, 7), ({"max_time_s": 2.5}, 3), ({"max_time_s": 1e-9}, 1)]
)
def test_a_limit_ends_a_function_that_keeps_improving(scripted, limit, runs):
    result = repeat(scripted(count(1000, -1)), **limit)
    assert (result.runs, result.converged) == (runs, False)
    assert "cut short" in str(result)


def test_it_prints_as_a_table(scripted):
    script = scripted([8, 2, 5])
    result = repeat(script, patience=1, bytes=1 << 20, instruments=[script])
    assert result.bytes_per_s == 500 << 20
    assert str(result).splitlines() == [
        "3 runs, the minimum settled",
        "                   minimum       mean    maximum",
        "time              2.000 ms   5.000 ms   8.000 ms",
        "  as throughput  500 MiB/s  200 MiB/s  125 MiB/s",
        "work (ms)                2          5          8",
    ]


def test_one_unknown_reading_makes_the_instrument_unknown(scripted):
    script = scripted([3, 4, 5])
    script.read = iter([0, 1, 2, None, 4, 5]).__next__
    result = repeat(script, patience=2, instruments=[script])
    assert result.instruments["work"] == ("ms", None, None, None)
    assert str(result).splitlines()[-1].split()[-3:] == ["-"] * 3


def test_real_work_with_real_instruments():
    def work(pages):
        touch_pages(pages)
        time.sleep(0.002)

    instruments = [PerfCounter("page-faults"), WallClock()]
    result = repeat(work, 300, instruments=instruments, max_time_s=math.inf)
    assert result.times_s.index(result.minimum_s) == result.runs - 11
    assert result.instruments["page-faults"].minimum == about(300)
    assert 0.002 <= result.minimum_s <= result.instruments["wall-clock"].minimum / 1e9


def test_an_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        repeat(divmod, 1, 0)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"patience": 0}, JtraceError, "patience is 0; give 1 or more"),
        ({"max_runs": 2.5}, TypeError, "max_runs must be an integer"),
        ({"max_time_s": math.nan}, JtraceError, "max_time_s is nan"),
        ({"max_time_s": "1s"}, TypeError, "number of seconds"),
        ({"bytes": -1}, JtraceError, "bytes is -1"),
        ({"bytes": b"data"}, TypeError, "bytes must be an integer"),
        ({"instruments": WallClock()}, TypeError, "must be a list"),
        ({"instruments": [WallClock]}, TypeError, "an instrument is an object"),
        ({"instruments": ["cycles"]}, TypeError, "an instrument is an object"),
        ({"instruments": [WallClock(), WallClock()]}, JtraceError, "two instruments"),
    ],
)
def test_bad_options_fail_before_the_first_run(options, error, words):
    with pytest.raises(error, match=words):
        repeat(pytest.fail, "it was called", **options)


def test_an_async_function_is_refused():
    with pytest.raises(TypeError, match="runs none of its code"):
        repeat(asyncio.sleep, 1)


def test_the_example_runs():
    output = subprocess.check_output([sys.executable, ROOT / "examples/repeat.py"], text=True)
    heading, _, wall, throughput, faults, collections = output.splitlines()
    assert int(heading.split()[0]) > 1
    assert float(wall.split()[1]) > 0
    assert throughput.endswith("B/s")
    assert faults.startswith("page-faults")
    assert float(collections.split()[-1]) > 0
