"""The client's half of the product: encrypt vectors, decrypt their answers."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice import sampling
from nearveil.lattice.packing import pack, pack_residues, unpack
from nearveil.lattice.product import KEY_BITS, MASK_BITS, Product, answer_bits
from nearveil.lattice.ring import (
    DIGIT_BITS,
    MODULUS_BITS,
    N,
    Reals,
    Spectra,
    centred,
    coefficients,
    exact,
    limb_spectra,
    multiply,
    polynomial_count,
    spectrum,
    substitute,
)


@dataclass(frozen=True)
class Query:
    """Encrypted vectors, and the secrets that open their answers. Only `request` may be sent."""

    request: bytes = field(repr=False)
    secrets: Spectra = field(repr=False)


class Cipher:
    """Makes the queries of one product. It expands the masks itself and keeps no secret."""

    def __init__(self, product: Product) -> None:
        self.product = product
        self._masks = spectrum(
            sampling.query_masks(product.seed, polynomial_count(product.columns))
        )
        self._key_mask = limb_spectra(sampling.key_mask(product.seed), 2)
        ends = unpack(product.answer_masks, MASK_BITS, np.uint32).view(np.int32)
        self._answer_masks = spectrum(ends.reshape(-1, 2, N) * 2.0**-32)

    def encrypt(self, vectors: NDArray[np.uint32]) -> Query:
        """Encrypt (count, columns) words, each row under a fresh secret with its own key.

        The masks are fixed, so a secret used twice would reveal the difference of two vectors.
        Words are demanded because in floats a large enough message would erase its pad.
        """
        if vectors.dtype != np.uint32:
            raise TypeError(
                f"a message is reduced to uint32 before encryption, not {vectors.dtype}"
            )
        count, columns = len(vectors), self.product.columns
        secrets = sampling.secrets(count)
        slots = spectrum(secrets)[:, None]

        # b = a s + e + v modulo 2^32, which divides q: the low bits of an ordinary sample.
        pads = exact(self._masks * slots).reshape(count, -1)[:, :columns].astype(np.uint32)
        bodies = pads + sampling.errors(count, columns).astype(np.uint32) + vectors

        # y = w s + e + 2^28 s(X^5) modulo q
        keys = multiply(self._key_mask, slots[:, 0]) + sampling.errors(count, N)
        keys += substitute(secrets, 5) << (MODULUS_BITS - DIGIT_BITS)

        return Query(pack(bodies, self.product.query_bits) + pack_residues(keys, KEY_BITS), slots)

    def decrypt(self, query: Query, reply: bytes | memoryview) -> Reals:
        """Return M v for each vector, shaped (count, rows), in turns within [-1/2, 1/2]."""
        count, slots = len(query.secrets), query.secrets
        plain, flipped = self._answer_masks.swapaxes(0, 1)
        pads = coefficients(plain * slots + flipped * slots.conj()).reshape(count, -1)
        bits = answer_bits(self.product.query_bits)
        bodies = unpack(reply, bits, np.uint32).view(np.int32).reshape(count, -1)
        return centred(bodies * 2.0**-32 - pads[:, : bodies.shape[1]])
