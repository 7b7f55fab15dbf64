"""A matrix in blocks of N rows. Each is folded, stored, replaced and multiplied by itself.

A block holds its rows of M and of the fold F. For every 64 rows it has a tile of M, then one of F.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Blob, Bytes, aligned
from nearveil.lattice import sampling
from nearveil.lattice.fold import fold, hint_rows, integer_rows
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.ring import SLOTS, N, Reals, polynomial_count, spectrum

FOLD_COLUMNS = 4 * N
"""A row of F is kept as four rows of signed bytes, lowest first."""

Spans = NDArray[np.int64]
"""For each tile, in the order of storage: its first column and its number of columns."""


@dataclass(frozen=True)
class Block:
    spans: Spans
    entries: Blob

    def __post_init__(self) -> None:
        if self.entries.size != self.spans[:, 1].sum() * TILE_ROWS:
            raise ValueError("a block's entries do not fit its tiles")  # the kernel trusts them

    @property
    def rows(self) -> int:
        return len(self.spans) // 2 * TILE_ROWS

    def strips(self) -> list[NDArray[np.int8]]:
        """The block's entries of M, 64 rows at a time."""
        tiles = _tiles(self.entries.read(), self.spans)
        return [_rows_of(tile).copy().view(np.int8) for tile in tiles[::2]]


@dataclass(frozen=True)
class Draft:
    """All that it takes to prepare one block, on this machine or another."""

    seed: bytes
    spans: Spans
    strips: list[NDArray[np.int8]]


def block_spans(bands: Sequence[tuple[int, int]]) -> list[Spans]:
    """The spans of each block of the matrix with these bands. F's columns follow all of M's."""
    heights, widths = np.array(bands, np.int64).T
    ends = np.cumsum(widths)
    spans = np.empty((heights.sum() // TILE_ROWS, 2, 2), np.int64)
    spans[:, 0] = np.repeat(np.column_stack([ends - widths, widths]), heights // TILE_ROWS, axis=0)
    spans[:, 1] = ends[-1], FOLD_COLUMNS
    stride = N // TILE_ROWS
    return [spans[at : at + stride].reshape(-1, 2) for at in range(0, len(spans), stride)]


def prepare_block(draft: Draft) -> tuple[Bytes, Reals]:
    """Return a block's entries and its two answer masks."""
    scanned = draft.spans[::2]
    masks = sampling.query_masks(draft.seed, polynomial_count(int(scanned[-1].sum())))
    skipped = int(scanned[0, 0]) // N
    spectra = spectrum(masks[skipped:] * 2.0**-32)
    hint = np.zeros((N // TILE_ROWS, TILE_ROWS, SLOTS), np.complex128)
    for rows, strip, first in zip(hint, draft.strips, scanned[:, 0] - skipped * N, strict=False):
        rows[:] = hint_rows(strip, int(first), spectra)
    answer_masks = fold(hint.reshape(N, SLOTS), sampling.key_mask(draft.seed))

    folds = (_signed_bytes(integer_rows(rows)) for rows in hint)
    in_turn = chain.from_iterable(zip(draft.strips, folds, strict=False))
    return tiled(in_turn, draft.spans), answer_masks


def tiled(strips: Iterable[NDArray[np.int8]], spans: Spans) -> Bytes:
    """Lay out strips of 64 rows in the order of reading: by steps of four columns, then by row."""
    entries = aligned(int(spans[:, 1].sum()) * TILE_ROWS)
    for strip, tile in zip(strips, _tiles(entries, spans), strict=True):
        _rows_of(tile)[:] = np.ascontiguousarray(strip).view(np.int32)
    return entries


def _tiles(entries: Bytes, spans: Spans) -> list[Bytes]:
    return np.split(entries, np.cumsum(spans[:-1, 1]) * TILE_ROWS)


def _rows_of(tile: Bytes) -> NDArray[np.int32]:
    """A view of a tile by rows, with a word for each step."""
    return tile.view(f"i{TILE_COLUMNS}").reshape(-1, TILE_ROWS).T


def _signed_bytes(words: NDArray[np.int32]) -> NDArray[np.int8]:
    """Split (rows, N) words into signed bytes that sum to them, shaped (rows, 4 N)."""
    balanced = (words.view(np.uint32) + 0x80808080) ^ 0x80808080
    return balanced.view(np.int8).reshape(len(words), N, 4).swapaxes(1, 2).reshape(len(words), -1)
