"""Arrays inside a manifest: little-endian bytes, checked as they are read."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class Candidates(NamedTuple):
    """What a route found, shaped (vectors, candidates). An empty place has minus infinity."""

    slots: Integers
    similarities: NDArray[np.float64]


Scorer = Callable[[], Candidates]
"""Scores what a route has received. It is called once the route's last reply has come."""


def read_array(data: bytes, dtype: str, *shape: int) -> NDArray[Any]:
    """View bytes as an array of this shape, or raise ValueError."""
    if len(data) != math.prod(shape) * np.dtype(dtype).itemsize:
        raise ValueError(f"{len(data):,} bytes cannot be an array of shape {shape}")
    array = np.frombuffer(data, dtype).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError("a value is not finite")
    return array
