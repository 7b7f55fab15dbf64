"""Randomness, by purpose. Secrets and errors come from the operating system, masks from a seed."""

import hashlib
import math
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice.ring import MODULUS_BITS, N

SEED_BYTES = 32
_COINS = 42
ERROR_DEVIATION = math.sqrt(_COINS) / 2


def secrets(count: int) -> NDArray[np.int64]:
    """Draw polynomials with coefficients uniform in {-1, 0, 1}, shaped (count, N)."""
    draws = np.empty(0, np.uint8)
    while len(draws) < count * N:
        more = np.frombuffer(os.urandom(count * N * 17 // 16), np.uint8)
        draws = np.concatenate([draws, more[more < 255]])  # 255 values split evenly in three
    return (draws[: count * N] % 3).astype(np.int64).reshape(count, N) - 1


def errors(*shape: int) -> NDArray[np.int8]:
    """Draw centred binomial errors: the heads in 42 tosses, minus 21. The deviation is 3.24."""
    count = math.prod(shape)
    # Words overlap to spare the generator; the mask keeps the bits that each has to itself.
    words = np.ndarray((count,), "<u8", os.urandom(6 * count + 2), strides=(6,))
    heads = np.bitwise_count(words & np.uint64(2**_COINS - 1))
    return (heads.view(np.int8) - np.int8(_COINS // 2)).reshape(shape)


def expand(seed: bytes, label: str, size: int) -> bytes:
    """Expand a seed into public random bytes. Different labels give independent bytes."""
    return hashlib.shake_128(f"nearveil/1/{label}\0".encode() + seed).digest(size)


def query_masks(seed: bytes, numbers: Iterable[int]) -> NDArray[np.int32]:
    """Return the masks a_j with these numbers, uniform modulo 2^32 and shaped (masks, N)."""
    masks = b"".join(expand(seed, f"query mask {number}", 4 * N) for number in numbers)
    return np.frombuffer(masks, "<i4").reshape(-1, N)


def wide_masks(seed: bytes, label: str, count: int) -> NDArray[np.int64]:
    """Return masks that are uniform modulo q and centred on zero, shaped (count, N)."""
    words = np.frombuffer(expand(seed, label, 8 * count * N), "<i8").reshape(count, N)
    return words >> (64 - MODULUS_BITS)


def key_mask(seed: bytes) -> NDArray[np.int64]:
    """Return the mask w, under which a client encrypts its key."""
    return wide_masks(seed, "key mask", 1)[0]
