"""Shares a pass over memory among threads, and measures how many threads are worth using.

Cores often share a path to memory, or are two hyperthreads of one core. Once that path is full,
another thread only makes every thread wait longer, and a core that waits for memory still uses CPU
time. The best number depends on the machine and on what else runs there, so a crew finds it by
timing its own passes.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nearveil.core.work import CORES

Part = TypeVar("Part")

_TOLERANCE = 1.1  # times the CPU of half as many threads, which a pass may take
_SAMPLES = 4  # of each size; the least decides, since a disturbance only ever adds
_PASSES_A_TRIAL = 128  # so that trials of other sizes stay out of the 99th percentile


class Crew:
    """Runs similar passes on as many threads as it can, up to `most`, without wasting CPU time."""

    def __init__(self, most: int) -> None:
        self._sizes = [most >> halvings for halvings in range(most.bit_length())]
        self._costs = [deque[float](maxlen=_SAMPLES) for _ in self._sizes]
        self._usual = 0  # a place in the sizes
        self._passes = 0

    def run(self, work: Callable[[], Part]) -> list[Part]:
        """Call `work` on each thread. `work` must keep taking tasks until none is left."""
        place = self._next_place()
        helping = [_helpers.submit(_timed, work) for _ in range(self._sizes[place] - 1)]
        done = [_timed(work)]
        done += [helper.result() for helper in helping if not helper.cancel()]
        self._costs[place].append(sum(seconds for _, seconds in done))
        return [part for part, _ in done]

    def _next_place(self) -> int:
        """Choose the next pass's number of threads: the usual one, or rarely half or double."""
        usual = self._usual
        if self._wastes(usual):
            usual += 1
        elif usual and not self._wastes(usual - 1):
            usual -= 1
        self._usual, self._passes = usual, self._passes + 1
        near = range(max(usual - 1, 0), min(usual + 2, len(self._sizes)))
        others = [place for place in near if place != usual]
        trials, since = divmod(self._passes, _PASSES_A_TRIAL)
        if others and not since:
            return others[trials % len(others)]
        least_tried = min(near, key=lambda place: len(self._costs[place]))
        return least_tried if len(self._costs[least_tried]) < _SAMPLES else usual

    def _wastes(self, place: int) -> bool:
        costs = [min(own) for own in self._costs[place : place + 2] if len(own) == _SAMPLES]
        return len(costs) == 2 and costs[0] > _TOLERANCE * costs[1]


def _timed(work: Callable[[], Part]) -> tuple[Part, float]:
    start = time.thread_time()
    return work(), time.thread_time() - start


def _start_helpers() -> None:
    global _helpers
    _helpers = ThreadPoolExecutor(CORES, "nearveil-kernel")


_helpers: ThreadPoolExecutor
_start_helpers()
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_start_helpers)
