"""What a suite makes of sampled stacks: their text, and an archive of the sampled files."""

import gzip
import os
import tarfile
from typing import BinaryIO

from jtrace.export import perf_script
from jtrace.export.stack_choice import choose_stacks
from jtrace.store.recording.reader import Recording
from jtrace.workflows.playback import Playback

# Debug files are large, and the default level is slow.
_COMPRESSION_LEVEL = 3


def script_of(recording: Recording) -> bytes:
    report = Playback(recording, {}).report()
    return perf_script.render(choose_stacks(report), recording.header.subject)


def write_archive(folder: str, file: BinaryIO) -> None:
    # tarfile would import gzip only now, as a user who may not be allowed to read it.
    with (
        gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file) as compressed,
        tarfile.open(fileobj=compressed, mode="w") as archive,
    ):
        for name in sorted(os.listdir(folder)):
            archive.add(os.path.join(folder, name), name)
