"""Blocks in this process's memory, multiplied on all of its cores."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nearveil.core.blobs import Bytes
from nearveil.core.work import CORES
from nearveil.lattice import kernel
from nearveil.lattice.blocks import Spans
from nearveil.lattice.matrix import Words
from nearveil.lattice.product import TILE_ROWS

_SHARE_BYTES = 32 << 20  # about a millisecond; waking a thread for less gains nothing
_VECTORS_A_READ = 4  # that are multiplied in the time that memory takes


class Bank:
    """Called as a `Multiply`. The result has the rows of the blocks, in the order given."""

    def __init__(self, spans: Sequence[Spans], entries: Sequence[Bytes]) -> None:
        self._entries = entries  # the table holds only their addresses
        sizes = [own[:, 1] * TILE_ROWS for own in spans]
        if [own.sum() for own in sizes] != [data.nbytes for data in entries]:
            raise ValueError("the entries do not fit their tiles")
        pairs = zip(entries, sizes, strict=True)
        addresses = np.concatenate([data.ctypes.data + np.cumsum(own) - own for data, own in pairs])
        rows = np.arange(len(addresses), dtype=np.int64) // 2 * TILE_ROWS
        self.table = np.column_stack([addresses, rows, np.concatenate(spans)])
        self._ends = np.cumsum(np.concatenate(sizes))[1::2]
        self._columns = self.table[:, 2:].sum(axis=1).max()

    def __call__(self, words: Words, bits: int) -> Words:
        if words.shape[1] < self._columns:
            raise ValueError("the words do not cover the columns")
        digits, shifts = kernel.split(words, bits)
        out = np.zeros((len(words), len(self._ends) * TILE_ROWS), np.uint32)

        # Shares part between rows, so no two threads add into the same sums.
        total = int(self._ends[-1])
        shares = min(CORES, 1 + total * max(1, len(words) // _VECTORS_A_READ) // _SHARE_BYTES)
        cuts = 2 * self._ends.searchsorted([total * n // shares for n in range(1, shares)], "right")
        own, *others = np.split(self.table, cuts)
        helping = [
            _helpers.submit(kernel.add_tiles, tiles, digits, shifts, out) for tiles in others
        ]
        kernel.add_tiles(own, digits, shifts, out)
        for helper in helping:
            helper.result()
        return out


def _start_helpers() -> None:
    global _helpers
    _helpers = ThreadPoolExecutor(CORES, "nearveil-kernel")


_helpers: ThreadPoolExecutor
_start_helpers()
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_start_helpers)
