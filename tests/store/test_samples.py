import pytest

from jtrace.store.recording import samples as packing
from jtrace.store.recording.blocks import BlockReader, BlockWriter, decompress

from support.stacks import sample
from support.windows import window

WINDOWS = [
    window(n, n + 1, samples=(sample("main loop"), sample(f"main f{n % 7} leaf", n + 1, pid=n % 3)))
    for n in range(30)
]


@pytest.mark.parametrize("remembered", [5, packing.REMEMBERED])
@pytest.mark.parametrize("first", [0, 11])
def test_samples_come_back_wherever_a_recording_starts(monkeypatch, first, remembered):
    monkeypatch.setattr(packing, "REMEMBERED", remembered)
    writer, reader = BlockWriter(()), BlockReader(())
    for each in WINDOWS[first:]:
        assert reader.window(writer.block(each, ends_interval=False))[0].samples == each.samples


def test_a_name_is_written_once():
    writer = BlockWriter(())
    blocks = [decompress(writer.block(each, ends_interval=False)) for each in WINDOWS]
    assert b"".join(blocks).count(b'"leaf"') == 1


@pytest.mark.parametrize(
    "damage",
    [
        {"stack_steps": (99, 0)},
        {"stack_steps": (0, 0)},
        {"sources": (-1, 0)},
        {"new_callers": (0, 1, 2, 1)},
        {"new_leaves": (0, 1, 2, 9)},
        {"samples": (1,)},
        {"events": (1, -1)},
        {"new_callers": (1,) * 300, "new_leaves": (0,) * 300},
    ],
)
def test_damage_is_refused(damage):
    packed = packing.SampleWriter().pack(WINDOWS[0].samples)._replace(**damage)
    with pytest.raises(ValueError, match=r"stack|sample|shorter"):
        packing.unpack_samples(packed, packing.SampleBook())
