"""Signatures of sets that agree as often as the sets overlap (Broder, 1997).

Each hash orders the columns by scramble(column + 1) times an odd multiplier, modulo 2^32. That is
a permutation which needs no table, and a set's hash names its first member in that order.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.core.checks import whole_number
from nearveil.core.rows import InputRows, blocks
from nearveil.hashing.seeds import SeedLike, random_stream
from nearveil.hashing.transformer import Transformer

_CACHED_VALUES = 1 << 16


@dataclass(eq=False)
class MinHash(Transformer):
    """Maps each row's set of nonzero columns to a signature, as uint32 shaped (rows, n_hashes).

    The chance that two signatures agree at a position is the sets' Jaccard index. Values are
    scrambled, so any few of their bits make a shorter hash, and their order means nothing. The
    empty set gives zeros, and no other set has a zero anywhere.

    `fit` reads only the number of features, and sets `multipliers_`.
    """

    n_hashes: int = 128
    _: KW_ONLY
    random_state: SeedLike = None

    def _fit(self, rows: InputRows) -> None:
        count = whole_number("n_hashes", self.n_hashes)
        drawn = random_stream(self.random_state).randint(0, 2**32, count, dtype=np.uint32)
        self.multipliers_ = drawn | np.uint32(1)

    def _transform(self, rows: InputRows) -> NDArray[np.uint32]:
        signatures = np.zeros((rows.shape[0], len(self.multipliers_)), np.uint32)
        columns, starts = _members(rows)
        for batch, members in _batches(columns, starts, len(self.multipliers_)):
            signatures[batch] = _signatures(members, self.multipliers_)
        return signatures


def _members(rows: InputRows) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return all rows' nonzero columns in one array, and the offset at which each row starts."""
    if isinstance(rows, np.ndarray):
        places = np.flatnonzero(rows != 0).astype(np.int64, copy=False)
        row_starts = np.arange(len(rows) + 1, dtype=np.int64) * rows.shape[1]
        return places % rows.shape[1], np.searchsorted(places, row_starts)
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows.indices, rows.indptr


def _batches(
    columns: NDArray[Any], starts: NDArray[Any], hashes: int
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield nonempty rows of similar size, with their columns shaped (members, rows)."""
    sizes = np.diff(starts)
    order = np.argsort(sizes)
    ascending = sizes[order].astype(np.int64)
    first = int(np.searchsorted(ascending, 1))
    while first < len(order):
        stop = int(np.searchsorted(ascending, ascending[first] * 5 // 4, side="right"))
        alike, largest = order[first:stop], int(ascending[stop - 1])
        steps = np.arange(largest, dtype=np.int64)[:, None]
        for block in blocks(len(alike), max(largest, hashes // 4), _CACHED_VALUES):
            batch = alike[block]
            # Smaller sets repeat their last member, which changes no minimum.
            yield batch, columns[starts[batch] + np.minimum(steps, sizes[batch] - 1)]
        first = stop


def _signatures(members: NDArray[Any], multipliers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Hash a batch of sets. The longer of rows and hashes goes last, where NumPy is fastest."""
    scrambled = _scramble(members.astype(np.uint32) + np.uint32(1))
    size, count = members.shape
    is_huge_set = size * len(multipliers) > 4 * _CACHED_VALUES
    if count > len(multipliers) or is_huge_set:
        least = np.empty((len(multipliers), count), np.uint32)
        for block in blocks(len(multipliers), members.size, _CACHED_VALUES):
            (scrambled * multipliers[block, None, None]).min(axis=1, out=least[block])
        return _scramble(least).T
    least = np.empty((count, len(multipliers)), np.uint32)
    for block in blocks(count, size * len(multipliers), _CACHED_VALUES):
        (scrambled[:, block, None] * multipliers).min(axis=0, out=least[block])
    return _scramble(least)


def _scramble(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Apply MurmurHash3's finaliser in place. It is one to one, and only 0 maps to 0."""
    for shift, factor in ((16, 0x85EB_CA6B), (13, 0xC2B2_AE35)):
        words ^= words >> np.uint32(shift)
        words *= np.uint32(factor)
    words ^= words >> np.uint32(16)
    return words
