"""Tiles in this process's memory, multiplied on all of its cores."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Bytes
from nearveil.core.work import CORES
from nearveil.lattice import kernel
from nearveil.lattice.packing import round_top
from nearveil.lattice.product import KEY_BITS, TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.ring import N
from nearveil.lattice.tiles import Tiles

__all__ = ["Bank", "Tiles"]

_SHARE_BYTES = 32 << 20  # about a millisecond; waking a thread for less gains nothing
_VECTORS_A_READ = 4  # that are multiplied in the time that memory takes
_FOLD_COLUMNS = 4 * N
_BYTE_SHIFTS = np.arange(0, 32, 8, dtype=np.uint64)


class Bank:
    """Some or all of a matrix's blobs. The answers of its parts add up modulo 2^32."""

    def __init__(self, tiles: Sequence[Tiles], entries: Sequence[Bytes], rows: int) -> None:
        self._entries, self._rows = entries, rows  # the table holds only their addresses
        lines = [_lines(*pair, rows) for pair in zip(tiles, entries, strict=True)]
        self._table = np.concatenate([np.empty((0, 5), np.int64), *lines])
        self._ends = np.cumsum([0, *self._table[:, 4] * TILE_ROWS])
        self._columns = max(
            (t.first_column + t.columns for t in tiles if t.first_column >= 0), default=0
        )

    def __call__(
        self, words: NDArray[np.uint32], keys: NDArray[np.uint64], bits: int
    ) -> NDArray[np.uint32]:
        """Multiply the top `bits` of (count, columns) words, and (count, N) keys in turns."""
        count, columns = words.shape
        if columns + TILE_COLUMNS <= self._columns or keys.shape != (count, N):
            raise ValueError("the words and keys do not cover the columns")
        window = max(bits, 24)
        keys = keys & ~np.uint64(2 ** (64 - KEY_BITS) - 1)
        # Byte i of an entry of F meets the top of 256^i times the key.
        windows = round_top(keys[:, :, None] << _BYTE_SHIFTS, window) >> 32
        padding = np.zeros((count, TILE_COLUMNS), np.uint32)
        kept = words >> 32 - bits << 32 - bits
        joined = np.hstack([windows.astype(np.uint32).reshape(count, -1), kept, padding])
        digits, shifts = kernel.split(joined, window)

        total = int(self._ends[-1])
        shares = min(CORES, 1 + total * max(1, count // _VECTORS_A_READ) // _SHARE_BYTES)
        cuts = self._ends.searchsorted([total * n // shares for n in range(1, shares)])
        own, *others = np.split(self._table, cuts)

        def multiply(table: NDArray[np.int64]) -> NDArray[np.uint32]:
            out = np.zeros((count, self._rows), np.uint32)
            kernel.add_tiles(table, digits, shifts, out)
            return out

        helping = [_helpers.submit(multiply, table) for table in others]
        out = multiply(own)
        for helper in helping:
            out += helper.result()
        return out


def _lines(tiles: Tiles, entries: Bytes, answer_rows: int) -> NDArray[np.int64]:
    """The kernel's table for one blob. The kernel checks nothing, so this does."""
    rows, plus, minus, first, columns = tiles
    whole = rows % TILE_ROWS == columns % TILE_COLUMNS == 0 and entries.nbytes == rows * columns
    inside = min(rows, plus, minus + 1, first + 1) >= 0 and max(plus, minus) + rows <= answer_rows
    if not (whole and inside and entries.flags.c_contiguous) or (
        first < 0 and columns != _FOLD_COLUMNS
    ):
        raise ValueError("the entries do not fit their tiles")
    tops = np.arange(0, rows, TILE_ROWS, dtype=np.int64)
    fields = (
        entries.ctypes.data + tops * columns,
        plus + tops,
        -1 if minus < 0 else minus + tops,
        0 if first < 0 else _FOLD_COLUMNS + first,
        columns,
    )
    return np.column_stack(np.broadcast_arrays(*fields))


def _start_helpers() -> None:
    global _helpers
    _helpers = ThreadPoolExecutor(CORES, "nearveil-kernel")


_helpers: ThreadPoolExecutor
_start_helpers()
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_start_helpers)
