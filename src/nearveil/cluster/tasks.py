"""A `map` for building an index, which runs as Ray tasks on a cluster's processors."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from nearveil.cluster.connection import RELEASE, check_release, connected, processors
from nearveil.core.work import Mapper, drawn_ahead

_IN_FLIGHT = 2  # for each processor: one that runs, and one whose data is on its way


@contextmanager
def mapping(address: str) -> Iterator[Mapper]:
    """Yield a `map` that keeps its order, and reads its items only a few ahead of its results."""
    with connected(address):
        yield _map


class Tasks:
    """Runs one function on many items in the cluster. The function is sent only once."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._shared = ray.put(function)
        self.enough = int(_IN_FLIGHT * sum(processors().values()))
        """The number of started tasks that keeps every processor busy."""

    def start(self, item: Any) -> Any:
        return _apply.remote(RELEASE, self._shared, item)

    def result(self, task: Any) -> Any:
        """Return a copy of a task's result, since Ray frees its own arrays when we disconnect."""
        return copy.deepcopy(ray.get(task))


def _map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    tasks = Tasks(function)
    yield from map(tasks.result, drawn_ahead(map(tasks.start, items), tasks.enough - 1))


@ray.remote
def _apply(release: str, function: Callable[[Any], Any], item: Any) -> Any:
    check_release(release)
    return function(item)
