"""The client's half of the product: encrypt vectors, decrypt their answers.

Up to V vectors share one secret s and its key. With S = N / V, vector i is encrypted under
X^(-iS) s and takes only the first S coefficients of each product with a mask. Those are
coefficients iS to iS + S of a_j s, so no coefficient pads two values.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice import sampling
from nearveil.lattice.packing import pack, pack_residues, unpack
from nearveil.lattice.product import KEY_BITS, Product, answer_bits, chain_count, mask_bits
from nearveil.lattice.ring import (
    DIGIT_BITS,
    MODULUS_BITS,
    SLOTS,
    N,
    Reals,
    Spectra,
    centred,
    coefficients,
    exact,
    limb_spectra,
    multiply,
    polynomial_count,
    shifted_copies,
    spectrum,
    substitute,
    turned_slots,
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
        masks = polynomial_count(product.sent_columns * product.vectors_per_key)
        self._masks = spectrum(sampling.query_masks(product.seed, range(masks)))
        self._key_mask = limb_spectra(sampling.key_mask(product.seed), 2)
        self._chains = chain_count(product.vectors_per_key)
        self._turned = turned_slots(self._chains)
        ends = unpack(product.answer_masks, mask_bits(product.query_bits), np.uint32).view(np.int32)
        self._answer_masks = spectrum(ends.reshape(-1, 2, self._chains, N) * 2.0**-32)

    def encrypt(self, vectors: NDArray[np.uint32]) -> Query:
        """Encrypt (count, columns) words, under fresh secrets that serve this request alone.

        The masks are fixed, so a pad used twice would reveal the difference of two vectors. The
        input must be integers, because a large enough float would round its pad away.
        """
        if vectors.dtype != np.uint32:
            raise TypeError(
                f"a message is reduced to uint32 before encryption, not {vectors.dtype}"
            )
        product, count, sharing = self.product, len(vectors), self.product.vectors_per_key
        secrets = sampling.secrets(product.key_count(count))
        slots = spectrum(secrets)

        # b = a s + e + v modulo 2^32, which divides q: the low bits of an ordinary sample.
        samples = exact(self._masks * slots[:, None]).astype(np.uint32)
        pads = samples.reshape(len(secrets), -1, sharing, N // sharing).swapaxes(1, 2)
        pads = pads.reshape(len(secrets) * sharing, -1)[:count, : product.sent_columns]
        bodies = pads + sampling.errors(*pads.shape).astype(np.uint32)
        bodies[:, : product.columns] += vectors

        # y = w s + e + 2^28 s(X^g) modulo q, where X -> X^g leaves X^S alone.
        keys = multiply(self._key_mask, slots) + sampling.errors(*secrets.shape)
        keys += substitute(secrets, pow(5, self._chains, 2 * N)) << (MODULUS_BITS - DIGIT_BITS)

        request = pack(bodies, product.query_bits) + pack_residues(keys, KEY_BITS)
        return Query(request, spectrum(shifted_copies(secrets, sharing, count)))

    def decrypt(self, query: Query, reply: bytes | memoryview) -> Reals:
        """Return M v for each vector, shaped (count, rows), in turns within [-1/2, 1/2]."""
        count = len(query.secrets)
        sums = np.zeros((count, len(self._answer_masks), SLOTS), np.complex128)
        for chain, turned in enumerate(self._turned):
            slots = query.secrets.take(turned, axis=1)[:, None]
            sums += self._answer_masks[:, 0, chain] * slots
            sums += self._answer_masks[:, 1, chain] * slots.conj()
        pads = coefficients(sums).reshape(count, -1)
        bits = answer_bits(self.product.query_bits)
        bodies = unpack(reply, bits, np.uint32).view(np.int32).reshape(count, -1)
        return centred(bodies * 2.0**-32 - pads[:, : bodies.shape[1]])
