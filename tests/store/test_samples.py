from contextlib import closing

import pytest

from jtrace.store.recording import blocks
from jtrace.store.recording import samples as packing
from jtrace.store.recording.blocks import BlockReader, BlockWriter, decompress, open_block
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback

from support.recordings import record
from support.stacks import SAMPLING, sample
from support.windows import account, setup, window

WINDOWS = [
    window(n, n + 1, samples=(sample("main loop"), sample(f"main f{n % 7} leaf", n + 1, pid=n % 3)))
    for n in range(30)
]
WINDOWS += [
    window(30, 31, samples=tuple(sample("main")._replace(late_ns=ns) for ns in (0, 7, None)))
]


@pytest.mark.parametrize("names_per_window", [0, 1, 100])
@pytest.mark.parametrize("first", [0, 11])
def test_samples_come_back_wherever_a_recording_starts(monkeypatch, first, names_per_window):
    monkeypatch.setattr(blocks, "_NAMES_PER_WINDOW", names_per_window)
    writer, reader = BlockWriter(()), BlockReader(())
    for each in WINDOWS[first:]:
        block = open_block(writer.block(each, ends_interval=False))
        assert reader.window(block)[0].samples == each.samples


def test_a_name_is_written_once_in_a_numbering(monkeypatch):
    monkeypatch.setattr(blocks, "_NAMES_PER_WINDOW", 0)
    monkeypatch.setattr(blocks, "_MAX_NUMBERING_SHARE", 2)
    writer = BlockWriter(())
    written = [decompress(writer.block(each, ends_interval=False)) for each in WINDOWS[:30]]
    assert b"".join(written).count(b'"leaf"') == 1


@pytest.mark.parametrize(
    "damage",
    [
        {"stack_steps": (10**9, 0)},
        {"stack_steps": (0, 0)},
        {"sources": (-1, 0)},
        {"new_callers": (0, 1, 2, 1)},
        {"new_leaves": (0, 1, 2, -1)},
        {"samples": (1,)},
        {"events": (1, -1)},
        {"late_ns": (0, -1)},
        {"new_callers": (1,) * 300, "new_leaves": (3,) * 300, "stack_steps": (300, 0)},
    ],
)
def test_damage_is_refused(damage):
    packed = packing.SampleWriter().pack(WINDOWS[0].samples)._replace(**damage)
    with pytest.raises(ValueError, match=r"stack|sample|shorter|numbers"):
        packing.unpack_samples(packed, packing.SampleBook())


def _part(tmp_path, late_samples, *range_s):
    """Of four busy seconds, of which only the last brings samples."""
    windows = [window(n, n + 1, account(1, 1), owes_samples=True) for n in range(3)]
    windows.append(window(3, 4, account(1, 1), samples=tuple(late_samples), is_last=True))
    path = record(tmp_path / "late.jtrace", setup(sampling=SAMPLING), windows)
    with closing(Recording(str(path))) as recording:
        return Playback(recording, {}).report(*range_s)


@pytest.mark.parametrize(
    ("range_s", "seconds"),
    [((), "0123"), ((0, 2), "01"), ((1, 2.2), "1"), ((2,), "23")],
)
def test_a_part_has_the_samples_that_were_taken_in_it(tmp_path, range_s, seconds):
    late = (sample(f"f{n}")._replace(late_ns=(3 - n) * 10**9) for n in range(4))
    report = _part(tmp_path, late, *range_s)
    assert {f.name: f.self_cpu_s for f in report.functions} == {f"f{n}": 1 for n in seconds}


@pytest.mark.parametrize(
    ("range_s", "name"), [((), "f"), ((0, 2), "(not sampled)"), ((2,), "(not sampled)")]
)
def test_samples_without_a_time_are_only_in_the_whole(tmp_path, range_s, name):
    report = _part(tmp_path, [sample("f")._replace(late_ns=None)], *range_s)
    assert [function.name for function in report.functions] == [name]
    for words in ("times were not kept", "100% of the CPU time is in processes or phases"):
        assert any(words in note for note in report.notes) == bool(range_s)
