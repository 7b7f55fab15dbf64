"""Keep arrays that are slow to make in the user's cache folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.core.files import replacing
from nearveil.core.home import cache_folder, is_guarded

Arrays = Sequence[NDArray[Any]]


def cached_arrays(name: str, count: int, make: Callable[[], Arrays]) -> Arrays:
    """Return the `count` arrays that `make` returns, mapped from the cache if it has them all.

    `name` must change whenever the arrays would. A missing or read-only cache only costs time.
    A cache that strangers can write to is not used, since its arrays decide what is sensitive.
    """
    if (folder := cache_folder("judges")) is None:
        return make()
    with suppress(OSError):
        folder.mkdir(mode=0o755, parents=True, exist_ok=True)
    if not is_guarded(folder):
        return make()
    paths = [folder / f"{name}-{number}.npy" for number in range(count)]
    with suppress(OSError, ValueError, EOFError):
        return [np.asarray(np.lib.format.open_memmap(path, "r")) for path in paths]
    arrays = make()
    with suppress(OSError):
        for path, array in zip(paths, arrays, strict=True):
            with replacing(path) as file:
                np.save(file, array, allow_pickle=False)
    return arrays
