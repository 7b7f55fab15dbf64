"""Holds a matrix's tiles in this process's memory, and multiplies them on one or more cores."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Bytes
from nearveil.core.work import CORES
from nearveil.lattice import kernel
from nearveil.lattice.crew import Crew
from nearveil.lattice.pages import use_huge_pages
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.ring import N
from nearveil.lattice.tiles import Tiles

_SHARE_BYTES = 32 << 20  # about a millisecond; waking a thread for less gains nothing
_VECTORS_A_READ = 5  # that are multiplied in the time that memory takes
_MOST_THREADS = 16  # past this, adding up their sums takes longer than they save


class Bank:
    """Holds some or all of a matrix's pieces.

    If the pieces are divided among several banks, their answers add up modulo 2^32.
    """

    def __init__(self, tiles: Sequence[Tiles], entries: Sequence[Bytes], rows: int) -> None:
        for own, data in zip(tiles, entries, strict=True):
            _check(own, data, rows)
        use_huge_pages(entries)
        self._table, self._bytes = (
            kernel.TileTable(tiles, entries, rows),
            sum(e.nbytes for e in entries),
        )
        ends = (own.first_column + own.columns for own in tiles if own.first_column >= 0)
        self._columns = max(ends, default=0)
        self._crews: dict[int, Crew] = {}

    def __call__(
        self, words: NDArray[np.uint32], keys: NDArray[np.uint64], bits: int
    ) -> NDArray[np.uint32]:
        """Return M times the queries, plus F times the keys.

        `words` holds the queries, shaped (count, columns), of which only the top `bits` are used.
        `keys` is shaped (count, N), in turns.
        """
        count, columns = words.shape
        if columns + TILE_COLUMNS <= self._columns or keys.shape != (count, N):
            raise ValueError("the words and keys do not cover the columns")
        if count not in self._crews:
            shares = 1 + self._bytes * max(1, count // _VECTORS_A_READ) // _SHARE_BYTES
            self._crews[count] = Crew(min(shares, CORES, _MOST_THREADS))
        sums, *others = self._crews[count].run(kernel.Pass(self._table, words, keys, bits).work)
        for part in others:
            sums += part
        return sums


def _check(tiles: Tiles, entries: Bytes, answer_rows: int) -> None:
    """Refuse any layout that would make the compiled kernel read or write out of bounds."""
    rows, plus, minus, first, columns = tiles
    whole = rows % TILE_ROWS == columns % TILE_COLUMNS == 0 and (first >= 0 or columns == 4 * N)
    stored = entries.nbytes == rows * columns and entries.flags.c_contiguous
    inside = min(rows, plus, minus + 1, first + 1) >= 0 and max(plus, minus) + rows <= answer_rows
    if not (whole and stored and inside):
        raise ValueError("the entries do not fit their tiles")
