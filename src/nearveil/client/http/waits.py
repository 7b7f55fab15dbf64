"""The I/O steps that the client's HTTP code yields.

That code is made of generators that never wait themselves. They yield one of these steps, and a
transport carries it out, by blocking or on an event loop. The transport sends the result into the
generator, or throws in the OSError. To cancel, it closes the generator, which closes its socket.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from socket import socket
from time import monotonic
from typing import Any, TypeVar


@dataclass(slots=True)
class Connect:
    socket: socket
    address: Any
    seconds: float


@dataclass(slots=True)
class Send:
    """Sends all of the data."""

    socket: socket
    data: bytes
    seconds: float


@dataclass(slots=True)
class Receive:
    """Receives some bytes. The result is empty once the peer has closed the connection."""

    socket: socket
    seconds: float


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class Blocking:
    """Calls a function that may block on the disk or on DNS. The result is its return value."""

    function: Callable[[], Any]
    seconds: float | None = None


IoStep = Connect | Send | Receive | Pause | Blocking
_Result = TypeVar("_Result")
IoSteps = Generator[IoStep, Any, _Result]


def seconds_until(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError
    return seconds
