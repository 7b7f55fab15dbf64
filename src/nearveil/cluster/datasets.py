"""A `map` for enrolling, which runs on batches of a log and bounds the bytes in flight.

A batch waits in this machine's object store until its task ends, and a full store spills to disk.
Two batches of histories for each processor of a large cluster would be gigabytes.
"""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nearveil.cluster.connection import connected
from nearveil.cluster.tasks import Tasks
from nearveil.core.work import Mapper

_WINDOW_BYTES = 256 << 20


@contextmanager
def mapping(address: str) -> Iterator[Mapper]:
    """Yield a `map` that keeps its order, and holds only about 256 MB of its items at a time."""
    with connected(address):
        yield _map


def _map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    tasks = Tasks(function)
    running: deque[Any] = deque()
    sizes: deque[int] = deque()
    for item in items:
        running.append(tasks.start(item))
        sizes.append(len(pickle.dumps(item)))
        while sum(sizes) >= _WINDOW_BYTES or len(running) >= tasks.enough:
            sizes.popleft()
            yield tasks.result(running.popleft())
    yield from map(tasks.result, running)
