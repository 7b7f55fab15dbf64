"""The steps that a search asks for, and the loop that takes them by blocking.

A search does no I/O. It is a generator that yields each step and is sent the step's result, so the
blocking client, the browser and the asynchronous client all run one description of the protocol.
"""

import time
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar


@dataclass(frozen=True)
class GetManifest:
    """A step that results in the manifest, which may be a stored copy unless it must be fresh."""

    fresh: bool


@dataclass(frozen=True)
class Exchange:
    """A step that sends a request and results in its reply, read no further than the limit."""

    request: bytes = field(repr=False)
    reply_limit: int


@dataclass(frozen=True)
class HangUp:
    """The last reply has come, and what follows depends on what it holds."""


@dataclass(frozen=True)
class Wait:
    """Nothing may happen for this long, so that uneven work seems to take an even time."""

    seconds: float


Result = TypeVar("Result")
Step = GetManifest | Exchange | HangUp | Wait
Steps: TypeAlias = Generator[Step, bytes, Result]
"""A step with no result is sent empty bytes, and a step that fails has its error thrown in."""


class Transport(Protocol):
    """The way to a broker. One that keeps connections also has `hang_up` and `close`."""

    def manifest(self, fresh: bool) -> bytes:
        """Return the manifest, which may be a stored copy unless it must be fresh."""

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        """Send a request and return its reply, reading no more than the limit."""


def run(steps: Steps[Result], transport: Transport, *, stay_connected: bool = False) -> Result:
    """Take each step in turn, and return what the generator returns."""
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
