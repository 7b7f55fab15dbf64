"""Where the heavy steps of a job run, and how it reports their progress without printing."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

Progress = Callable[[str, int, int], None]
"""Called with the name of a step, the work done so far, and the step's total."""

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_THREADS = min(CORES, 4)  # a task may hold about 200 MB

Task = TypeVar("Task")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like `map`: results come in order. Its functions are top-level, so they can be sent elsewhere."""


def silent(step: str, done: int, total: int) -> None:
    """Ignore a report of progress. This is the default `Progress`."""


def drawn_ahead(started: Iterable[Task], count: int) -> Iterator[Task]:
    """Yield tasks in order, and keep `count` more of them started.

    Taking a task from the iterator starts it. So a caller that waits for each task in turn keeps
    its workers busy, and its memory bounded.
    """
    running: deque[Task] = deque()
    for task in started:
        running.append(task)
        if len(running) > count:
            yield running.popleft()
    while running:
        yield running.popleft()


def on_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], threads: int = _THREADS
) -> Iterator[Result]:
    """Map a function on this machine's threads, with only a few items in memory at a time."""
    with ThreadPoolExecutor(threads) as pool:
        started = (pool.submit(function, task) for task in tasks)
        yield from map(Future.result, drawn_ahead(started, threads))


@dataclass(frozen=True)
class Work:
    progress: Progress = silent
    mapper: Mapper = on_threads
    step: str = ""
    origin: bytes | None = field(default=None, repr=False)
    """A seed that makes `draw` repeatable. The bytes drawn are then only as secret as this seed."""

    def draw(self, purpose: str, size: int) -> bytes:
        """Return random bytes for a build's seeds and keys. Each use names its own purpose."""
        if self.origin is None:
            return os.urandom(size)
        return hashlib.shake_256(f"{purpose}\0".encode() + self.origin).digest(size)

    def called(self, step: str) -> Self:
        return replace(self, step=step)

    def map(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], count: int
    ) -> Iterator[Result]:
        """Run `count` tasks, reporting them as the progress of this step."""
        for done, result in enumerate(self.mapper(function, tasks), 1):
            self.progress(self.step, done, count)
            yield result
