"""Every way in which a client's HTTP code can wait.

That code is made of generators that never wait themselves. They yield one of these steps, and a
transport takes it, by blocking or on an event loop. The transport sends back the step's result, or
throws in its OSError. To give up, it closes the generator, which then closes its socket.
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
    """Results in some bytes, or in none once the peer has closed."""

    socket: socket
    seconds: float


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class Blocking:
    """Results in what a function returns that may block, on the disk or the resolver."""

    function: Callable[[], Any]
    seconds: float | None = None


IoStep = Connect | Send | Receive | Pause | Blocking
_Result = TypeVar("_Result")
IoSteps = Generator[IoStep, Any, _Result]


def seconds_until(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError
    return seconds
