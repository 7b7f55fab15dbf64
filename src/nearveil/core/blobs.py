"""A blob is a run of bytes with a checksum, which may lie in memory or in a file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

Bytes = NDArray[np.int8]

_LINE_BYTES = 64


@dataclass(frozen=True)
class Blob:
    size: int
    digest: bytes
    read: Callable[[], Bytes]
    """Returns bytes that match the digest, or raises. Do not write to them."""

    @classmethod
    def of(cls, buffer: Any) -> Self:
        """Make a blob of a contiguous buffer, which must not change afterwards."""
        data = np.frombuffer(buffer, np.int8)
        return cls(len(data), xxh3_128_digest(data.data), lambda: data)


def aligned(size: int) -> Bytes:
    """Allocate memory that starts on a cache line, so that no vector load straddles two lines."""
    memory = np.empty(size + _LINE_BYTES, np.int8)
    return memory[-memory.ctypes.data % _LINE_BYTES :][:size]
