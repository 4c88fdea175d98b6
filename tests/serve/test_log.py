import fcntl
import os
import time
from contextlib import closing

from jtrace.workflows.serve.log import MAX_BURST, Log


def test_a_flood_of_notes_neither_blocks_on_a_full_pipe_nor_silences_later_ones(monkeypatch):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with open(reader, "rb", buffering=0) as pipe, open(writer, "wb"), closing(Log(writer)) as log:
        log.note(f"{number:0300}" for number in range(MAX_BURST + 7))
        said = b""
        while said.count(b"\n") < MAX_BURST:
            said += pipe.read(4096)
            log.note([f"{0:0300}"])
        later_s = time.monotonic() + 61
        monkeypatch.setattr(time, "monotonic", lambda: later_s)
        log.note(["news"])
        assert pipe.read(4096) == b"jtrace: lines left out here: 7\njtrace: news\n"
