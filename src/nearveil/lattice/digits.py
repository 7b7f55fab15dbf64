"""Splits 32-bit words and keys into the 8-bit or 16-bit digits that the kernel multiplies.

The fold needs only the fractional part of F times the key. So a limb of F with the weight 2^s is
multiplied by a *window* of the key: the top bits of the fractional part of 2^s times the key. A
window is an ordinary 32-bit word, so the fold uses the same loop as the scan.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearveil.core.blobs import aligned
from nearveil.core.jit import kernel
from nearveil.lattice.loop import LINE_BYTES, PAIR_EXCESS
from nearveil.lattice.product import KEY_BITS, TILE_COLUMNS
from nearveil.lattice.ring import N
from nearveil.lattice.targets import Method

_KEY_MASK = np.uint64(2**64 - 2 ** (64 - KEY_BITS))


def split(words: NDArray[np.uint32], bits: int, method: Method) -> NDArray[Any]:
    """Return the digits of the top `bits` of (count, columns) words, padded with zeros."""
    count, columns = words.shape
    width = method.digit_bits
    planes = staggered(count * method.digits, columns + TILE_COLUMNS, f"u{width // 8}")
    signs = sum(1 << 31 - place * width for place in range(method.digits)) * method.signed
    _split(np.ascontiguousarray(words), np.uint32(_top(bits)), np.uint32(signs), planes)
    return planes


def windows(
    keys: NDArray[np.uint64], method: Method
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return the windows of each key, and the excess to subtract from that key's sums."""
    pairs = method.limbs == "byte pairs"
    words = np.empty((len(keys), N * (2 if pairs else 4)), np.uint32)
    _windows(np.ascontiguousarray(keys), method.digits * method.digit_bits, words)
    return words, words.sum(axis=1, dtype=np.uint32) * np.uint32(PAIR_EXCESS * pairs)


def staggered(rows: int, columns: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate rows of at least this length, an odd number of cache lines apart.

    Rows that were a power of two apart would compete for the same few sets of the cache.
    """
    stride = (-(-columns * np.dtype(dtype).itemsize // LINE_BYTES) | 1) * LINE_BYTES
    return aligned(rows * stride).reshape(rows, stride).view(dtype)


def _top(bits: int) -> int:
    return (1 << bits) - 1 << 32 - bits


@kernel()
def _windows(keys: Any, bits: Any, words: Any) -> None:
    limbs, dropped = words.shape[1] // N, np.uint64(64 - bits)
    half = np.uint64(1) << dropped - np.uint64(1)
    for vector in range(len(keys)):
        for limb in range(limbs):
            shift = np.uint64(32 * limb // limbs)
            for column in range(N):
                rounded = ((keys[vector, column] & _KEY_MASK) << shift) + half >> dropped
                words[vector, column * limbs + limb] = rounded << np.uint64(32 - bits)


@kernel()
def _split(words: Any, kept: Any, signs: Any, planes: Any) -> None:
    digits, columns = len(planes) // len(words), words.shape[1]
    for plane in range(len(planes)):
        own, out = words[plane // digits], planes[plane]
        shift = 32 - (digits - plane % digits) * 8 * planes.itemsize & 31
        for column in range(columns):
            # Adding the sign bits makes a negative digit borrow from the one above it.
            out[column] = np.uint32((own[column] & kept) + signs ^ signs) >> shift
        for column in range(columns, len(out)):
            out[column] = 0
