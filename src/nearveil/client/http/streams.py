"""Sends and receives bytes on a socket, with or without TLS."""

import os
import socket
import ssl
from contextlib import suppress

from nearveil.client.http.waits import IoSteps, Receive, Send, seconds_until

_RECORD_BYTES = 1 << 14


class Stream:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._process = connected, os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this process is a fork of the one that the connection belongs to."""
        return self._process != os.getpid()

    def send(self, data: bytes, deadline: float) -> IoSteps[None]:
        yield Send(self._socket, data, seconds_until(deadline))

    def receive(self, deadline: float) -> IoSteps[bytes]:
        return (yield Receive(self._socket, seconds_until(deadline)))

    def close(self) -> None:
        """Close the socket. Only the process that opened it also shuts the connection down."""
        if not self.inherited:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class TlsStream(Stream):
    """Adds TLS to any stream, even one that already has TLS to a proxy."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, name: str) -> None:
        super().__init__(inner._socket)
        self._inner, self._incoming, self._outgoing = inner, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name)

    def shake_hands(self, deadline: float) -> IoSteps[None]:
        """Do the TLS handshake. Its last message is held back, to go with the first request."""
        while True:
            with suppress(ssl.SSLWantReadError):
                return self._tls.do_handshake()
            yield from self._fill(deadline)

    def send(self, data: bytes, deadline: float) -> IoSteps[None]:
        unsent = memoryview(data)
        while unsent:
            unsent = unsent[self._tls.write(unsent) :]
        yield from self._inner.send(self._outgoing.read(), deadline)

    def receive(self, deadline: float) -> IoSteps[bytes]:
        records = []
        while True:
            try:
                while record := self._tls.read(_RECORD_BYTES):
                    records.append(record)
            except ssl.SSLWantReadError:
                if not records:
                    yield from self._fill(deadline)
                    continue
            except ssl.SSLEOFError:  # many servers close without notice; HTTP sees what is missing
                pass
            return b"".join(records)

    def _fill(self, deadline: float) -> IoSteps[None]:
        if self._outgoing.pending:
            yield from self._inner.send(self._outgoing.read(), deadline)
        if data := (yield from self._inner.receive(deadline)):
            self._incoming.write(data)
        else:
            self._incoming.write_eof()
