"""A table that remembers where it came from, so that errors can point into the user's file."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.tables.cells import Cells

NESTING = 10
"""The most levels of lists and objects in one cell."""

_PUNCTUATION = re.compile(r"[\W_]+")
_CALENDAR_DAYS = -719_162, 2_932_896
_TICKS_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6}


@dataclass(frozen=True)
class Table:
    """A frame of the user's data, with what is needed to report on it."""

    frame: pl.DataFrame
    name: str
    """What messages call the source, such as its path."""
    lines: Sequence[int] | None = None
    """For a text file, the line on which each row starts, counted from 1."""
    notes: tuple[str, ...] = ()
    given: Mapping[str, "Cells"] = field(default_factory=dict)
    """The exact values of the columns that the frame lacks, or holds only approximately."""
    from_text: bool = False
    """Whether the table comes from a file such as CSV, in which every cell is trimmed text."""
    inner: frozenset[str] = frozenset()
    """The columns that are copies of fields inside another column's objects."""
    unended: tuple[str, str] | None = None
    """The last cell's column and text, if the file has no final line end and may be cut short."""

    def place(self, row: int) -> str:
        """Return a row's position for a message, such as "line 7" or "row 5"."""
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def find(self, names: Iterable[str]) -> str | None:
        """Return the column that matches the earliest of these names, in any spelling, or None."""
        columns = {name_key(column): column for column in reversed(self.frame.columns)}
        for name in names:
            if name in self.frame.columns:
                return name
            if name_key(name) in columns:
                return columns[name_key(name)]
        return None

    def require(self, name: str) -> str:
        """Return the column that matches a name. Raise an InputError that lists the choices."""
        column = self.find([name])
        if column is None:
            raise InputError(f"{self.name} has no column {name!r}; choose from {self.listing()}")
        return column

    def listing(self) -> str:
        """Return the first column names as text for a message."""
        shown = ", ".join(repr(column[:40]) for column in self.frame.columns[:20])
        return shown + (", ..." if self.frame.width > 20 else "")


def name_key(name: str) -> str:
    """Return a key that is the same for "Product ID", "product_id" and "productId"."""
    return _PUNCTUATION.sub("", name).casefold() or name


def free_name(name: str, taken: Container[str]) -> str:
    """Return the name or, if it is taken, the first free one of name_2, name_3 and so on."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate


def by_distinct(values: pl.Series, read: Callable[[pl.Series], pl.DataFrame]) -> pl.DataFrame:
    """Return `read(values)`, but pass each distinct value to `read` only once."""
    distinct = values.unique()
    known = read(distinct).with_columns(distinct.alias("\0key"))
    found = values.to_frame("\0key").join(known, "\0key", "left", maintain_order="left")
    return found.drop("\0key")


def in_calendar(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Make a date outside the years 1 to 9999 null, because Polars panics on "infinity"."""
    ticks = (
        1
        if dtype == pl.Date
        else isinstance(dtype, pl.Datetime) and _TICKS_A_DAY.get(dtype.time_unit)
    )
    if not ticks:
        return value
    return pl.when((value.to_physical() // ticks).is_between(*_CALENDAR_DAYS)).then(value)


def column(name: str) -> pl.Expr:
    """Select a column by its exact name. `pl.col` would read "*" or "^a$" as a pattern."""
    return pl.col(f"^{pl.escape_regex(name)}$" if name.startswith(("*", "^")) else name)
