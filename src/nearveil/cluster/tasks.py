"""`map` on a cluster's processors, as Ray tasks. Building an index folds its blocks with it."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from nearveil.cluster.connection import RELEASE, check_release, connected, processors
from nearveil.core.work import Mapper

_IN_FLIGHT = 2  # for each processor: one that runs, and one whose data is on its way


@contextmanager
def mapping(address: str) -> Iterator[Mapper]:
    """Yield a `map` that keeps its order, and reads its items only a few ahead of its results."""
    with connected(address):
        yield _map


def _map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    shared, most = ray.put(function), _IN_FLIGHT * sum(processors().values())
    running: deque[Any] = deque()
    for item in items:
        running.append(_apply.remote(RELEASE, shared, item))
        if len(running) >= most:
            yield _own_copy(running.popleft())
    while running:
        yield _own_copy(running.popleft())


def _own_copy(result: Any) -> Any:
    """Ray's arrays lie in its store, which they would fill and which goes with the connection."""
    return copy.deepcopy(ray.get(result))


@ray.remote
def _apply(release: str, function: Callable[[Any], Any], item: Any) -> Any:
    check_release(release)
    return function(item)
