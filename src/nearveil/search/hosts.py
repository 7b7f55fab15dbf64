"""Where a broker keeps its blocks and multiplies them."""

from collections.abc import Sequence
from typing import Protocol
from weakref import WeakValueDictionary

from nearveil.blobs import Bytes
from nearveil.lattice.bank import Bank
from nearveil.lattice.blocks import Block
from nearveil.lattice.matrix import Multiply


class Host(Protocol):
    @property
    def ready(self) -> bool:
        """False while a multiplication would raise UnavailableError."""

    def hold(self, blocks: Sequence[Block]) -> Multiply:
        """Load the blocks of one matrix, and keep them for as long as the result is referenced."""


class PrivateMemory:
    """This process's memory, which no later change to the index's file can reach.

    Versions of an index share the blocks that they have in common.
    """

    ready = True

    def __init__(self) -> None:
        self._held: WeakValueDictionary[bytes, Bytes] = WeakValueDictionary()

    def hold(self, blocks: Sequence[Block]) -> Multiply:
        return Bank([block.spans for block in blocks], [self._load(block) for block in blocks])

    def _load(self, block: Block) -> Bytes:
        if (entries := self._held.get(block.entries.digest)) is None:
            entries = self._held[block.entries.digest] = block.entries.read()
        return entries
