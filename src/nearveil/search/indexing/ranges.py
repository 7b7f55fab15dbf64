"""Reads a filter field's values as numbers, prices or dates, for range filters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.catalog.quantities import read_quantities
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.quantities import DATE, bare_quantity
from nearveil.search.wire.scale import Scale
from nearveil.search.wire.traits import Mask

_SPELLED_VALUES = 256


@dataclass(frozen=True)
class Measures:
    units: tuple[str, ...]
    unit_codes: Integers
    """For each cell, its unit counted from 1, or 0 if it has no number."""
    numbers: NDArray[np.float64]
    """Each cell's least and greatest number, shaped (2, cells)."""
    unread: list[Any]
    """The values that are not blank and could not be read like the rest."""

    def are_bare(self, cells: Sequence[Any]) -> Mask:
        """Tell which cells need no text in the manifest, because their number identifies them.

        A field of a few plain numbers keeps its texts, which cost little and may be lists.
        """
        if len(cells) <= _SPELLED_VALUES and self.units in (("",), (DATE,)):
            return np.zeros(len(cells), np.bool_)

        def is_bare(cell: Any, code: int, number: float) -> bool:
            read = bare_quantity(cell) if code and not isinstance(cell, list) else None
            return bool(read and read.number == number and read.unit in ("", self.units[code - 1]))

        columns = cells, self.unit_codes.tolist(), self.numbers[0].tolist()
        return np.fromiter(map(is_bare, *columns), np.bool_, len(cells))

    def scale(self, codes: Integers, is_bare: Mask) -> tuple[Scale, Integers]:
        """Return the scale and each cell's code. Bare cells get new codes in numeric order."""
        bare = pl.DataFrame({"number": self.numbers[0, is_bare], "unit": self.unit_codes[is_bare]})
        ranks = bare.select(pl.struct("number", "unit").rank("dense")).to_series().to_numpy()
        codes = codes.copy()
        codes[is_bare] = codes.max() + ranks
        unit_codes, numbers = np.zeros(codes.max() + 1, np.uint8), np.zeros((2, codes.max() + 1))
        unit_codes[codes], numbers[:, codes] = self.unit_codes, self.numbers
        return Scale.of(self.units, unit_codes, numbers), codes


def measure(cells: Sequence[Any]) -> Measures | None:
    """Read the cells as quantities, or return None if they are words.

    Raises InputError if the field is ambiguous, as a column of values like "1,299" is.
    """
    owners, values = [], []
    for row, cell in enumerate(cells):
        for value in cell if isinstance(cell, list) else (cell,):
            if value is not None and value != "":
                owners.append(row)
                values.append(value)
    if (found := read_quantities(values, DATE)) is None:
        return None
    units = found["unit"].drop_nulls().unique().sort().to_list()
    code = pl.col("unit").cast(pl.Enum(units)).to_physical().cast(pl.Int64) + 1
    # A list that mixes currencies has no least price, so it passes no range.
    is_read = pl.col("unit").is_not_null() & (code.min() == code.max()).over("row")
    found = found.with_columns(row=pl.Series(owners)).with_columns(code=code, is_read=is_read)
    number = pl.col("number")
    own = found.filter("is_read").group_by("row")
    rows, codes, least, most = own.agg(pl.first("code"), least=number.min(), most=number.max())
    unit_codes, numbers = np.zeros(len(cells), np.int64), np.zeros((2, len(cells)))
    unit_codes[rows.to_numpy()] = codes.to_numpy()
    numbers[:, rows.to_numpy()] = least.to_numpy(), most.to_numpy()
    unread = [values[at] for at in (~found["is_read"]).arg_true()]
    return Measures(tuple(units), unit_codes, numbers, unread)
