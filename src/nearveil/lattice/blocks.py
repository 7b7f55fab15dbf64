"""Cuts a matrix into blocks of N rows, so that an update folds only the blocks that changed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Blob, Bytes, aligned
from nearveil.lattice import sampling
from nearveil.lattice.fold import fold, integer_rows
from nearveil.lattice.hint import Feed, hint_of
from nearveil.lattice.packing import to_words
from nearveil.lattice.panels import Piece, tiled, untiled
from nearveil.lattice.product import TILE_ROWS, chain_count
from nearveil.lattice.ring import N, spectrum
from nearveil.lattice.tiles import Tiles

FOLD_COLUMNS = 4 * N
"""Each entry of F is kept as four signed bytes, lowest first."""


class Share(NamedTuple):
    """Where one piece of a panel contributes to a block."""

    top: int
    """The block's row at which the piece starts. It is negative if the piece starts above."""
    sign: int
    first_column: int
    columns: int
    digest: bytes


@dataclass(frozen=True)
class Block:
    """N rows of a matrix, described by the pieces that contribute to them.

    Blocks that compare equal have the same fold, given the same seed and vectors per key.
    """

    rows: int
    shares: frozenset[Share]
    entries: dict[bytes, Blob] = field(compare=False)
    """The pieces that the shares name, by digest."""

    def draft(self, seed: bytes, vectors_per_key: int) -> "Draft":
        read = {digest: blob.read() for digest, blob in self.entries.items()}
        parts = []
        for share in sorted(self.shares):
            start, end = max(0, -share.top) * share.columns, (N - share.top) * share.columns
            parts.append((share, read[share.digest][start:end]))
        return Draft(seed, vectors_per_key, self.rows, parts)


@dataclass(frozen=True)
class Draft:
    """All that is needed to fold one block, in a form that can be sent to another machine."""

    seed: bytes
    vectors_per_key: int
    rows: int
    parts: list[tuple[Share, Bytes]]
    """Each share with those of its tiles that lie in the block."""


def fold_tiles(rows: int) -> list[Tiles]:
    """Return the place of each block's piece of the fold, in a matrix with this many rows."""
    return [Tiles(min(N, rows - top), top, -1, -1, FOLD_COLUMNS) for top in range(0, rows, N)]


def blocks_of(pieces: Iterable[Piece], rows: int) -> list[Block]:
    """Group the pieces of a matrix's panels by the blocks to which they contribute."""
    fed: list[dict[Share, Blob]] = [{} for _ in range(0, rows, N)]
    for piece in pieces:
        tiles, digest = piece.tiles, piece.entries.digest
        for top, sign in [(tiles.plus, 1), (tiles.minus, -1)][: 1 + (tiles.minus >= 0)]:
            for number in {top // N, (top + tiles.rows - 1) // N}:
                share = Share(top - number * N, sign, tiles.first_column, tiles.columns, digest)
                fed[number][share] = piece.entries
    return [
        Block(tiles.rows, frozenset(own), {blob.digest: blob for blob in own.values()})
        for tiles, own in zip(fold_tiles(rows), fed, strict=True)
    ]


def prepare_block(draft: Draft) -> tuple[Bytes, NDArray[np.uint32]]:
    """Return a block's piece of the fold, and its answer masks shaped (2, chains, N)."""
    feeds = [
        Feed(untiled(tiles, share.columns), max(0, share.top), share.first_column, share.sign)
        for share, tiles in draft.parts
    ]
    hint = hint_of(feeds, draft.seed, draft.vectors_per_key)
    del feeds
    spectra = hint.view(np.complex128)  # each strip is transformed in its own memory
    for top in range(0, draft.rows, TILE_ROWS):
        spectra[top : top + TILE_ROWS] = spectrum(hint[top : top + TILE_ROWS])
    masks = fold(spectra, sampling.key_mask(draft.seed), chain_count(draft.vectors_per_key))

    entries = aligned(draft.rows * FOLD_COLUMNS)
    for top, tile in enumerate(np.split(entries, draft.rows // TILE_ROWS)):
        words = integer_rows(spectra[top * TILE_ROWS :][:TILE_ROWS]).view(np.uint32)
        tile[:] = tiled(((words + 0x80808080) ^ 0x80808080).view(np.int8))
    return entries, to_words(masks)
