"""Computes a vector's key in each list of the `hilbert` route.

The client and the build share it.
"""

from typing import Annotated, Any

import msgspec
import numpy as np

from nearveil import limits
from nearveil.hashing import MinHash, hilbert_keys
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.space import Floats, Space

KEY_BITS = 32
QUANTILES = np.linspace(0, 1, 33)

Dimensions = Annotated[int, msgspec.Meta(ge=1, le=limits.CURVE_DIMENSIONS)]
HashSeed = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]


def keys_in_cube(places: Floats) -> Integers:
    """Return the top 32 bits of the Hilbert keys of points in the unit cube."""
    dimensions = places.shape[-1]
    bits = -(-KEY_BITS // dimensions)
    cells = np.clip(np.nan_to_num(places) * 2.0**bits, 0, 2.0**bits - 1).astype(np.uint32)
    keys = hilbert_keys(cells.reshape(-1, dimensions), bits)[:, 0]
    return (
        (keys >> np.uint64(bits * dimensions - KEY_BITS)).astype(np.int64).reshape(cells.shape[:-1])
    )


class Projected(msgspec.Struct, frozen=True, tag="projected", tag_field="name"):
    """Curves that project a vector, rotate it for each list, and spread each axis evenly."""

    dimensions: Dimensions
    basis: bytes
    """Float32, (width, dimensions)."""
    rotations: bytes
    """Float32, (lists, dimensions, dimensions)."""
    quantiles: bytes
    """Float32, (lists, dimensions, 33)."""
    shifted: bool
    """If this is true, list j is moved by j / lists along the cube's diagonal."""

    def keys(self, space: Space, lists: int, vectors: Any, points: Floats) -> Integers:
        """Return the keys of normalised vectors, shaped (vectors, lists)."""
        size = self.dimensions
        projected = points @ read_array(self.basis, "<f4", space.width, size)
        places = projected @ read_array(self.rotations, "<f4", lists, size, size)
        quantiles = read_array(self.quantiles, "<f4", lists, size, len(QUANTILES))
        for number, axis in np.ndindex(lists, size):
            along = places[number, :, axis]
            along[:] = np.interp(along, quantiles[number, axis], QUANTILES)
        if self.shifted:
            places = (places + np.arange(lists)[:, None, None] / lists) / 2
        return keys_in_cube(places).T


class MinHashed(msgspec.Struct, frozen=True, tag="minhash", tag_field="name"):
    """Curves whose axes are min-hashes, so that similar sets often have the same key in a list."""

    dimensions: Dimensions
    seed: HashSeed

    def keys(self, space: Space, lists: int, vectors: Any, points: Floats) -> Integers:
        """Return the keys of normalised vectors, shaped (vectors, lists)."""
        if space.sketch:  # a dimension that no item uses could only lead away from them
            vectors = vectors * (space.columns != 0)
        hashes = MinHash(lists * self.dimensions, random_state=self.seed).fit_transform(vectors)
        return keys_in_cube(hashes.reshape(-1, lists, self.dimensions) * 2.0**-32)
