import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jtrace.errors import JtraceError
from jtrace.kernel.syscalls import memfd_create
from jtrace.model.calibration import Calibration, Hardware, fit_core_weights, fit_smt_weight
from jtrace.store.calibration import load, render

VERSION_1 = Path(__file__).with_name("calibration-v1.json")
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


def test_version_1_opens_whole(tmp_path):
    profile = load(str(VERSION_1))
    assert profile == Calibration(
        "box",
        "2026-12-25T12:00:00Z",
        Hardware("Some CPU", 4, 1, ("package-0", "package-0/dram")),
        {"package-0": 6, "package-0/dram": 2},
        ((0, 8), (2, 38), (4, 48)),
        0.667,
        {"cpu_core": 1, "cpu_atom": 0.3},
    )
    assert json.loads(render(profile)) == json.loads(VERSION_1.read_text())
    assert profile.power_model() == ("calibrated/box", 2, 12)


@given(st.sampled_from(sorted(json.loads(VERSION_1.read_text()))), JSON)
def test_any_damage_is_a_profile_or_one_line(key, value):
    fd = memfd_create("profile")
    try:
        os.write(fd, json.dumps(json.loads(VERSION_1.read_text()) | {key: value}).encode())
        message = str(load(f"/proc/self/fd/{fd}").power_model())
    except JtraceError as error:
        message = str(error)
    finally:
        os.close(fd)
    assert "calibrate" in message


def test_a_newer_version_and_a_fifo_are_refused(tmp_path):
    (tmp_path / "newer").write_text('{"format": "jtrace-calibration", "version": 2}')
    os.mkfifo(tmp_path / "fifo")
    for name, words in (("newer", "upgrade jtrace"), ("fifo", "not a regular file")):
        with pytest.raises(JtraceError, match=words):
            load(str(tmp_path / name))


def test_fitted_weights_are_adopted_only_where_they_win_on_the_other_round():
    assert fit_smt_weight([(10, 8), (10, 7.8)]) == 0.8
    assert fit_smt_weight([(10, 8), (10, 6)]) is None
    defaults = {"big": 1, "small": 0.6}
    assert fit_core_weights([{"big": 10, "small": 3}, {"big": 9, "small": 3}], defaults) == {
        "big": 1,
        "small": 0.3,
    }
    assert fit_core_weights([{"big": 10, "small": 3}, {"big": 10, "small": 6}], defaults) == {}
