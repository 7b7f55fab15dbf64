"""The ids and fields of a catalogue's items, each value exactly as it was given."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import msgspec
import polars as pl

from nearveil.tables.cells import Cells

ABSENT = b""
"""Marks a field that an item does not have. It is bytes, which no real value is."""

_ROWS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Fields:
    """The fields of every item, in a typed frame and, where that is not exact, as JSON."""

    frame: pl.DataFrame
    """The column "id", then a column for each field, except those that very few items have."""
    given: Mapping[str, Cells] = field(default_factory=dict)
    """The exact values of the fields that the frame lacks, or holds only approximately."""
    from_text: bool = False
    """Whether the fields come from a file such as CSV, in which every cell is trimmed text."""

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.frame.columns, *self.given])]

    def values(self, name: str) -> Iterator[Any]:
        """Yield each item's value of a field, or `ABSENT` if the item lacks it."""
        if name in self.given:
            return iter(self.given[name].spread(self.frame.height, ABSENT))
        column, starts = self.frame[name], range(0, self.frame.height, _ROWS_AT_ONCE)
        return chain.from_iterable(column.slice(at, _ROWS_AT_ONCE).to_list() for at in starts)

    def column(self, name: str) -> pl.Series:
        """Return a field as a column of one type. Values of mixed types are only approximated."""
        if name in self.frame:
            return self.frame[name]
        return self.given[name].column(self.frame.height).alias(name)

    def renamed(self, names: Mapping[str, str]) -> Self:
        frame = pl.DataFrame({names.get(one.name, one.name): one for one in self.frame})
        given = {names.get(name, name): cells for name, cells in self.given.items()}
        return replace(self, frame=frame, given=given)

    def exact_frame(self) -> pl.DataFrame:
        """Return all the fields.

        One with mixed types holds objects, and an absent value is null.
        """
        columns = {name: self.column(name) for name in self.names}
        for name, cells in self.given.items():
            values = cells.spread(self.frame.height, None)
            if msgspec.json.encode(values) != msgspec.json.encode(columns[name].to_list()):
                columns[name] = pl.Series(values, dtype=pl.Object)
        return pl.DataFrame(columns)
