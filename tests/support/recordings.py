"""Recordings of made-up windows."""

from jtrace.store.recording.layout import Ending, Header
from jtrace.store.recording.writer import Recorder


def record(path, trace_setup, windows, *, interval_s=1.0, ending=Ending(0), **header):  # noqa: B008
    recorder = Recorder(str(path))
    recorder.begin(Header(trace_setup, "made up", interval_s, "0", **header))
    for each in windows:
        # All at once, they would look like a backlog.
        recorder._waiting.append((each, not each.warm_up))
    recorder.close(ending)
    assert recorder.failure is None
    return path
