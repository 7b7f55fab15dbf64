"""Reads a manifest's little-endian arrays, and has helpers that compute without branching."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class Candidates(NamedTuple):
    """The items that a route found, shaped (vectors, candidates). Padding scores minus infinity."""

    slots: Integers
    similarities: NDArray[np.float64]
    unscored: int = 0
    """How many of the last candidates were not scored, and have the least possible similarity."""


def ordered(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    """Return integers that sort like these floats. Multiplying them by a mask needs no branch."""
    bits = values.view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-1 << 63))).view(np.uint64)


def barring(allowed: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return 0 where allowed and minus infinity elsewhere. `np.where` would branch."""
    return (~allowed * np.float64(-np.inf).view(np.uint64)).view(np.float64)


def read_array(data: bytes, dtype: str, *shape: int) -> NDArray[Any]:
    """View bytes as an array of this shape, or raise ValueError."""
    if len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise ValueError(f"{len(data):,} bytes cannot be an array of shape {shape}")
    array = np.frombuffer(data, dtype).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a value is not finite")
    return array
