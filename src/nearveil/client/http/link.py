"""A client's HTTP connection to a peer that may be hostile. Every wait ends by one deadline.

The parser is h11, because `http.client` times each read alone, skips any number of interim replies
and trailers, and reads without bound after a chunk of negative length.
"""

import ssl
from contextlib import suppress
from dataclasses import dataclass

import h11

from nearveil.client.http.streams import Stream
from nearveil.client.http.waits import IoSteps

_HEADER_BYTES = 16 << 10
_REASON_BYTES = 200


class CutShort(ConnectionError):
    def __str__(self) -> str:
        return "the connection closed before the reply's end"


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[bytes, bytes]
    content: bytes
    """The body, cut one byte past the limit to show excess. An error's body is cut much shorter."""


class Link:
    """One HTTP/1.1 connection."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.reusable = stream, False
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_HEADER_BYTES)

    def call(
        self, request: h11.Request, body: bytes, limit: int, deadline: float
    ) -> IoSteps[Response]:
        """Send a request and return its response, or raise OSError or h11.RemoteProtocolError.

        The connection is then closed, unless `reusable` is true.
        """
        self.reusable = False
        try:
            head = yield from self._ask(request, body, deadline)
            limit = limit if head.status_code == 200 else _REASON_BYTES
            content = yield from self._content(limit, deadline)
            finished = self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
            if finished and self._http.trailing_data == (b"", False):
                self._http.start_next_cycle()
                self.reusable = True
            return Response(head.status_code, dict(head.headers), content)
        finally:
            if not self.reusable:
                self.stream.close()

    def tunnel(self, target: str, headers: dict[str, str], deadline: float) -> IoSteps[int]:
        """Ask a proxy to CONNECT to a host and port, and return the proxy's status."""
        fields = [("Host", target), *headers.items()]
        request = h11.Request(method="CONNECT", target=target, headers=fields)
        return (yield from self._ask(request, b"", deadline)).status_code

    def _ask(self, request: h11.Request, body: bytes, deadline: float) -> IoSteps[h11.Response]:
        # One write, so that the broker wakes once.
        events = request, h11.Data(body), h11.EndOfMessage()
        data = b"".join(self._http.send(event) or b"" for event in events)
        # A broker may refuse early and close. Its reply is still there to read.
        with suppress(ConnectionError, ssl.SSLError):
            yield from self.stream.send(data, deadline)
        while not isinstance(head := (yield from self._next_event(deadline)), h11.Response):
            if not isinstance(head, h11.InformationalResponse):
                raise h11.RemoteProtocolError("no reply")
        return head

    def _content(self, limit: int, deadline: float) -> IoSteps[bytes]:
        content = bytearray()
        while len(content) <= limit:
            if not isinstance(part := (yield from self._next_event(deadline)), h11.Data):
                break
            content += part.data[: limit + 1 - len(content)]
        return bytes(content)

    def _next_event(self, deadline: float) -> IoSteps[object]:
        data = None
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data = yield from self.stream.receive(deadline)
                self._http.receive_data(data)
        except ConnectionError:
            raise CutShort from None
        except h11.RemoteProtocolError:
            if data == b"":
                raise CutShort from None
            raise
        return event
