"""Turns on the wire: the top bytes of unsigned words, one plane per byte, lowest plane first."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice.ring import MODULUS_BITS, Reals, centred

Word = TypeVar("Word", np.uint32, np.uint64)


def to_words(turns: Reals) -> NDArray[np.uint32]:
    """Reduce turns to integers modulo 2^32. Whatever is not finite becomes zero."""
    finite = np.where(np.isfinite(turns), turns, 0.0)
    return np.rint(centred(finite) * 2.0**32).astype(np.int64).astype(np.uint32)


def round_top(words: NDArray[Word], size: int) -> NDArray[Word]:
    """Round so that the top `size` bytes are the nearest. The bytes below are left as junk.

    Ties go to even: a long row of equal entries would add up even half a unit of bias.
    """
    dropped = 8 * (words.itemsize - size)
    if not dropped:
        return words
    rounded: NDArray[Word] = words + ((1 << dropped - 1) - 1) + (words >> dropped & 1)
    return rounded


def pack(words: NDArray[Word], size: int) -> bytes:
    """Round each word to its top `size` bytes."""
    octets = round_top(words, size).reshape(-1, 1).view(np.uint8)
    return octets.T[words.itemsize - size :].tobytes()


def unpack(data: bytes | memoryview, size: int, word: type[Word]) -> NDArray[Word]:
    """Invert `pack`, into a flat array with zeros below the bytes that were sent."""
    planes = np.frombuffer(data, np.uint8).reshape(size, -1)
    words = np.zeros(planes.shape[1], word)
    octets = words.reshape(-1, 1).view(np.uint8)
    for place, plane in enumerate(planes, words.itemsize - size):
        octets[:, place] = plane
    return words


def pack_residues(residues: NDArray[np.int64], size: int) -> bytes:
    """Round values modulo q to their top `size` bytes."""
    return pack((residues << 64 - MODULUS_BITS).view(np.uint64), size)


def unpack_residues(data: bytes | memoryview, size: int) -> NDArray[np.int64]:
    """Invert `pack_residues`."""
    return unpack(data, size, np.uint64).view(np.int64) >> 64 - MODULUS_BITS
