"""One time limit for a whole exchange with a server.

A socket's own timeout starts again with every byte, so a server that drips its headers or its body
could hold a build for ever. Here a timer shuts the socket instead.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from threading import Timer

from urllib3 import HTTPResponse
from urllib3.connection import HTTPConnection, HTTPSConnection

_current: ContextVar[tuple[float, ExitStack]] = ContextVar("deadline")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError if the block outlasts the limit, in place of any error that it caused."""
    with ExitStack() as timers:
        _current.set((time.monotonic() + seconds, timers))
        try:
            yield
        finally:
            seconds_left()


def seconds_left() -> float:
    if (left := _current.get()[0] - time.monotonic()) <= 0:
        raise TimeoutError
    return left


class _Plain(HTTPConnection):
    def getresponse(self) -> HTTPResponse:  # type: ignore[override]
        timer = Timer(seconds_left(), _shut, [self.sock])
        _current.get()[1].callback(timer.cancel)
        timer.start()
        return super().getresponse()


class _Secure(_Plain, HTTPSConnection):
    """An HTTPS connection. Python's own timeout already covers the whole of its handshake."""


CONNECTIONS = {"http": _Plain, "https": _Secure}
"""The connections that obey `time_limit`, by their scheme."""


def _shut(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # beneath any TLS
