"""One client's connection, with the limits that uvicorn's own protocol lacks.

uvicorn has a timeout only between a reply and the next request, and any byte cancels it. It accepts
headers and trailers of any length, queues any number of pipelined requests, and waits for ever for
a client that does not read its reply.
"""

import math
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from time import monotonic
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from nearveil.web.gate import HttpAnswer, Refusal
from nearveil.web.policy import Policy

HEADER_BYTES = 16 << 10
SLOWEST_BYTES_PER_SECOND = 4 << 10
_BYTES_PER_HEADER = 32  # as in HTTP/2, so that many empty headers count too

_REFUSALS = {
    "malformed": (HTTPStatus.BAD_REQUEST, "the request is not valid HTTP"),
    "slow_sender": (HTTPStatus.REQUEST_TIMEOUT, "the request came too slowly"),
    "long_headers": (HTTPStatus(431), f"a request's headers have at most {HEADER_BYTES:,} bytes"),
    "crowded": (HTTPStatus.SERVICE_UNAVAILABLE, "the broker has too many connections"),
}


class _StopParsing(Exception):
    """Raised in one of the parser's callbacks, to stop the parser."""


class Connection(HttpToolsProtocol):
    def __init__(
        self,
        server: uvicorn.Server,
        policy: Policy,
        accepted: socket.socket,
        tls: ssl.SSLContext | None,
        closed: Callable[["Connection", str | None], None],
    ) -> None:
        """`closed` is called with the limit that ended the connection, if one did."""
        super().__init__(server.config, server.server_state, {})
        self._policy, self._socket, self._tls, self._closed = policy, accepted, tls, closed
        self._receiving = self._deaf = False
        self._header_bytes = self._unparsed_bytes = 0
        self._read_by = math.inf
        self._early_reply = getattr(server.config.app, "early_reply", None)
        self._refusal: HttpAnswer | None = None
        self._wait(policy.patience_seconds)

    async def open(self) -> None:
        try:
            await self.loop.connect_accepted_socket(lambda: self, self._socket, ssl=self._tls)
        except OSError:
            self._closed(self, None)

    @property
    def answering(self) -> bool:
        """Whether the client is waiting for the server, so that no timeout applies to it."""
        return self._send_by == self._read_by == math.inf

    @property
    def in_use(self) -> bool:
        """Whether a request is under way, or some of its reply is still to be sent."""
        if self.cycle is None:
            return False
        return not self.cycle.response_complete or self.transport.get_write_buffer_size() > 0

    def check(self, now: float) -> None:
        if now > self._read_by:
            self.drop("slow_reader")
        elif now > self._send_by:
            self.drop("slow_sender" if self._receiving or not self.cycle else None)

    def drop(self, reason: str | None) -> None:
        """Close the connection at once. If a request has no reply yet, send it the reason first."""
        self._deaf = True
        self._closed(self, reason)
        if self.transport is None:  # just accepted, or in the TLS handshake
            with suppress(OSError):
                if reason in _REFUSALS and not self._tls:
                    self._socket.send(_closing_reply(*_REFUSALS[reason]))
                self._socket.shutdown(socket.SHUT_RDWR)
            return
        if reason in _REFUSALS and self._owes_reply(reason) and not self.transport.is_closing():
            self.transport.write(_closing_reply(*_REFUSALS[reason]))
        if self.cycle:
            self.cycle.disconnected = True
        self.transport.abort()

    def _owes_reply(self, reason: str) -> bool:
        if self.cycle is None or self.cycle.scope is not self.scope:
            return True
        # A refusal on an idle connection would be read as the reply to its next request.
        between_requests = self.cycle.response_complete and not self._receiving
        return reason == "malformed" if between_requests else not self.cycle.response_started

    def _wait(self, seconds: float) -> None:
        self.active_at = monotonic()
        self._send_by = self.active_at + seconds

    def _count_header(self, size: int) -> None:
        self._header_bytes += size
        if self._header_bytes > HEADER_BYTES:
            self.drop("long_headers")
            raise _StopParsing

    def _refuse(self, reply: HttpAnswer) -> None:
        """Send a whole reply in one write, and leave the request as uvicorn's `send` would."""
        cycle, self._refusal = self.cycle, None
        if self.transport.is_closing():
            return
        cycle.response_started = cycle.response_complete = True
        reply.headers.extend(self.server_state.default_headers)
        self.transport.write(_on_the_wire(reply, cycle.keep_alive))
        if not cycle.keep_alive:
            self.transport.close()
        self.on_response_complete()

    # What follows is called by asyncio, by the parser and by uvicorn.

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return
        self._unparsed_bytes += len(data)
        super().data_received(data)
        # The parser keeps an unfinished header to itself.
        if self._unparsed_bytes > HEADER_BYTES and not self._deaf:
            self.drop("long_headers")
        # Only now, so that a request pipelined behind the refused one is seen for what it is.
        if self._refusal:
            self._refuse(self._refusal)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        # For a client that reads nothing, the ordinary way waits and buffers no more.
        if self._early_reply and not self.flow.write_paused:
            self._refusal = self._early_reply(cycle.scope)
        if not self._refusal:
            super()._start_asgi_task(cycle, app)

    def send_400_response(self, msg: str) -> None:
        if not self._deaf:
            self.drop("malformed")

    def on_message_begin(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            # Pipelining: answer the request in hand and close, which tells the client to resend.
            self._deaf, self.cycle.keep_alive = True, False
            raise _StopParsing
        super().on_message_begin()
        self._receiving, self._header_bytes = True, 0
        self._wait(self._policy.patience_seconds)

    def on_url(self, url: bytes) -> None:
        self._count_header(len(url))
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._count_header(len(name) + len(value) + _BYTES_PER_HEADER)
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._unparsed_bytes = 0
        self._wait(self._policy.patience_seconds)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        # The body of a refused request is read and dropped, since closing on it could lose the
        # refusal. But it earns no time.
        if not self._refusal and not self.cycle.response_complete:
            left = self._send_by - monotonic() + len(body) / SLOWEST_BYTES_PER_SECOND
            self._wait(min(left, self._policy.patience_seconds))
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving = False
        self._wait(self._policy.idle_seconds if self.cycle.response_complete else math.inf)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self._receiving:
            self._wait(self._policy.idle_seconds)
        # uvicorn's own method would also set a timer, which `check` makes needless.
        if not self.transport.is_closing():
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        self._read_by = monotonic() + 3 * self._policy.patience_seconds
        super().pause_writing()

    def resume_writing(self) -> None:
        self.active_at, self._read_by = monotonic(), math.inf
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed(self, None)
        super().connection_lost(exc)


def _closing_reply(status: HTTPStatus, reason: str) -> bytes:
    refusal = Refusal(status, reason, retry_after=status == HTTPStatus.SERVICE_UNAVAILABLE)
    reply = refusal.reply()
    # The request's origin may not have arrived yet, and this reply is the same for everyone.
    reply.headers.append((b"access-control-allow-origin", b"*"))
    reply.headers.append((b"access-control-expose-headers", b"Retry-After"))
    return _on_the_wire(reply, keep_alive=False)


def _on_the_wire(reply: HttpAnswer, keep_alive: bool) -> bytes:
    headers = b"".join([b"%s: %s\r\n" % header for header in reply.headers])
    closing = b"" if keep_alive else b"connection: close\r\n"
    return b"%s%s%s\r\n%s" % (STATUS_LINE[reply.status], headers, closing, reply.body)
