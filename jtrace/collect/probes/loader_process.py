"""Having a probe loaded by another process, which hands back its hooks and ends.

BCC takes 120 MB, changes the working folder, prints, and aborts on some programs.
"""

import json
import os
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from jtrace.collect import apart
from jtrace.collect.probes.sources import Source
from jtrace.errors import JtraceError
from jtrace.kernel.libbpf import DEBUG_VARIABLE
from jtrace.kernel.syscalls import memfd_create

_TIME_LIMIT_S = 60
_MAX_REPLY_BYTES = 1 << 17
_MAX_FDS = 253


class LoaderProcess:
    """Works from the moment that it is made."""

    def __init__(
        self, source: Source, bcc_folder: str, map_fds: Mapping[str, int], cleanup: ExitStack
    ) -> None:
        self._label = source.label
        self._socket, their_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        cleanup.enter_context(self._socket)
        self._output = memfd_create("jtrace-probe-output")
        cleanup.callback(os.close, self._output)
        with their_end, open(memfd_create("jtrace-probe"), "w+") as request:
            json.dump({"source": source, "bcc": bcc_folder, "maps": map_fds}, request)
            request.seek(0)
            self._process = subprocess.Popen(
                apart.command("jtrace.collect.probes.loader", [their_end.fileno()]),
                stdin=request,
                stdout=self._output,
                stderr=self._output,
                pass_fds=(their_end.fileno(), *map_fds.values()),
                start_new_session=True,
            )
        cleanup.callback(self._process.wait)
        cleanup.callback(self._process.kill)

    def result(self) -> tuple[list[str], list[int]]:
        """The names of the probe's counters, and the descriptors that keep it attached."""
        self._socket.settimeout(_TIME_LIMIT_S)
        try:
            message, fds, _, _ = socket.recv_fds(self._socket, _MAX_REPLY_BYTES, _MAX_FDS)
        except TimeoutError as error:
            raise JtraceError(
                f"the probe {self._label} did not load in {_TIME_LIMIT_S} s", "make it simpler"
            ) from error
        for fd in fds:
            os.set_inheritable(fd, False)
        output = os.pread(self._output, os.fstat(self._output).st_size, 0)
        if os.environ.get(DEBUG_VARIABLE):
            with suppress(OSError):
                os.write(2, output)
        if not message:
            last_line = output.decode(errors="backslashreplace").strip().rpartition("\n")[2]
            raise JtraceError(
                f"BCC gave up on the probe {self._label}: {last_line[:500] or 'it was killed'}",
                f"{DEBUG_VARIABLE}=1 shows the whole message",
            )
        reply = json.loads(message)
        if "failure" in reply:
            raise JtraceError(*reply["failure"])
        return reply["names"], fds
