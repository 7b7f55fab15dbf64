"""Draw a hash family from a public seed, the same on every machine. Never use this for secrets."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearveil.core.checks import whole_number
from nearveil.core.rows import blocks

SeedLike: TypeAlias = "int | np.random.RandomState | None"


def random_stream(seed: SeedLike) -> "np.random.RandomState":
    """Return a `RandomState`. Unlike a `Generator`, it draws alike in every NumPy release."""
    if isinstance(seed, np.random.RandomState):
        return seed
    if seed is None:
        return np.random.RandomState()
    number = whole_number("random_state", seed, low=0)
    if number < 2**32:
        return np.random.RandomState(number)
    words = [number >> shift & 0xFFFF_FFFF for shift in range(0, number.bit_length(), 32)]
    return np.random.RandomState(np.array(words, np.uint32))


def random_vectors(
    draw: Callable[..., Any], count: int, features: int, dtype: DTypeLike = np.float64
) -> NDArray[Any]:
    """Draw vectors shaped (count, features), stored by feature as a sparse product reads them."""
    by_feature = np.empty((features, count), dtype)
    for block in blocks(features, count):
        by_feature[block] = draw(size=by_feature[block].shape)
    return by_feature.T
