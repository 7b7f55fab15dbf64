"""A matrix is a signed sum of panels. Each is stored once, in pieces that the kernel can read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Blob, Bytes, aligned
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS, padded
from nearveil.lattice.ring import N
from nearveil.lattice.tiles import Tiles


class Panel(NamedTuple):
    """A rectangle of entries. Panels own disjoint columns, and may share rows."""

    entries: NDArray[np.int8]
    """The entries, shaped (rows, columns). Zeros pad the rows to a multiple of 64."""
    first_column: int
    plus: int
    """The first row to which its product is added: a multiple of 64."""
    minus: int = -1
    """The first row from which its product is also subtracted, or -1."""


class Kept(NamedTuple):
    """A panel whose entries are reused from an older matrix, perhaps at a new place."""

    number: int
    first_column: int
    plus: int
    minus: int = -1


class Place(NamedTuple):
    """Where a panel lies in its matrix. Only the broker needs to know."""

    rows: int
    """The number of rows, with their padding."""
    columns: int
    """The number of columns, without padding."""
    first_column: int
    plus: int
    minus: int

    def tiles(self) -> list[Tiles]:
        """Return the place of each of the panel's pieces, which have up to N rows."""
        width = padded(self.rows, self.columns)[1]
        return [
            Tiles(
                min(N, self.rows - top),
                self.plus + top,
                -1 if self.minus < 0 else self.minus + top,
                self.first_column,
                width,
            )
            for top in range(0, self.rows, N)
        ]


@dataclass(frozen=True)
class Piece:
    """Up to N rows of a panel or of the fold: the unit that is stored, loaded or sent to a node."""

    tiles: Tiles
    entries: Blob

    def __post_init__(self) -> None:
        if self.entries.size != self.tiles.rows * self.tiles.columns:
            raise ValueError("a piece's entries do not fit its tiles")  # the kernel trusts them


def check_places(places: Sequence[Place], rows: int, columns: int) -> None:
    """Raise ValueError unless the panels lie within a matrix of this shape, in separate columns."""
    end = 0
    for place in sorted(places, key=lambda place: place.first_column):
        if place.first_column < end or place.columns < 1:
            raise ValueError("the panels' columns overlap")
        end = place.first_column + place.columns
        tops = [place.plus] if place.minus == -1 else [place.plus, place.minus]
        if end > columns or not all(0 <= top < top + place.rows <= rows for top in tops):
            raise ValueError("a panel lies outside its matrix")
        if any(number % TILE_ROWS for number in (rows, place.rows, *tops)):
            raise ValueError(f"a panel's rows are not aligned to {TILE_ROWS}")


def tiled(entries: NDArray[np.int8]) -> Bytes:
    """Pad entries to whole tiles, and lay them out in the order of reading."""
    rows, columns = padded(*entries.shape)
    data, strip = aligned(rows * columns), np.zeros((TILE_ROWS, columns), np.int8)
    for top, tile in zip(range(0, rows, TILE_ROWS), _by_rows(data, columns), strict=True):
        part = entries[top : top + TILE_ROWS]
        strip[: len(part), : part.shape[1]], strip[len(part) :] = part, 0
        tile[:] = strip.view(tile.dtype)
    return data


def untiled(data: Bytes, columns: int) -> NDArray[np.int8]:
    """Invert `tiled`, given the padded number of columns. The padding stays."""
    return np.ascontiguousarray(_by_rows(data, columns)).view(np.int8).reshape(-1, columns)


def largest_row_norm(panels: Sequence[Panel]) -> float:
    """Return the largest Euclidean norm of any row, which decides the matrix's noise."""
    squares = np.zeros(max(max(p.plus, p.minus) + len(p.entries) for p in panels))
    for entries, _, plus, minus in panels:
        own = np.einsum("ij,ij->i", entries, entries, dtype=np.int64)
        for top in {plus, minus} - {-1}:
            squares[top : top + len(own)] += own
    return float(np.sqrt(squares.max()))


def _by_rows(data: Bytes, columns: int) -> NDArray[np.int32]:
    """View tiles as (tiles, rows, steps), with one 32-bit word for the four bytes of a step."""
    steps = data.view(f"i{TILE_COLUMNS}").reshape(-1, columns // TILE_COLUMNS, TILE_ROWS)
    return steps.swapaxes(1, 2)
