"""Hyperplane LSH: the client hashes by itself, and privately reads one bucket of each table.

Buckets are uneven and columns must be equal. So a small bucket is padded with the items beside it,
and a large one is split by further hyperplanes. Both follow from sorting a table by a longer hash.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from nearveil.hashing import HyperplaneHash
from nearveil.lattice.product import Product
from nearveil.search.routes.hilbert.curves import KEY_BITS, HashSeed
from nearveil.search.routes.windows.find import WINDOWS, Windows
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.route import Asking, Route, Scorer
from nearveil.search.wire.space import Floats, Space
from nearveil.search.wire.steps import Steps


class Tables:
    """Hashes points. A key is its table's number, then 32 bits that start with the bucket."""

    def __init__(self, mean: NDArray[np.float32], seed: int, count: int) -> None:
        self._mean, self._numbers = mean, np.arange(count, dtype=np.int64) << KEY_BITS
        self._planes = HyperplaneHash(KEY_BITS, n_tables=count, random_state=seed).fit(mean[None])

    def keys(self, points: NDArray[np.floating]) -> Integers:
        return self._numbers + self._planes.transform(points - self._mean).astype(np.int64)


def columns_of(keys: Integers, first_keys: Integers) -> Integers:
    return np.maximum(np.searchsorted(first_keys, keys, side="right") - 1, 0).astype(np.int64)


class Lsh(Route, frozen=True, tag="lsh"):
    mean: bytes
    """Float32: the point through which the hyperplanes pass."""
    seed: HashSeed
    first_keys: bytes
    """Int64: the lowest key that leads to each window."""
    windows: Windows

    def open(self, space: Space, items: int) -> "LshFinder":
        return LshFinder(self, space, items)

    def products(self) -> dict[str, tuple[Product, int]]:
        return {WINDOWS: (self.windows.product, self.windows.lists)}

    def round_trips(self, k: int, queries: int) -> list[tuple[int, int]]:
        return [self.windows.round_trip()] * queries


class LshFinder:
    def __init__(self, route: Lsh, space: Space, items: int) -> None:
        self._windows, self._space = route.windows, space
        self._first_keys = read_array(route.first_keys, "<i8", len(route.first_keys) // 8)
        route.windows.check(space, len(self._first_keys))
        self.hardest = partial(route.windows.hardest, space, items)
        self._tables = Tables(
            read_array(route.mean, "<f4", space.width), route.seed, route.windows.lists
        )

    def find(self, channel: Channel, asking: Asking) -> Steps[Scorer]:
        queries = asking.queries
        contents = []
        for columns in [*map(self._columns, queries)]:
            contents.append((yield from self._windows.read(channel, columns)))
        return self._windows.scorer(self._space, queries, contents)

    def _columns(self, query: Floats) -> Integers:
        return columns_of(self._tables.keys(self._space.point(query)[None])[0], self._first_keys)
