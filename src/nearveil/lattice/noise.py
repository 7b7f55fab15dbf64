"""How much noise a decrypted row carries, in turns, and when bytes still come back exact."""

import math
from statistics import NormalDist

from nearveil.lattice import lookup
from nearveil.lattice.product import ANSWER_BYTES, KEY_BYTES, MASK_BYTES
from nearveil.lattice.ring import DIGIT_BITS, MODULUS_BITS, N
from nearveil.lattice.sampling import ERROR_DEVIATION

FAILURE_RATE = 2.0**-40
"""The most that the chance of a wrong byte in one fetched column may be."""

_SECRET_NORM = N * 2 / 3
_SWITCHES = N - 2


def _rounding(bits: int) -> float:
    """The variance of rounding turns to this many bits."""
    return 4.0**-bits / 12


def deviation(row_norm: float, query_bytes: int) -> float:
    """The standard deviation of the noise on a row of this Euclidean norm."""
    sent = _rounding(8 * query_bytes) if query_bytes < 4 else 0.0
    scan = row_norm**2 * (sent + (ERROR_DEVIATION * 2.0**-32) ** 2)
    switches = _SWITCHES * _SECRET_NORM * _rounding(DIGIT_BITS)
    key_error = _rounding(8 * KEY_BYTES) + (ERROR_DEVIATION * 2.0**-MODULUS_BITS) ** 2
    key = N * (_SWITCHES * 4.0**DIGIT_BITS / 12) * key_error
    # Each byte of F meets the key through a window as wide as a query element.
    windows = (KEY_BYTES - query_bytes) * N * (256**2 / 12) * _rounding(8 * query_bytes)
    reply = _rounding(8 * ANSWER_BYTES) + 2 * _SECRET_NORM * _rounding(8 * MASK_BYTES)
    return math.sqrt(scan + switches + key + windows + reply)


def bytes_are_exact(row_norm: float, query_bytes: int, rows: int) -> bool:
    """Whether a column of bytes, 1/256 of a turn apart, meets `FAILURE_RATE`."""
    deviations = -NormalDist().inv_cdf(FAILURE_RATE / (2 * rows))
    return deviations * deviation(row_norm, query_bytes) < 1 / 512


def lookup_deviation(table_norm: float) -> float:
    """The standard deviation of the noise on a lookup in a table of this Euclidean norm."""
    error = (ERROR_DEVIATION * 2.0**-MODULUS_BITS) ** 2
    sent = (table_norm**2 + _SECRET_NORM) * (error + _rounding(8 * lookup.UP_BYTES))
    return math.sqrt(sent + (1 + _SECRET_NORM) * (error + _rounding(8 * lookup.DOWN_BYTES)))
