"""The broker's half of the `hilbert` walk. Its model and key never leave the index file.

A reply is a line's prediction plus a mask R, uniform modulo q. The whole part of R offsets the
client's next node, and its fraction rounds the prediction at random. R is derived from the broker's
key and a token that the client hands back, so any replica can answer the next round.
"""

import hashlib
import hmac
import os

import msgspec
import numpy as np

from nearveil.errors import MessageError
from nearveil.lattice.lookup import Lookup
from nearveil.lattice.ring import MODULUS_BITS
from nearveil.search.routes.hilbert.find import WALK, Hilbert, cell_bits
from nearveil.search.wire.arrays import Integers, read_array

_NONCE_BYTES = 16
_TAG_BYTES = 16


class Model(msgspec.Struct, frozen=True):
    key: bytes
    lines: bytes
    """Int32, (layers, lists, 2, nodes): intercepts, then slopes."""
    shuffle: bytes
    """Int32, (lists, nodes): the place of each node's window plus a half, coded as an intercept."""

    def __repr__(self) -> str:
        return "Model(...)"


class Guide:
    name = WALK

    def __init__(self, route: Hilbert, model: Model) -> None:
        self._key, self._lists, self._cell = model.key, route.windows.lists, cell_bits(route.nodes)
        lines = read_array(model.lines, "<i4", route.layers, self._lists, 2, route.nodes)
        shuffle = read_array(model.shuffle, "<i4", self._lists, 1, route.nodes)
        self.tables = [table.astype(np.int64) for table in (*lines, shuffle)]
        self._lookup = Lookup(route.seed, self._lists)

    def answer(self, request: bytes | memoryview, token: bytes) -> tuple[bytes, bytes]:
        """Evaluate the layer that the token leads to. Return the reply and the next token."""
        layer, turns = 0, np.zeros(self._lists, np.int64)
        if token:
            self._check(token)
            layer, turns = token[0], self.masks(token) >> self._cell
        pairs = zip(self.tables[layer], turns, strict=True)
        tables = np.array([np.roll(table, turn, axis=1).ravel() for table, turn in pairs])

        # Always fresh: two replies under one mask would reveal a slope.
        start = bytes([layer + 1]) + os.urandom(_NONCE_BYTES)
        token = start + self._tag(start)
        masks = self.masks(token)
        if layer == len(self.tables) - 1:  # the place is the answer, so only its noise is covered
            masks, token = masks % (1 << self._cell - 1) - (1 << self._cell - 2), b""
        return self._lookup.answer(request, tables, masks), token

    def masks(self, token: bytes) -> Integers:
        """Return each list's mask R for the reply that carried this token."""
        stream = hashlib.shake_256(self._key + b"masks" + token).digest(8 * self._lists)
        return np.frombuffer(stream, "<i8") & (1 << MODULUS_BITS) - 1

    def _tag(self, start: bytes) -> bytes:
        return hmac.digest(self._key, start, "sha256")[:_TAG_BYTES]

    def _check(self, token: bytes) -> None:
        start, tag = token[:-_TAG_BYTES], token[-_TAG_BYTES:]
        if not hmac.compare_digest(tag, self._tag(start)) or token[0] >= len(self.tables):
            raise MessageError(
                "the walk's token is malformed or was issued for another index; "
                "start the search again, and give every replica a copy of the same index file"
            )
