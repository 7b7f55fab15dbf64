"""Encrypted inner products with tables that the broker keeps secret.

The client sends one short vector for each list, modulo q, and an encryption of zero. The broker
returns each vector's product with its table, plus an offset. The reply's mask would be the table
times a public polynomial, so the broker adds a fresh multiple of the client's zero, which makes
it a ring-LWE sample under a secret of the broker's own.
"""

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import MessageError
from nearveil.lattice import sampling
from nearveil.lattice.packing import pack_residues, unpack_residues
from nearveil.lattice.query import Query
from nearveil.lattice.ring import N, exact, limb_spectra, multiply, spectrum

UP_BITS = 48
DOWN_BITS = 24
LARGEST_ENTRY = 1 << 26
"""The largest entry of a table. It bounds the noise, and keeps a product with a 13-bit limb exact.
"""

Residues = NDArray[np.int64]
"""Integers modulo q. Since q divides 2^64, overflow does no harm."""


def request_size(lists: int, length: int) -> int:
    return (N + lists * length) * UP_BITS // 8


def reply_size(lists: int) -> int:
    return lists * (N + 1) * DOWN_BITS // 8


class Lookup:
    """The client's and the broker's steps of a lookup, for vectors of up to N elements."""

    def __init__(self, seed: bytes, lists: int) -> None:
        self._lists = lists
        self._masks = limb_spectra(sampling.wide_masks(seed, "lookup masks", 1 + lists), 4)

    def encrypt(self, vectors: Residues) -> Query:
        """Encrypt (lists, length) residues under one fresh secret, each list with its own mask."""
        secret = spectrum(sampling.secrets(1))
        zero, *pads = multiply(self._masks, secret) + sampling.errors(1 + self._lists, N)
        bodies = np.array(pads)[:, : vectors.shape[1]] + vectors
        return Query(pack_residues(np.append(zero, bodies), UP_BITS), secret)

    def answer(self, request: bytes | memoryview, tables: Residues, offsets: Residues) -> bytes:
        """For each list, encrypt its vector's product with its table, plus its offset."""
        if len(request) != (size := request_size(*tables.shape)):
            raise MessageError(f"a lookup of {len(request):,} bytes should have {size:,}")
        zero, bodies = np.split(unpack_residues(request, UP_BITS), [N])
        blinds = sampling.secrets(self._lists)
        sums = (tables * bodies.reshape(tables.shape)).sum(axis=1) + blinds @ zero + offsets

        adjoints = self._masks.conj()  # <t, a s> = <t a(X^-1), s>
        masks = multiply(adjoints[1:], spectrum(np.pad(tables, ((0, 0), (0, N - tables.shape[1])))))
        masks += multiply(adjoints[0], spectrum(blinds)) + sampling.errors(self._lists, N)
        return pack_residues(np.column_stack([sums, masks]), DOWN_BITS)

    def decrypt(self, query: Query, reply: bytes | memoryview) -> Residues:
        """Return one residue for each list. Its low bits are noise."""
        rows = unpack_residues(reply, DOWN_BITS).reshape(self._lists, N + 1)
        return rows[:, 0] - rows[:, 1:] @ exact(query.secrets)[0]
