"""Read vectors from a table: one column of lists, or one column for each dimension."""

import json
from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from nearveil.catalog.numbers import parse_numbers
from nearveil.catalog.vectors.checks import VectorArray, check_lengths, checked
from nearveil.errors import InputError
from nearveil.tables import Table


def holds_vectors(column: pl.Series) -> bool:
    """Whether the cells are lists of numbers, or such lists written out as "[1, 2]"."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return column.dtype.inner.is_numeric()
    if column.dtype != pl.String or not column.count():
        return False
    return column.drop_nulls().head(20).str.contains(r"^\[[-+\d\s.,eENa]+\]$").all()


def column_vectors(table: Table, name: str) -> VectorArray:
    """The vectors in a column of lists."""
    column, where = table.frame[name], f"{table.name}, column {name!r}"
    if column.has_nulls():
        row = column.is_null().arg_true()[0]
        raise InputError(f"{where}, {table.place(row)}: no vector; add one or remove the row")
    if column.dtype == pl.List(pl.String):  # JSON from some tools quotes its numbers.
        with suppress(pl.exceptions.InvalidOperationError):
            column = column.cast(pl.List(pl.Float64))
    if not holds_vectors(column):
        cells = ((row, cell) for row, cell in enumerate(column) if not _is_list_of_numbers(cell))
        row, cell = next(cells, (0, column[0]))
        raise _not_numbers(where, table.place(row), cell)
    if column.dtype == pl.String:
        parsed = [_parse_list(cell, where, table.place(row)) for row, cell in enumerate(column)]
        column = pl.Series(parsed, dtype=pl.List(pl.Float64))
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    lengths = column.list.len().to_numpy()
    check_lengths(lengths, where, table.place)
    if not lengths[0]:
        raise InputError(f"{where}: the lists are empty; give each row its numbers")
    numbers = column.explode()
    if numbers.dtype.is_decimal() or numbers.dtype == pl.Int128:
        numbers = numbers.cast(pl.Float64)
    return checked(numbers.to_numpy().reshape(len(column), -1), where, table.place)


def _is_list_of_numbers(cell: object) -> bool:
    if not isinstance(cell, pl.Series) or cell.dtype != pl.String:
        return False
    # One word among the numbers turns a whole column to text, so look for the row with the word.
    return not cell.cast(pl.Float64, strict=False).has_nulls()


def _parse_list(cell: str, where: str, place: str) -> list[float]:
    try:
        return [float(number) for number in json.loads(cell)]
    except (TypeError, ValueError) as error:
        raise _not_numbers(where, place, cell) from error


def _not_numbers(where: str, place: str, cell: object) -> InputError:
    shown = str(cell.to_list() if isinstance(cell, pl.Series) else cell)[:60]
    return InputError(f"{where}, {place}: {shown!r} is not a list of numbers such as [0.5, 2]")


def spread_vectors(table: Table, names: Sequence[str]) -> VectorArray:
    """The vectors of a table that has one column for each dimension."""
    numbers = table.frame.select(names)
    if (text := numbers.select(pl.selectors.string())).width:
        numbers = numbers.with_columns(parse_numbers(table, text))
    numbers = numbers.cast({pl.selectors.decimal(): pl.Float64})
    return checked(numbers.to_numpy(order="c"), table.name, table.place)
