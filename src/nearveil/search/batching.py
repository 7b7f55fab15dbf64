"""Requests that wait at the same time share one pass over memory.

The first to find no pass running leads the next, on its own thread. A lone request never waits.
Under load, a leader waits briefly for as many requests as the last pass saw, since a pass for
several costs little more than a pass for one.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from nearveil.lattice.matrix import Keys, Multiply, Words

_ENOUGH_VECTORS = 6  # from here a pass is bound by arithmetic, so waiting gains nothing
_MOST_VECTORS = 32  # past this their sums leave the first cache
_PATIENCE = 4  # times the quickest pass
_LONGEST_WAIT = 0.05


@dataclass(eq=False)
class _Request:
    words: Words
    keys: Keys
    sums: Future[Words] = field(default_factory=Future)
    called: threading.Event = field(default_factory=threading.Event)
    """Set once its sums are ready, or when it is to lead."""


class Batcher:
    """A `Multiply` for many threads. `count` is told the number of vectors in each pass."""

    def __init__(self, multiply: Multiply, count: Callable[[int], None]) -> None:
        self._multiply, self._count = multiply, count
        self._arrival = threading.Condition()
        self._queue: list[_Request] = []
        self._company, self._last_pass, self._patience = 1, 0.0, _LONGEST_WAIT

    def __call__(self, words: Words, keys: Keys, bits: int) -> Words:
        request = _Request(words, keys)
        with self._arrival:
            self._queue.append(request)
            if len(self._queue) == 1:
                request.called.set()
            elif self._has_company():
                self._arrival.notify()
        try:
            request.called.wait()
            if not request.sums.done():
                self._lead(bits)
        except BaseException:  # an interrupt; those behind must not wait for this one
            self._leave([request])
            raise
        return request.sums.result()

    def _has_company(self) -> bool:
        vectors = sum(len(request.words) for request in self._queue)
        return len(self._queue) >= self._company or vectors >= _ENOUGH_VECTORS

    def _lead(self, bits: int) -> None:
        with self._arrival:
            if time.monotonic() - self._last_pass < self._patience:
                self._arrival.wait_for(self._has_company, self._patience)
            ends = np.cumsum([len(request.words) for request in self._queue])
            batch = self._queue[: max(1, int(ends.searchsorted(_MOST_VECTORS, "right")))]
        start = time.monotonic()
        try:
            words = np.concatenate([request.words for request in batch])
            keys = np.concatenate([request.keys for request in batch])
            sums = self._multiply(words, keys, bits)
            for request, own in zip(batch, np.split(sums, ends[: len(batch) - 1]), strict=True):
                request.sums.set_result(own)
            self._last_pass = time.monotonic()
            self._patience = min(self._patience, _PATIENCE * (self._last_pass - start))
            self._count(len(sums))
        except BaseException as error:  # whatever it is, the others must not wait for ever
            for request in batch:
                if not request.sums.done():
                    request.sums.set_exception(error)
        self._company = len(self._queue)
        self._leave(batch)

    def _leave(self, leaving: list[_Request]) -> None:
        with self._arrival:
            self._queue = [request for request in self._queue if request not in leaving]
            for request in *leaving, *self._queue[:1]:
                request.called.set()
