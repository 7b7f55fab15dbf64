"""A client's connection to a broker that may be hostile. Every wait ends by one deadline.

The parser is h11, because `http.client`, and so urllib3, times each read alone, skips any number of
interim replies and trailers, and reads without bound after a chunk of negative length.
"""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import h11

_HEADER_BYTES = 16 << 10
_READ_BYTES = 1 << 16
_REASON_BYTES = 200


class CutShort(ConnectionError):
    def __str__(self) -> str:
        return "the connection closed before the reply's end"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[bytes, bytes]
    content: bytes
    """One byte past the limit shows that there was more. Of a refusal, only the start is kept."""


class Link:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, deadline: float) -> None:
        self._socket = _connect(host, port, deadline)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket.settimeout(_left(deadline))
            self._socket = tls.wrap_socket(self._socket, server_hostname=host)
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_HEADER_BYTES)
        self.reusable = False

    def call(self, request: h11.Request, body: bytes, limit: int, deadline: float) -> Reply:
        """Raises OSError or h11.RemoteProtocolError. Closes, unless the link is `reusable`."""
        self.reusable = False
        try:
            # A broker may refuse early and close. Its reply is still there to read.
            with suppress(ConnectionError, ssl.SSLError):
                self._send(request, body, deadline)
            reply = self._receive(limit, deadline)
            finished = self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
            if finished and self._http.trailing_data == (b"", False):
                self._http.start_next_cycle()
                self.reusable = True
            return reply
        finally:
            if not self.reusable:
                self.close()

    def close(self) -> None:
        self._socket.close()

    def _send(self, request: h11.Request, body: bytes, deadline: float) -> None:
        # One write, so that the broker wakes once.
        events = request, h11.Data(body), h11.EndOfMessage()
        unsent = memoryview(b"".join(self._http.send(event) or b"" for event in events))
        while unsent:
            self._socket.settimeout(_left(deadline))
            unsent = unsent[self._socket.send(unsent) :]

    def _receive(self, limit: int, deadline: float) -> Reply:
        while not isinstance(head := self._next_event(deadline), h11.Response):
            if not isinstance(head, h11.InformationalResponse):
                raise h11.RemoteProtocolError("no reply")
        limit = limit if head.status_code == 200 else _REASON_BYTES
        content = bytearray()
        while len(content) <= limit and isinstance(part := self._next_event(deadline), h11.Data):
            content += part.data[: limit + 1 - len(content)]
        return Reply(head.status_code, dict(head.headers), bytes(content))

    def _next_event(self, deadline: float) -> object:
        data = None
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._socket.settimeout(_left(deadline))
                self._http.receive_data(data := self._socket.recv(_READ_BYTES))
        except (ConnectionError, ssl.SSLEOFError):
            raise CutShort from None
        except h11.RemoteProtocolError:
            if data == b"":
                raise CutShort from None
            raise
        return event


def _connect(host: str, port: int, deadline: float) -> socket.socket:
    """The host's addresses share the time that is left."""
    *others, last = [entry[4][0] for entry in socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)]
    for address in others:
        with suppress(OSError):
            return socket.create_connection((str(address), port), _left(deadline) / 3)
    return socket.create_connection((str(last), port), _left(deadline))


def _left(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds
