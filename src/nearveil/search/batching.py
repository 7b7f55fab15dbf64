"""Batches requests, so that those which wait at the same time share one pass over memory.

The request at the head of the queue is the *leader*: its thread runs the pass for the whole batch.
A lone request never waits.
Under load, a leader waits briefly for as many requests as the last pass saw, since a pass for
several costs little more than a pass for one.
"""

import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from nearveil.lattice.matrix import Keys, Multiply, Words

_ENOUGH_VECTORS = 8  # from here a pass is bound by arithmetic, so waiting gains nothing
_MOST_VECTORS = 32  # a larger pass is no cheaper for each, and keeps them all waiting
_PATIENCE = 4  # times the quickest pass
_LONGEST_WAIT = 0.05


@dataclass(eq=False)
class _Request:
    words: Words
    keys: Keys
    outcome: Words | BaseException | None = None
    called: threading.Event = field(default_factory=threading.Event)
    """Set when the request has its outcome, or becomes the leader."""


class Batcher:
    """A `Multiply` that threads can share. It calls `count` with each pass's number of vectors."""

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
            if request.outcome is None:
                self._lead(bits)
        except BaseException:  # an interrupt; those behind must not wait for this one
            self._leave([request])
            raise
        if isinstance(request.outcome, BaseException):
            raise request.outcome
        assert request.outcome is not None
        return request.outcome

    def _has_company(self) -> bool:
        vectors = sum(len(request.words) for request in self._queue)
        return len(self._queue) >= self._company or vectors >= _ENOUGH_VECTORS

    def _lead(self, bits: int) -> None:
        with self._arrival:
            if time.monotonic() - self._last_pass < self._patience:
                self._arrival.wait_for(self._has_company, self._patience)
            ends = [*accumulate(len(request.words) for request in self._queue)]
            batch = self._queue[: max(1, bisect_right(ends, _MOST_VECTORS))]
        start = time.monotonic()
        try:
            words, keys = batch[0].words, batch[0].keys
            if len(batch) > 1:
                words = np.concatenate([request.words for request in batch])
                keys = np.concatenate([request.keys for request in batch])
            sums = self._multiply(words, keys, bits)
            for request, end in zip(batch, ends, strict=False):
                request.outcome = sums[end - len(request.words) : end]
            self._last_pass = time.monotonic()
            self._patience = min(self._patience, _PATIENCE * (self._last_pass - start))
            self._count(len(sums))
        except BaseException as error:  # whatever it is, the others must not wait for ever
            for request in batch:
                if request.outcome is None:
                    request.outcome = error
        self._company = len(self._queue)
        self._leave(batch)

    def _leave(self, leaving: list[_Request]) -> None:
        with self._arrival:
            self._queue = [request for request in self._queue if request not in leaving]
            for request in *leaving, *self._queue[:1]:
                request.called.set()
