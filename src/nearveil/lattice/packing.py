"""Packs the top bits of unsigned words for the wire, and unpacks them.

The bits travel in *planes*: the lowest bits of every word, then the next, up to the top byte. Bits
that do not fill a byte come first, as a plane of two bits and a plane of four. Such a plane is cut
into equal runs that share the same bytes, with the first run in the lowest bits.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice.ring import MODULUS_BITS, Reals, centred

Word = TypeVar("Word", np.uint32, np.uint64)


def to_words(turns: Reals) -> NDArray[np.uint32]:
    """Reduce turns to integers modulo 2^32. Whatever is not finite becomes zero."""
    finite = np.where(np.isfinite(turns), turns, 0.0)
    return np.rint(centred(finite) * 2.0**32).astype(np.int64).astype(np.uint32)


def round_top(words: NDArray[Word], bits: int) -> NDArray[Word]:
    """Round each word to its top `bits`. The bits below those are left with arbitrary values.

    Ties go to even, because even half a unit of bias would add up over a long row of equal entries.
    """
    dropped = 8 * words.itemsize - bits
    if not dropped:
        return words
    rounded: NDArray[Word] = words + ((1 << dropped - 1) - 1) + (words >> dropped & 1)
    return rounded


def pack(words: NDArray[Word], bits: int) -> bytes:
    """Round each word to its top `bits`, an even number. Every plane must fill whole bytes."""
    rounded, planes = round_top(words, bits).ravel(), []
    for lowest, width in _planes(bits, words.itemsize):
        plane = (rounded >> lowest).astype(np.uint8)
        if width < 8:
            runs = (plane & (1 << width) - 1).reshape(8 // width, -1)
            plane = np.bitwise_or.reduce(runs * (1 << _run_shifts(width)))
        planes.append(plane.data)
    return b"".join(planes)


def unpack(data: bytes | memoryview, bits: int, word: type[Word]) -> NDArray[Word]:
    """Invert `pack`, into a flat array with zeros below the bits that were sent."""
    unread, count = np.frombuffer(data, np.uint8), len(data) * 8 // bits
    size, octets = np.dtype(word).itemsize, dict[int, NDArray[np.uint8]]()
    for lowest, width in _planes(bits, size):
        plane, unread = unread[: count * width // 8], unread[count * width // 8 :]
        octet, shift = divmod(lowest, 8)
        if width < 8:
            plane = (plane >> _run_shifts(width) & (1 << width) - 1).ravel() * (1 << shift)
        octets[octet] = octets[octet] | plane if octet in octets else plane
    top, *lower = reversed(octets.values())
    words = top.astype(word)
    for plane in lower:
        words <<= 8
        words |= plane
    words <<= 8 * (size - len(octets))
    return words


def pack_residues(residues: NDArray[np.int64], bits: int) -> bytes:
    """Round values modulo q to their top `bits`."""
    return pack((residues << 64 - MODULUS_BITS).view(np.uint64), bits)


def unpack_residues(data: bytes | memoryview, bits: int) -> NDArray[np.int64]:
    """Invert `pack_residues`."""
    return unpack(data, bits, np.uint64).view(np.int64) >> 64 - MODULUS_BITS


def _planes(bits: int, word_bytes: int) -> Iterator[tuple[int, int]]:
    """Return each plane's lowest bit within the word, and its width."""
    lowest = 8 * word_bytes - bits
    for width in (*(width for width in (2, 4) if bits & width), *[8] * (bits // 8)):
        yield lowest, width
        lowest += width


def _run_shifts(width: int) -> NDArray[np.uint8]:
    return np.arange(0, 8, width, dtype=np.uint8)[:, None]
