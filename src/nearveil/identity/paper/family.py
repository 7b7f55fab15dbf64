"""The hash functions of a matcher: L rounds of k p-stable hashes.

Users and probes are hashed with the same vectors, as the paper's text says. Its pseudocode draws
new vectors for each probe, which would make the hashes incomparable.
"""

import math
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.errors import InputError
from nearveil.hashing import PStableHash
from nearveil.hashing.seeds import SeedLike, random_stream
from nearveil.identity.paper import kernels
from nearveil.identity.paper.distances import squared_lengths
from nearveil.identity.paper.kernels import LANES, UNIT
from nearveil.identity.paper.parameters import Parameters

Selection: TypeAlias = slice | NDArray[np.int64]
ALL = slice(None)

# The chance that a projection lies this many standard deviations from zero is 1e-32.
_DEVIATIONS = 12
_EXACT_IN_FLOAT32 = 1 << 24


class HashedRows(Protocol):
    """Rows whose hashes are computed on request, so that a matcher pays only for those it reads."""

    def hashes(self, number: int, rows: Selection = ALL, span: slice = ALL) -> NDArray[Any]:
        """Return the hashes of round `number`, shaped (rows, hashes).

        `span` picks some of the round's k hashes, and starts at a multiple of 64.
        """


class RandomFamily:
    """Gaussian vectors that are computed from one key for each round whenever they are needed."""

    def __init__(self, parameters: Parameters, features: int, seed: SeedLike) -> None:
        self.parameters, self._features = parameters, features
        stream = random_stream(seed)
        self.keys = stream.randint(0, 2**64, parameters.rounds, np.uint64)
        shape = (parameters.rounds, parameters.n_hashes)
        self.offsets = stream.uniform(size=shape).astype(np.float32)

    def of(self, rows: sparse.csr_array) -> HashedRows:
        return _RandomlyHashed(self, rows)

    def hasher(self, number: int) -> PStableHash:
        """Return one round with its vectors written out.

        A few of its hashes may differ by 1 from a matcher's, which computes in float32.
        """
        n_hashes, width, _ = self.parameters
        features, quantiles = np.arange(self._features), kernels.gaussian_quantiles()
        tiles = {first: kernels.empty_tile(len(features)) for first in range(0, n_hashes, LANES)}
        for first, tile in tiles.items():
            kernels.fill_tile(tile, self.keys[number], features, first, quantiles)
        vectors = np.hstack(list(tiles.values()))[:, :n_hashes].T / UNIT
        hasher = PStableHash(width=width, vectors=vectors, offset=self.offsets[number] * width)
        return hasher.fit(vectors[:1])


class GivenFamily:
    """A single round that uses the caller's own hasher."""

    def __init__(self, hasher: PStableHash, rows: sparse.csr_array) -> None:
        if not isinstance(hasher, PStableHash):
            raise InputError(f"hasher is a {type(hasher).__name__}; give a PStableHash or None")
        self._hasher = PStableHash(**hasher.get_params()).fit(rows)
        self.parameters = Parameters(len(self._hasher.vectors_), self._hasher.width_, 1)

    def of(self, rows: sparse.csr_array) -> HashedRows:
        return _AlreadyHashed(self._hasher.transform(rows))

    def hasher(self, number: int) -> PStableHash:
        return self._hasher


class _AlreadyHashed:
    def __init__(self, hashes: NDArray[Any]) -> None:
        self._hashes = hashes

    def hashes(self, number: int, rows: Selection = ALL, span: slice = ALL) -> NDArray[Any]:
        return self._hashes[rows, span]


class _RandomlyHashed:
    """Rows in the form that the kernels read, with only the features that some row uses."""

    def __init__(self, family: RandomFamily, rows: sparse.csr_array) -> None:
        self._family, width = family, family.parameters.width
        reach = _DEVIATIONS * np.sqrt(squared_lengths(rows).max(initial=0))
        self._dtype = _hash_type(reach, width)
        is_used = np.zeros(rows.shape[1], np.bool_)
        is_used[rows.indices] = True
        self._features = np.flatnonzero(is_used)
        self._starts = rows.indptr.astype(np.int64)
        places = (np.cumsum(is_used, dtype=np.int32) - 1)[rows.indices]
        weights = (rows.data / (width * UNIT)).astype(np.float32)
        self._entries, self._common = (places, weights), (places[:0], weights[:0])
        # A row that is mostly ones is quicker to sum as a row of ones less its zeros. That gives
        # the very same hashes if float32 rounds nothing, as with a width that is a power of two.
        shape = rows.shape[0], len(self._features)
        is_exact = math.frexp(width)[0] == 0.5 and 2 * reach * UNIT < _EXACT_IN_FLOAT32
        if is_exact and 2 * rows.nnz > shape[0] * shape[1] and (rows.data == 1).all():
            everywhere = np.arange(shape[1], dtype=np.int32)
            ones = sparse.csr_array((np.ones(rows.nnz, np.bool_), places, rows.indptr), shape)
            zeros = np.broadcast_to(everywhere, shape)[~ones.toarray()]
            self._starts = shape[1] * np.arange(shape[0] + 1) - self._starts
            self._entries = zeros, np.full(len(zeros), -weights[0])
            self._common = everywhere, np.full(shape[1], weights[0])

    def hashes(self, number: int, rows: Selection = ALL, span: slice = ALL) -> NDArray[Any]:
        key, offsets = self._family.keys[number], self._family.offsets[number, span]
        starts, stops = self._starts[:-1][rows], self._starts[1:][rows]
        hashes = np.empty((len(starts), len(offsets)), self._dtype)
        columns = range(0, len(offsets), LANES)
        listed, first = (starts, stops, *self._entries), span.start or 0

        def hash_tiles(share: slice) -> None:
            tile, quantiles = kernels.empty_tile(len(self._features)), kernels.gaussian_quantiles()
            for column in columns[share]:
                kernels.fill_tile(tile, key, self._features, first + column, quantiles)
                own = offsets[column : column + LANES]
                kernels.hash_tile(tile, listed, self._common, own, hashes, column)

        kernels.in_threads(hash_tiles, len(columns), int((stops - starts).sum()) * len(offsets))
        return hashes


def _hash_type(reach: float, width: float) -> type[np.signedinteger[Any]]:
    """Return the smallest type that holds the hashes of projections up to `reach` in size."""
    for dtype in (np.int16, np.int32):
        if reach / width + 1 < np.iinfo(dtype).max:
            return dtype
    raise InputError(
        f"a row of X has length {reach / _DEVIATIONS:.3g}, so its hashes overflow at a width of "
        f"{width:g}; scale X down or raise the width"
    )
