"""A matrix in blocks of N rows. Each is folded, stored, replaced and multiplied by itself.

A block holds its rows of M and of the fold F. For every 64 rows it has a tile of M, then one of F.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil.blobs import Blob, Bytes, aligned
from nearveil.lattice import sampling
from nearveil.lattice.fold import fold, hint_rows
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.ring import N, Reals, polynomial_count, spectrum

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
        tiles = np.split(self.entries.read(), np.cumsum(self.spans[:-1, 1]) * TILE_ROWS)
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
    pairs = zip(draft.strips, scanned[:, 0] - skipped * N, strict=True)
    hint = np.concatenate([hint_rows(strip, int(first), spectra) for strip, first in pairs])
    words, answer_masks = fold(hint, sampling.key_mask(draft.seed))

    folds = np.split(_signed_bytes(words), len(draft.strips))
    in_turn = [rows for pair in zip(draft.strips, folds, strict=True) for rows in pair]
    return tiled(in_turn), answer_masks


def tiled(strips: Sequence[NDArray[np.int8]]) -> Bytes:
    """Lay out strips of 64 rows in the order of reading: by steps of four columns, then by row."""
    ends = np.cumsum([strip.size for strip in strips])
    entries = aligned(int(ends[-1]))
    for strip, tile in zip(strips, np.split(entries, ends[:-1]), strict=True):
        _rows_of(tile)[:] = np.ascontiguousarray(strip).view(np.int32)
    return entries


def _rows_of(tile: Bytes) -> NDArray[np.int32]:
    """A view of a tile by rows, with a word for each step."""
    return tile.view(f"i{TILE_COLUMNS}").reshape(-1, TILE_ROWS).T


def _signed_bytes(words: NDArray[np.int32]) -> NDArray[np.int8]:
    """Split (rows, N) words into signed bytes that sum to them, shaped (rows, 4 N)."""
    balanced = (words.view(np.uint32) + 0x80808080) ^ 0x80808080
    return balanced.view(np.int8).reshape(len(words), N, 4).swapaxes(1, 2).reshape(len(words), -1)
