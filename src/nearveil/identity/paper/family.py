"""The L rounds of k p-stable hashes. Users and probes meet the same vectors.

The paper's pseudocode draws new vectors for a probe, which would make the hashes incomparable.
Its text reuses them, and so do we.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.errors import InputError
from nearveil.hashing import PStableHash
from nearveil.hashing.seeds import SeedLike, random_stream
from nearveil.identity.paper import kernels
from nearveil.identity.paper.distances import squared_lengths
from nearveil.identity.paper.parameters import Parameters

# A projection is this many deviations from zero with a chance of 1e-32.
_DEVIATIONS = 12


class RandomFamily:
    """Gaussian vectors, remade from a key for each round as they are needed."""

    def __init__(self, parameters: Parameters, features: int, seed: SeedLike) -> None:
        self.parameters, self._features = parameters, features
        stream = random_stream(seed)
        self._keys = stream.randint(0, 2**64, parameters.rounds, np.uint64)
        shape = (parameters.rounds, parameters.n_hashes)
        self._offsets = stream.uniform(size=shape).astype(np.float32)

    def hashes(self, rows: sparse.csr_array) -> Iterator[NDArray[Any]]:
        """Each round's hashes, as integers shaped (rows, n_hashes)."""
        n_hashes, width, _ = self.parameters
        dtype = _hash_type(np.sqrt(squared_lengths(rows).max(initial=0)), width)
        is_used = np.zeros(self._features, np.bool_)
        is_used[rows.indices] = True
        features, places = np.flatnonzero(is_used), np.cumsum(is_used, dtype=np.int32) - 1
        weights = (rows.data / (width * kernels.UNIT)).astype(np.float32)
        compact = rows.indptr.astype(np.int64), places[rows.indices], weights
        firsts = range(0, n_hashes, kernels.LANES)

        def hash_tiles(number: int, hashes: NDArray[Any], share: slice) -> None:
            tile, quantiles = kernels.empty_tile(len(features)), kernels.gaussian_quantiles()
            for first in firsts[share]:
                kernels.fill_tile(tile, self._keys[number], features, first, quantiles)
                kernels.hash_tile(tile, *compact, self._offsets[number], first, hashes)

        for number in range(len(self._keys)):
            hashes = np.empty((rows.shape[0], n_hashes), dtype)
            kernels.in_threads(
                partial(hash_tiles, number, hashes), len(firsts), rows.nnz * n_hashes
            )
            yield hashes

    def hasher(self, number: int) -> PStableHash:
        """One round with its vectors written out. It rounds in float64, and we in float32."""
        n_hashes, width, _ = self.parameters
        features, quantiles = np.arange(self._features), kernels.gaussian_quantiles()
        firsts = range(0, n_hashes, kernels.LANES)
        tiles = {first: kernels.empty_tile(len(features)) for first in firsts}
        for first, tile in tiles.items():
            kernels.fill_tile(tile, self._keys[number], features, first, quantiles)
        vectors = np.hstack(list(tiles.values()))[:, :n_hashes].T / kernels.UNIT
        hasher = PStableHash(width=width, vectors=vectors, offset=self._offsets[number] * width)
        return hasher.fit(vectors[:1])


class GivenFamily:
    """One round, with the caller's own hasher."""

    def __init__(self, hasher: PStableHash, rows: sparse.csr_array) -> None:
        if not isinstance(hasher, PStableHash):
            raise InputError(f"hasher is a {type(hasher).__name__}; give a PStableHash or None")
        self._hasher = PStableHash(**hasher.get_params()).fit(rows)
        self.parameters = Parameters(len(self._hasher.vectors_), self._hasher.width_, 1)

    def hashes(self, rows: sparse.csr_array) -> Iterator[NDArray[Any]]:
        yield self._hasher.transform(rows)

    def hasher(self, number: int) -> PStableHash:
        return self._hasher


def _hash_type(length: float, width: float) -> type[np.signedinteger[Any]]:
    for dtype in (np.int16, np.int32):
        if _DEVIATIONS * length / width + 1 < np.iinfo(dtype).max:
            return dtype
    raise InputError(
        f"a row of length {length:.3g} spans too many windows of width {width:g}; "
        "scale X down or raise the width"
    )
