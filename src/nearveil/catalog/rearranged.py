"""Tables whose rows were joined or picked, and whose errors still name the original lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from nearveil.tables import Table
from nearveil.tables.cells import Cells


@dataclass(frozen=True)
class Rearranged(Table):
    locate: Callable[[int], str] = str

    def place(self, row: int) -> str:
        return self.locate(row)


def picked(table: Table, rows: Sequence[int]) -> Table:
    """Return the table with only these rows, whose numbers must ascend."""
    numbers, given = {row: number for number, row in enumerate(rows)} if table.given else {}, {}
    for name, cells in table.given.items():
        pairs = zip(cells.rows, cells.values(), strict=True)
        kept = {numbers[row]: value for row, value in pairs if row in numbers}
        given[name] = Cells.of([*kept.values()], [*kept])
    return Rearranged(
        table.frame[pl.Series(rows)],
        table.name,
        notes=table.notes,
        given=given,
        from_text=table.from_text,
        inner=table.inner,
        locate=lambda row: table.place(rows[row]),
    )
