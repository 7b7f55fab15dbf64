"""Distances along a Hilbert curve, of any width (Skilling, "Programming the Hilbert curve", 2004).

A key has dimensions x bits bits, so it is kept as a row of 64-bit words, highest first.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearveil.core.checks import whole_number
from nearveil.core.rows import as_rows, blocks, dense, extremes
from nearveil.errors import InputError

MOST_BITS = 32
_BLOCK_ROWS = 16_384
_BLOCK_KEY_BITS = 1 << 22
_SHORT_AXIS_BYTES = 1_024
_BIT_VALUES = np.array([128, 64, 32, 16, 8, 4, 2, 1], np.uint8)


def hilbert_keys(cells: Any, bits: int) -> NDArray[np.uint64]:
    """Return the keys of integer cells shaped (rows, dimensions), whose values are below 2**bits.

    The result is shaped (rows, words) and right-aligned, so a key of up to 64 bits is `[:, 0]`.
    """
    bits = whole_number("bits", bits, high=MOST_BITS)
    grid = _checked_cells(cells, bits)
    words = -(-grid.shape[1] * bits // 64)
    keys = np.empty((len(grid), words), np.uint64)
    narrowest = np.min_scalar_type(2**bits - 1)
    for block in blocks(
        len(grid), max(64 * words, _BLOCK_KEY_BITS // _BLOCK_ROWS), _BLOCK_KEY_BITS
    ):
        axes = np.ascontiguousarray(grid[block].astype(narrowest).T)
        keys[block] = _interleave(_key_digits(axes, bits), bits, words)
    return keys


def sortable_keys(keys: ArrayLike) -> NDArray[np.bytes_]:
    """Return each key as one opaque value, for NumPy's `argsort`, `searchsorted` and `unique`."""
    words = _big_endian(keys)
    return words.view(f"S{8 * words.shape[1]}")[:, 0]


def key_integers(keys: ArrayLike) -> list[int]:
    """Return each key as a Python integer."""
    return [int.from_bytes(key.tobytes(), "big") for key in _big_endian(keys)]


def _big_endian(keys: ArrayLike) -> NDArray[Any]:
    words = np.asarray(keys)
    if words.ndim != 2 or words.dtype != np.uint64 or not words.shape[1]:
        raise InputError(
            f"keys holds {words.dtype} shaped {words.shape}; "
            "give uint64 shaped (rows, words), as hilbert_keys returns"
        )
    return np.ascontiguousarray(words, ">u8")


def _checked_cells(cells: Any, bits: int) -> NDArray[Any]:
    grid = dense(as_rows(cells, "cells"))
    if grid.dtype.kind == "f":
        raise InputError(f"cells holds {grid.dtype}; give integers, or use HilbertCurve for reals")
    low, high = map(int, extremes(grid)) if grid.size else (0, 0)
    if low < 0 or high >= 2**bits:
        raise InputError(
            f"cells run from {low} to {high}, but {bits} bits hold 0 to {2**bits - 1}; "
            "shift or scale them, or raise bits"
        )
    return grid


def _key_digits(axes: NDArray[Any], bits: int) -> NDArray[Any]:
    """Turn coordinates shaped (dimensions, rows) into the keys' bits, still split by dimension."""
    if axes[0].nbytes > _SHORT_AXIS_BYTES:
        _untangle(list(axes), bits, ones=1)
        return axes
    # For few rows a NumPy call costs more than its work, so each axis becomes one Python integer.
    lane = axes.dtype.newbyteorder("<")
    ones = int.from_bytes(np.ones(axes.shape[1], lane).tobytes(), "little")
    packed = [int.from_bytes(axis.tobytes(), "little") for axis in axes.astype(lane)]
    _untangle(packed, bits, ones)
    joined = b"".join(axis.to_bytes(axes[0].nbytes, "little") for axis in packed)
    return np.frombuffer(joined, lane).reshape(axes.shape)


def _untangle(axes: list[Any], bits: int, ones: int) -> None:
    """Apply Skilling's transform in place, without branches. `ones` marks each row's lowest bit."""
    for level in range(bits - 1, 0, -1):
        lower = (1 << level) - 1
        all_lower = ones * lower
        for dimension, axis in enumerate(axes):
            # A set bit reflects the first axis below this level, and a clear one swaps with it.
            reflected = (axis >> level & ones) * lower
            if dimension:
                swapped = (axes[0] ^ axis) & (reflected ^ all_lower)
                axes[dimension] ^= swapped
                reflected ^= swapped
            axes[0] ^= reflected
    # What is left is the key's Gray code, which a running parity undoes.
    for dimension in range(1, len(axes)):
        axes[dimension] ^= axes[dimension - 1]
    carried: Any = 0
    for level in range(1, bits):
        carried ^= (axes[-1] >> level & ones) * ((1 << level) - 1)
    for dimension in range(len(axes)):
        axes[dimension] ^= carried


def _interleave(digits: NDArray[Any], bits: int, words: int) -> NDArray[Any]:
    """Pack every dimension's highest bit into words, then every dimension's next, and so on."""
    dimensions, count = digits.shape
    planes = np.zeros((64 * words, count), np.uint8)
    levels = np.arange(bits - 1, -1, -1, dtype=digits.dtype)[:, None, None]
    used = planes[-bits * dimensions :].reshape(bits, dimensions, count)
    np.right_shift(digits, levels, out=used, casting="unsafe")
    used &= 1
    # np.packbits is several times slower along this axis.
    octets = np.einsum("obr,b->or", planes.reshape(-1, 8, count), _BIT_VALUES)
    return np.ascontiguousarray(octets.T).view(">u8")
