"""The actor that holds one node's share of the pieces. It runs the same kernel as one machine."""

from weakref import WeakValueDictionary

import numpy as np

from nearveil.cluster.connection import check_release
from nearveil.core.blobs import Blob, Bytes, aligned
from nearveil.errors import NearveilError
from nearveil.lattice.bank import Bank
from nearveil.lattice.matrix import Keys, Words
from nearveil.lattice.ring import N
from nearveil.lattice.tiles import Tiles


class Shard:
    """Holds *parts*: some pieces of one matrix. A part is filled, sealed and then multiplied.

    Ray never restarts a shard, so one that answers has every piece that it was given.
    """

    def __init__(self, release: str) -> None:
        check_release(release)
        self._held: WeakValueDictionary[bytes, Bytes] = WeakValueDictionary()
        self._filling: dict[int, list[Bytes]] = {}
        self._banks: dict[int, Bank] = {}

    def size(self) -> int:
        """The bytes of pieces in memory. Parts share those that they have in common."""
        held = (reference() for reference in self._held.valuerefs())  # a copy: others may be adding
        return sum(entries.nbytes for entries in held if entries is not None)

    def fill(self, part: int, digest: bytes, sent: Bytes | None) -> None:
        """Add a piece to a part. It need not be sent if another part has it."""
        if sent is None:
            entries = self._held[digest]
        else:
            entries = aligned(len(sent))  # a copy, which frees Ray's store
            entries[:] = sent
            if Blob.of(entries).digest != digest:
                raise NearveilError("a piece was damaged on its way to a node")
            entries = self._held.setdefault(digest, entries)
        self._filling.setdefault(part, []).append(entries)

    def seal(self, part: int, tiles: list[Tiles], rows: int) -> None:
        bank = Bank(tiles, self._filling.pop(part), rows)
        words = np.zeros((1, max(own.first_column + own.columns for own in tiles)), np.uint32)
        bank(words, np.zeros((1, N), np.uint64), 32)  # so that no search waits for the compiler
        self._banks[part] = bank

    def multiply(self, part: int, words: Words, keys: Keys, bits: int) -> Words:
        return self._banks[part](words, keys, bits)

    def release(self, part: int) -> None:
        self._filling.pop(part, None)
        self._banks.pop(part, None)
