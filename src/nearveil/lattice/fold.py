"""Build time: turn the hint that a client would have to download into a matrix for the broker.

M times a query is M v + H s + noise, where the hint H = M A depends on no query. For a block of
N rows, any linear map of s is a sum of terms c_t s(X^(5^t)) + c'_t s(X^(-5^t)). The client's key
y = w s + e + 2^28 s(X^(5^C)) moves a term from step t + C to step t, at the price of a digit times
a turned copy of y (InsPIRe's ring packing). That makes C chains of each sign, and at their ends

    H s = F y + the sum over t < C of m_t s(X^(5^t)) + m'_t s(X^(-5^t)) + noise.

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
    turned_slots,
)

_EXACT_BITS = 16  # the top of w, whose product with a digit must be exact
_CHUNK = 32  # polynomials transformed at once, few enough to stay in the cache


def fold(hint: Spectra, key_mask: NDArray[np.int64], chains: int) -> Reals:
    """Turn the spectra of N rows of the hint into those of F, in place.

    Returns m and m', shaped (2, chains, N).
    """
    table = _terms(hint)
    terms, slots = table.reshape(-1, 2), np.arange(SLOTS)
    high, low = np.divmod(key_mask, 1 << MODULUS_BITS - _EXACT_BITS)
    limbs = spectrum(np.stack([high, low * 2.0**-MODULUS_BITS]))
    limbs = np.stack([limbs, limbs.conj()], axis=1)  # w(X) for one sign, w(X^-1) for the other

    links = _all_turned_slots().reshape(-1, chains, SLOTS)
    last = links[-1] * SLOTS + slots
    masks = coefficients(terms[last].transpose(2, 0, 1))
    terms[last] = 0
    for turned in links[-2::-1]:
        step = turned * SLOTS + slots
        digits = spectrum(np.rint(centred(masks) * 2.0**DIGIT_BITS))
        products = digits * limbs.take(turned, axis=-1)
        products[1] -= terms.take(step, axis=0).transpose(2, 0, 1)
        whole, rest = coefficients(products)
        masks = -centred(np.rint(whole) * 2.0**-_EXACT_BITS) - rest
        terms[step] = digits.transpose(1, 2, 0)
    _rows(table, hint)
    return centred(masks)


def integer_rows(spectra: Spectra) -> NDArray[np.int32]:
    """Return rows of F as integers, from their spectra.

    An entry sums at most 2,046 digits, so an overflow is ten standard deviations away.
    """
    return np.rint(coefficients(spectra) * SLOTS).astype(np.int32)


@cache
def _all_turned_slots() -> NDArray[np.intp]:
    return turned_slots(SLOTS)


def _terms(rows: Spectra) -> Spectra:
    """Convert the spectra of a linear map's rows to those of its terms c_t and c'_t.

    The result is shaped (turned slot, slot, chain).
    """
    table = np.empty((SLOTS, SLOTS, 2), np.complex128)
    for at in range(0, SLOTS, _CHUNK):
        part = np.ascontiguousarray(rows[:, at : at + _CHUNK]).T / N
        real, imaginary = spectrum(part.real), 1j * spectrum(part.imag)
        table[at : at + _CHUNK, :, 0] = real - imaginary
        table[at : at + _CHUNK, :, 1] = real + imaginary
    return table


def _rows(table: Spectra, rows: Spectra) -> None:
    """Invert `_terms` into `rows`, up to a factor of N / 2."""
    for at in range(0, SLOTS, _CHUNK):
        plain, flipped = np.moveaxis(table[at : at + _CHUNK], -1, 0)
        part = coefficients(flipped + plain) + 1j * coefficients((flipped - plain) * -1j)
        rows[:, at : at + _CHUNK] = part.T
