"""`/metrics` and `/healthz`, from one thread that the tracing loop never waits for.

It is not `http.server`, which gives each client a thread, megabytes of headers and no deadline.
"""

import asyncio
import errno
import gzip
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from jtrace.errors import JtraceError
from jtrace.export.prometheus_text import OpenMetricsText, PrometheusText
from jtrace.model.totals.metrics import Snapshot

MAX_CLIENTS = 64
MAX_REQUEST_BYTES = 16_384
CLIENT_DEADLINE_S = 30.0
_CHUNK_BYTES = 65_536


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes
    headers: str = "Content-Type: text/plain; charset=utf-8\r\n"

    @property
    def head(self) -> bytes:
        return (
            f"HTTP/1.1 {self.status.value} {self.status.phrase}\r\n{self.headers}"
            f"Content-Length: {len(self.body)}\r\nConnection: close\r\n\r\n"
        ).encode()


def listen_on(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None)
        why = str(getattr(error, "strerror", error)).partition(" (while")[0]
        remedy = (
            "stop what has that port, or choose another with --listen"
            if number == errno.EADDRINUSE
            else "give --listen an address of this machine, and a port that you may use"
        )
        raise JtraceError(f"cannot listen on {host} port {port}: {why}", remedy) from error


def _accepts(header_lines: list[bytes], header: bytes, wanted: bytes) -> bool:
    for line in header_lines:
        name, _, value = line.lower().replace(b" ", b"").partition(b":")
        for choice in value.split(b",") if name == header else ():
            kind, has_weight, weight = choice.partition(b";q=")
            if kind.partition(b";")[0] == wanted and (not has_weight or weight.strip(b"0.")):
                return True
    return False


class Endpoint:
    """Clients wait in the socket's backlog until the first snapshot."""

    def __init__(self, listener: socket.socket, stale_after_s: float) -> None:
        self._listener = listener
        self._stale_after_s = stale_after_s
        self._latest: tuple[Snapshot, float, dict[tuple[str, bool], bytes]] | None = None
        self._plain_text, self._open_metrics = PrometheusText(), OpenMetricsText()
        self._clients: dict[asyncio.StreamWriter, None] = {}
        self._loop = asyncio.new_event_loop()
        self._is_closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="jtrace-http", daemon=True)

    @property
    def url(self) -> str:
        host, port, *_ = self._listener.getsockname()
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    @property
    def was_scraped(self) -> bool:
        """Whether a client has fetched the latest snapshot."""
        if self._latest is None:
            return False
        _, _, bodies = self._latest
        return bool(bodies)

    def publish(self, snapshot: Snapshot) -> None:
        is_first, self._latest = self._latest is None, (snapshot, time.monotonic(), {})
        if is_first:
            self._thread.start()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await asyncio.start_server(
            self._attend, sock=self._listener, limit=MAX_REQUEST_BYTES, backlog=MAX_CLIENTS
        )
        await self._is_closing.wait()
        server.close()

    async def _attend(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The oldest makes way, so that clients that hang cannot keep a scraper out.
        if len(self._clients) >= MAX_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            oldest.transport.abort()
        self._clients[writer] = None
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                async with asyncio.timeout(CLIENT_DEADLINE_S):
                    await self._converse(reader, writer)
        finally:
            self._clients.pop(writer, None)
            writer.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = await reader.readuntil(b"\r\n\r\n")
        except asyncio.LimitOverrunError:
            request, answer = b"", _Answer(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, b"")
        else:
            answer = self._answer(request)
        writer.transport.set_write_buffer_limits(0)  # so that `drain` leaves nothing unsent
        writer.write(answer.head)
        body = memoryview(b"" if request.startswith(b"HEAD ") else answer.body)
        for offset in range(0, len(body), _CHUNK_BYTES):
            await writer.drain()
            writer.write(body[offset : offset + _CHUNK_BYTES])
        await writer.drain()

    def _answer(self, request: bytes) -> _Answer:
        first_line, *header_lines = request.split(b"\r\n")
        if len(words := first_line.split()) != 3 or not words[2].startswith(b"HTTP/1."):
            return _Answer(HTTPStatus.BAD_REQUEST, b"This is an HTTP/1 server.\n")
        if words[0] not in (b"GET", b"HEAD"):
            return _Answer(HTTPStatus.METHOD_NOT_ALLOWED, b"", "Allow: GET, HEAD\r\n")
        if (path := words[1].partition(b"?")[0]) not in (b"/metrics", b"/healthz"):
            return _Answer(HTTPStatus.NOT_FOUND, b"jtrace serves /metrics and /healthz.\n")
        assert self._latest
        snapshot, published_at, bodies = self._latest
        # Old counters would read as a machine that draws nothing.
        if (age_s := time.monotonic() - published_at) > self._stale_after_s:
            text = f"The last window closed {age_s:.0f} s ago.\n"
            return _Answer(HTTPStatus.SERVICE_UNAVAILABLE, text.encode())
        if path == b"/healthz":
            return _Answer(HTTPStatus.OK, b"ok\n")
        is_open = _accepts(header_lines, b"accept", b"application/openmetrics-text")
        writer = self._open_metrics if is_open else self._plain_text
        plain, zipped = (writer.content_type, False), (writer.content_type, True)
        headers = f"Content-Type: {writer.content_type}\r\n"
        if plain not in bodies:
            bodies[plain] = b""  # it counts as scraped from now on
            bodies[plain] = writer.render(snapshot)
        if not _accepts(header_lines, b"accept-encoding", b"gzip"):
            return _Answer(HTTPStatus.OK, bodies[plain], headers)
        if zipped not in bodies:
            bodies[zipped] = gzip.compress(bodies[plain], compresslevel=1, mtime=0)
        return _Answer(HTTPStatus.OK, bodies[zipped], headers + "Content-Encoding: gzip\r\n")

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._is_closing.set)
            self._thread.join()
        self._loop.close()
