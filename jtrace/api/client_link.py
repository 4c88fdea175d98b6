"""The worker's end of the socket. Sending never blocks the tracing loop."""

import os
import queue
import select
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress

from jtrace.api.messages import framed, take_message

MAX_UNREAD_PHASES = 20_000
_CHUNK_BYTES = 65_536


class ClientGoneError(Exception):
    """It hung up before the job began."""


class ClientLink:
    def __init__(self, socket_fd: int, client_pidfd: int) -> None:
        for fd in (socket_fd, client_pidfd):
            os.set_inheritable(fd, False)
        self._socket = socket.socket(fileno=socket_fd)
        self._socket.setblocking(True)  # whatever default timeout the client made it under
        self._client_pidfd = client_pidfd
        self._unsent: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sender: threading.Thread | None = None
        self.dropped_phases = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> bytes:
        """Waits. Empty once the client has ended the job, or died."""
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        poller.register(self._client_pidfd, select.POLLIN)
        if self._client_pidfd in dict(poller.poll()):
            return b""
        try:
            return self._socket.recv(_CHUNK_BYTES)
        except ConnectionError:
            return b""

    def receive_job(self) -> object:
        received = bytearray()
        while (job := take_message(received)) is None:
            if not (data := self.receive()):
                raise ClientGoneError
            received += data
        return job

    def send(self, message: object) -> None:
        # Not before: a command is forked, and its signals blocked, while there is one thread.
        if self._sender is None:
            self._sender = threading.Thread(target=self._send_all, daemon=True)
            self._sender.start()
            threading.Thread(target=self._exit_with_client, daemon=True).start()
        self._unsent.put(framed(message))

    def send_phases(self, occurrences: Iterable[object]) -> None:
        for occurrence in occurrences:
            if self._unsent.qsize() < MAX_UNREAD_PHASES:
                self.send(occurrence)
            else:
                self.dropped_phases += 1

    def _send_all(self) -> None:
        with suppress(ConnectionError):
            while data := self._unsent.get():
                self._socket.sendall(data)

    def _exit_with_client(self) -> None:
        """The socket cannot tell: a child of the client's may hold it open."""
        poller = select.poll()
        poller.register(self._client_pidfd, select.POLLIN)
        poller.poll()
        os._exit(1)  # the kernel takes the probes off

    def close(self) -> None:
        """Waits until the client has all that was sent, or is gone."""
        if self._sender:
            self._unsent.put(None)
            self._sender.join()
