"""A wall meter that answers HTTP with JSON, as smart plugs do."""

import base64
import http.client
import socket
import threading
import time
from contextlib import closing, suppress
from urllib.parse import quote, unquote_to_bytes, urlsplit

from jtrace.model.meters import WallMeter
from jtrace.sensors.meter_text import NoWattsError, power_uw
from jtrace.sensors.sampling import Source, Track

TIMEOUT_S = 5.0
MAX_BODY_BYTES = 262_144


def _cut_off(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class HttpMeter(Source):
    """http.client knows no proxies and follows no redirects, so only the named host is asked."""

    is_cheap = False

    def __init__(self, wanted: WallMeter, track: Track) -> None:
        self.tracks = [track]
        self.interval_s = wanted.interval_s
        self._wanted = wanted
        self._url = url = urlsplit(wanted.address)
        self._path = quote((url.path or "/") + f"?{url.query}" * bool(url.query), safe="%/?&=:+,;@")
        self._headers = {"Accept": "application/json", "Connection": "close"}
        if url.username is not None:
            secret = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(secret).decode()}"

    def _body_of(self, response: http.client.HTTPResponse) -> bytes:
        if response.status != http.client.OK:
            advice = "; redirects are not followed" if response.status // 100 == 3 else ""
            raise NoWattsError(f"answered with HTTP status {response.status}{advice}")
        body = response.read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            raise NoWattsError(f"answered with over {MAX_BODY_BYTES // 1024} KiB")
        if response.length:
            raise NoWattsError("broke off its answer")
        return body

    def _fetch(self) -> bytes:
        is_secure = self._url.scheme == "https"
        kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
        port = self._url.port or kind.default_port
        with closing(kind(self._url.hostname or "", port, timeout=TIMEOUT_S)) as connection:
            connection.connect()
            # The socket's own timeout would let an answer trickle in for ever.
            deadline = time.monotonic() + TIMEOUT_S
            timer = threading.Timer(TIMEOUT_S, _cut_off, [connection.sock])
            timer.start()
            try:
                connection.request("GET", self._path, headers=self._headers)
                with connection.getresponse() as response:
                    return self._body_of(response)
            finally:
                timer.cancel()
                if time.monotonic() >= deadline:
                    raise TimeoutError

    def read(self) -> None:
        (track,) = self.tracks
        try:
            body = self._fetch()
            track.add_power(
                time.monotonic_ns(), power_uw(body.decode(errors="replace"), self._wanted)
            )
        except NoWattsError as error:
            track.fail(str(error))
        except TimeoutError:
            track.fail(f"did not answer within {TIMEOUT_S:g} s")
        except OSError as error:
            track.fail(f"could not be reached ({error.strerror or type(error).__name__})")
        except http.client.HTTPException:
            track.fail("gave an answer that is not valid HTTP")
