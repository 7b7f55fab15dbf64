"""Build time: turn the hint that a client would have to download into a matrix for the broker.

M times a query is M v + H s + noise, where the hint H = M A depends on no query. For a block of
N rows, any linear map of s is a sum of terms c_t s(X^(5^t)) + c'_t s(X^(-5^t)). The client's key
y = w s + e + 2^28 s(X^5) moves a term from step t + 1 to step t, at the price of a digit times a
turned copy of y (InsPIRe's ring packing). At the end of both chains,

    H s = F y + m s(X) + m' s(X^-1) + noise.

The masks m and m' are public. The sum of digits times turned keys is itself a linear map of y,
so it is kept as one integer matrix F. That takes four bytes an entry, half of what the digits
take in NTT form, and makes the fold the same plain product as the scan.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice.ring import (
    DIGIT_BITS,
    MODULUS_BITS,
    SLOTS,
    N,
    Reals,
    Spectra,
    centred,
    coefficients,
    spectrum,
)

_EXACT_BITS = 16  # the top of w, whose product with a digit must be exact
_CHUNK = 32  # polynomials transformed at once, few enough to stay in the cache


def hint_rows(entries: NDArray[np.int8], first_column: int, masks: Spectra) -> Spectra:
    """The spectra of the hint's rows, in turns, for entries that start at `first_column`."""
    first, lead = divmod(first_column, N)
    trail = -(lead + entries.shape[1]) % N
    adjoints = masks[first : first + (lead + entries.shape[1] + trail) // N].conj()
    out = np.empty((len(entries), SLOTS), np.complex128)
    stride = max(1, _CHUNK // len(adjoints))
    for at in range(0, len(entries), stride):
        rows = np.pad(entries[at : at + stride], ((0, 0), (lead, trail)))
        out[at : at + stride] = (spectrum(rows.reshape(len(rows), -1, N)) * adjoints).sum(axis=1)
    return out


def fold(hint: Spectra, key_mask: NDArray[np.int64]) -> tuple[NDArray[np.int32], Reals]:
    """For up to N rows of the hint, return those rows of F, and the masks m and m' in turns."""
    terms = _terms(np.pad(hint, ((0, N - len(hint)), (0, 0))))
    high, low = np.divmod(key_mask, 1 << MODULUS_BITS - _EXACT_BITS)
    limbs = spectrum(np.stack([high, low * 2.0**-MODULUS_BITS]))
    limbs = np.stack([limbs, limbs.conj()], axis=1)  # w(X) for one chain, w(X^-1) for the other

    masks = coefficients(terms[-1])
    terms[-1] = 0
    for step in reversed(range(SLOTS - 1)):
        digits = spectrum(np.rint(centred(masks) * 2.0**DIGIT_BITS))
        products = digits * limbs.take(_turned_slots()[step], axis=-1)
        products[1] -= terms[step]
        whole, rest = coefficients(products)
        masks = -centred(np.rint(whole) * 2.0**-_EXACT_BITS) - rest
        terms[step] = digits
    return _matrix(terms, len(hint)), centred(masks)


@cache
def _turned_slots() -> NDArray[np.intp]:
    """Entry [t, k] is the slot of p(X) that becomes slot k of p(X^(5^t))."""
    powers = np.array([pow(5, step, 2 * N) for step in range(SLOTS)], np.int64)
    exponents = np.outer(powers, 1 - 4 * np.arange(SLOTS))
    return np.asarray((1 - exponents) // 4 % SLOTS, np.intp)


def _terms(rows: Spectra) -> Spectra:
    """From the spectra of a map's rows to its terms, shaped (step, chain, slot)."""
    real, imaginary = spectrum(rows.real.T), 1j * spectrum(rows.imag.T)
    diagonals = _turned_slots(), np.arange(SLOTS)
    return np.stack([(real - imaginary)[diagonals], (real + imaginary)[diagonals]], axis=1) / N


def _matrix(terms: Spectra, rows: int) -> NDArray[np.int32]:
    """Invert `_terms` for a map of integers, and return its first rows as coefficients."""
    plain, flipped = np.empty((2, SLOTS, SLOTS), np.complex128)
    diagonals = _turned_slots(), np.arange(SLOTS)
    plain[diagonals], flipped[diagonals] = terms.swapaxes(0, 1)
    real, imaginary = coefficients(flipped + plain), coefficients((flipped - plain) * -1j)
    spectra = np.ascontiguousarray((real[:, :rows] + 1j * imaginary[:, :rows]).T)
    # An entry sums 2,046 digits, so 2^31 is ten deviations away.
    return np.rint(coefficients(spectra) * SLOTS).astype(np.int32)
