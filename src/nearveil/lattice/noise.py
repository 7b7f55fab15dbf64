"""How much noise a decrypted row carries, in turns, and when bytes still come back exact."""

import math
from statistics import NormalDist

from nearveil import limits
from nearveil.lattice import lookup
from nearveil.lattice.product import KEY_BITS, answer_bits, chain_count, mask_bits, window_bits
from nearveil.lattice.ring import DIGIT_BITS, MODULUS_BITS, N
from nearveil.lattice.sampling import ERROR_DEVIATION

FAILURE_RATE = 2.0**-40
"""The highest allowed chance that the largest fetch has any wrong byte."""

_SECRET_NORM = N * 2 / 3


def _rounding(bits: int) -> float:
    """Return the variance of the error from rounding turns to this many bits."""
    return 4.0**-bits / 12


def deviation(row_norm: float, query_bits: int, vectors_per_key: int) -> float:
    """Return the standard deviation of the noise on a row of this Euclidean norm."""
    sent = _rounding(query_bits) if query_bits < 32 else 0.0
    scan = row_norm**2 * (sent + (ERROR_DEVIATION * 2.0**-32) ** 2)
    # Each of the N terms ends in an answer mask, or else is switched once.
    masks = 2 * chain_count(vectors_per_key)
    switches = (N - masks) * _SECRET_NORM * _rounding(DIGIT_BITS)
    key_error = _rounding(KEY_BITS) + (ERROR_DEVIATION * 2.0**-MODULUS_BITS) ** 2
    key = N * ((N - masks) * 4.0**DIGIT_BITS / 12) * key_error
    # Each byte of F meets the key through a window that may not reach its lowest bits.
    # A kernel that multiplies pairs of bytes by 32-bit windows adds a third as much.
    window = window_bits(query_bits)
    windows = (KEY_BITS - window) // 8 * N * (256**2 / 12) * _rounding(window)
    reply = _rounding(answer_bits(query_bits)) + masks * _SECRET_NORM * _rounding(
        mask_bits(query_bits)
    )
    return math.sqrt(scan + switches + key + windows + reply)


def bytes_are_exact(row_norm: float, query_bits: int, vectors_per_key: int, rows: int) -> bool:
    """Return whether the chance of any wrong byte in a fetch is within `FAILURE_RATE`."""
    deviations = -NormalDist().inv_cdf(FAILURE_RATE / (2 * rows * limits.FETCHES))
    return deviations * deviation(row_norm, query_bits, vectors_per_key) < 1 / 512


def lookup_deviation(table_norm: float) -> float:
    """Return the standard deviation of the noise on a lookup in a table of this Euclidean norm."""
    error = (ERROR_DEVIATION * 2.0**-MODULUS_BITS) ** 2
    sent = (table_norm**2 + _SECRET_NORM) * (error + _rounding(lookup.UP_BITS))
    return math.sqrt(sent + (1 + _SECRET_NORM) * (error + _rounding(lookup.DOWN_BITS)))
