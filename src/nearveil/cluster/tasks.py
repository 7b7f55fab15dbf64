"""`map` on a cluster's processors, as Ray tasks, for building an index and for enrolling."""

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


def _map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    shared, most = ray.put(function), int(_IN_FLIGHT * sum(processors().values()))
    started = (_apply.remote(RELEASE, shared, item) for item in items)
    yield from map(_own_copy, drawn_ahead(started, most - 1))


def _own_copy(result: Any) -> Any:
    """Ray's arrays lie in its store, which they would fill and which goes with the connection."""
    return copy.deepcopy(ray.get(result))


@ray.remote
def _apply(release: str, function: Callable[[Any], Any], item: Any) -> Any:
    check_release(release)
    return function(item)
