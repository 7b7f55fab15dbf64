"""The ring Z_q[X] / (X^N + 1), and its products by FFT.

A real polynomial is fixed by its values at N / 2 complex roots of X^N + 1, its *spectrum*.
Spectra multiply slot by slot. Float64 keeps a product exact while its coefficients stay
below about 2^45, so wider operands are split into limbs.

Values modulo a power of two are often read as *turns*: fractions of the modulus, modulo 1.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

N = 2048
SLOTS = N // 2
MODULUS_BITS = 52
DIGIT_BITS = 24
"""A key switch keeps this many top bits of a mask."""

Reals = NDArray[np.float64]
Spectra = NDArray[np.complex128]
Integer = TypeVar("Integer", np.int64, np.uint64)

_TWIST = np.exp(1j * np.pi * np.arange(SLOTS, dtype=np.int64) / N)
_UNTWIST = _TWIST.conj() / SLOTS


def spectrum(polynomials: NDArray[np.number]) -> Spectra:
    """Map (..., N) coefficients to (..., N / 2) slots. Slot k is the value at ψ^(1 - 4k)."""
    slots = np.empty((*polynomials.shape[:-1], SLOTS), np.complex128)
    slots.real, slots.imag = polynomials[..., :SLOTS], polynomials[..., SLOTS:]
    slots *= _TWIST
    return np.fft.fft(slots, out=slots)


def coefficients(spectra: Spectra) -> Reals:
    """Invert `spectrum`."""
    folded = np.fft.ifft(spectra, norm="forward")
    folded *= _UNTWIST
    return np.concatenate([folded.real, folded.imag], axis=-1)


def exact(spectra: Spectra) -> NDArray[np.int64]:
    """Return the integer coefficients of a product of integer polynomials, from its spectrum."""
    product = coefficients(spectra)
    return np.rint(product, out=product).astype(np.int64)


def limb_spectra(residues: NDArray[np.int64], limbs: int) -> Spectra:
    """Split polynomials modulo q into signed limbs, for `multiply`: (..., limbs, N / 2)."""
    bits, parts = MODULUS_BITS // limbs, []
    for _ in range(limbs):
        residues, limb = np.divmod(residues + (1 << bits - 1), 1 << bits)
        parts.append(limb - (1 << bits - 1))
    return spectrum(np.stack(parts, axis=-2))


def multiply(limbs: Spectra, small: Spectra) -> NDArray[np.int64]:
    """Multiply polynomials modulo q. Overflow is harmless, because q divides 2^64."""
    products = exact(limbs * small[..., None, :])
    shifts = np.arange(0, MODULUS_BITS, MODULUS_BITS // limbs.shape[-2], dtype=np.int64)
    return (products << shifts[:, None]).sum(axis=-2)


def substitute(polynomials: NDArray[np.int64], power: int) -> NDArray[np.int64]:
    """Map p(X) to p(X^power), for an odd power."""
    wraps, place = np.divmod(np.arange(N, dtype=np.int64) * power, N)
    out = np.empty_like(polynomials)
    out[..., place] = polynomials * (1 - 2 * (wraps & 1))
    return out


def shifted_copies(polynomials: NDArray[Integer], copies: int, count: int) -> NDArray[Integer]:
    """Return the first `count` shifted copies of the polynomials.

    Each polynomial p in turn gives X^(-i N / copies) p, for every i below `copies`.
    """
    wrapped, shift = np.concatenate([polynomials, -polynomials], axis=1), N // copies
    return np.array([wrapped[n // copies, n % copies * shift :][:N] for n in range(count)])


def turned_slots(steps: int) -> NDArray[np.intp]:
    """Return how the map from p(X) to p(X^(5^t)) permutes a spectrum, for each t below `steps`.

    Entry [t, k] is the slot of p(X) that becomes slot k.
    """
    powers = np.array([pow(5, step, 2 * N) for step in range(steps)], np.int64)
    exponents = np.outer(powers, 1 - 4 * np.arange(SLOTS, dtype=np.int64))
    return np.asarray((1 - exponents) // 4 % SLOTS, np.intp)


def centred(turns: Reals) -> Reals:
    """Reduce modulo 1 into [-1/2, 1/2]."""
    return turns - np.rint(turns)


def polynomial_count(length: int) -> int:
    """Return how many polynomials are needed to hold this many coefficients."""
    return -(-length // N)
