"""The I/O steps that a search yields, and the blocking loop that carries them out.

A search does no I/O. It is a generator that yields each step and is sent the step's result, so the
blocking client, the browser and the asynchronous client all run one description of the protocol.
"""

import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar


@dataclass(frozen=True)
class GetManifest:
    """Asks for the manifest. Unless `fresh` is true, a cached copy will do."""

    fresh: bool


@dataclass(frozen=True)
class Exchange:
    """Sends a request. The result is its reply, of which no more than the limit is read."""

    request: bytes = field(repr=False)
    reply_limit: int


@dataclass(frozen=True)
class HangUp:
    """Closes the connection after the last reply, so that the broker cannot time its reading."""


@dataclass(frozen=True)
class Wait:
    """Sleeps, in order to pad some work to a fixed time."""

    seconds: float


Result = TypeVar("Result")
Step = GetManifest | Exchange | HangUp | Wait
Steps: TypeAlias = Generator[Step, bytes, Result]
"""A step with no result is sent empty bytes, and a step that fails has its error thrown in."""


class Transport(Protocol):
    """Carries bytes to a broker. One that keeps connections also has `hang_up` and `close`."""

    def manifest(self, fresh: bool) -> bytes:
        """Return the manifest. Unless `fresh` is true, it may be a cached copy."""

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        """Send a request and return its reply, reading no more than the limit."""


def run(steps: Steps[Result], transport: Transport, *, stay_connected: bool = False) -> Result:
    """Carry out each step in turn, and return what the generator returns."""
    try:
        step = next(steps)
        while True:
            try:
                result = _take(step, transport, stay_connected)
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value


def _take(step: Step, transport: Transport, stay_connected: bool) -> bytes:
    match step:
        case GetManifest(fresh):
            return transport.manifest(fresh)
        case Exchange(request, reply_limit):
            return transport.exchange(request, reply_limit)
        case HangUp() if not stay_connected and hasattr(transport, "hang_up"):
            transport.hang_up()
        case Wait(seconds):
            time.sleep(seconds)
    return b""
