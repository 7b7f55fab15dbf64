"""Keep arrays that are slow to make in the user's cache folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.core.files import replacing
from nearveil.core.home import cache_folder

Arrays = Sequence[NDArray[Any]]


def cached_arrays(name: str, count: int, make: Callable[[], Arrays]) -> Arrays:
    """Return the `count` arrays that `make` returns, mapped from the cache if it has them all.

    `name` must change whenever the arrays would. A missing or read-only cache only costs time.
    """
    if (folder := cache_folder("judges")) is None:
        return make()
    paths = [folder / f"{name}-{number}.npy" for number in range(count)]
    with suppress(OSError, ValueError, EOFError):
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    arrays = make()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, arrays, strict=True):
            with replacing(path) as file:
                np.save(file, array)
    return arrays
