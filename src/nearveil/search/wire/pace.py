"""Pads work to a fixed time, so that its real duration reveals nothing to the broker.

The time of some work depends on what was decrypted, and a cheating broker can make it differ from
record to record. The manifest bounds such work. So the client first *rehearses*: it times the
slowest case within those bounds. After the real work, it waits until twice that time has passed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

from nearveil.search.wire.steps import Steps, Wait

_MARGIN = 2
_COLD_START_SECONDS = 3e-4  # a rehearsal finds its code in the cache, and real work does not
_COARSEST_TICK_SECONDS = 1e-3  # of a browser's clock
_REHEARSALS = 2


def rehearsed(work: Callable[[], object]) -> float:
    """Return the seconds that some work takes when nothing interrupts it."""
    return min(_seconds(work) for _ in range(_REHEARSALS))


def _seconds(work: Callable[[], object]) -> float:
    start, runs = perf_counter(), 0
    while True:
        work()
        runs += 1
        if (elapsed := perf_counter() - start) >= _COARSEST_TICK_SECONDS:
            return elapsed / runs


class Pace:
    """A time budget. `spending` charges work to it, and `wait_out` sleeps for what is left."""

    def __init__(self, hardest_seconds: float) -> None:
        self._left = _MARGIN * hardest_seconds + _COLD_START_SECONDS

    @contextmanager
    def spending(self) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self._left -= perf_counter() - start

    def wait_out(self) -> Steps[None]:
        yield Wait(max(self._left, 0.0))
