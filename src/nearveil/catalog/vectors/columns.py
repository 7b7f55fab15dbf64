"""Read vectors from a table: one column of lists, or one column for each dimension."""

from collections.abc import Sequence

import polars as pl

from nearveil.catalog.numbers import parse_numbers
from nearveil.catalog.vectors.checks import VectorArray, check_lengths, checked
from nearveil.catalog.vectors.packed import (
    PRINTED_BYTES,
    as_bytes,
    floats_of_listed_bytes,
    packed_vectors,
)
from nearveil.catalog.vectors.written import (
    SPARSE,
    TRIPLE,
    not_numbers,
    sparse_vectors,
    triple_vectors,
    untyped,
    written_lists,
)
from nearveil.errors import InputError
from nearveil.tables import Table

_CODE = r"^[\w+/\\][\w+/=\\\r\n]{10,}$"


def column_vectors(table: Table, name: str) -> VectorArray:
    """Read the vectors in a column, whose cells may be lists, text or bytes."""
    column, where = table.frame[name], f"{table.name}, column {name!r}"
    if column.has_nulls():
        row = column.is_null().arg_true()[0]
        raise InputError(f"{where}, {table.place(row)}: no vector; add one or remove the row")
    if (plain := untyped(column)) is not None:
        column = plain
    if _are_bits(column):
        column = column.str.split("").cast(pl.List(pl.UInt8))
    if is_packed(column):
        return checked(packed_vectors(as_bytes(column), where, table.place), where, table.place)
    if column.dtype == pl.String:
        if column.head(1).str.contains(SPARSE)[0]:
            return checked(sparse_vectors(column, where, table.place), where, table.place)
        if column.head(1).str.contains(TRIPLE)[0]:
            return checked(triple_vectors(column, where, table.place), where, table.place)
        column = written_lists(column, where, table.place)
    column = _lists_of_numbers(table, column, where)
    lengths = column.list.len().to_numpy()
    check_lengths(lengths, where, table.place)
    if not lengths[0]:
        raise InputError(f"{where}: the lists are empty; give each row its numbers")
    numbers = column.explode()
    if numbers.dtype.is_decimal() or numbers.dtype == pl.Int128:
        numbers = numbers.cast(pl.Float64)
    rows = floats_of_listed_bytes(numbers.to_numpy().reshape(len(column), -1))
    return checked(rows, where, table.place)


def is_packed(column: pl.Series) -> bool:
    """Whether the first cell is bytes, or text that may encode bytes, such as base64."""
    if column.dtype != pl.String:
        return column.dtype == pl.Binary
    return column.head(1).str.contains(f"{_CODE}|{PRINTED_BYTES}").all() and not _are_bits(column)


def _are_bits(column: pl.Series) -> bool:
    """Whether the cells are binary embeddings as PostgreSQL writes them, such as 01101001."""
    tests = (cells.str.contains("^[01]{8,}$").all() for cells in (column.head(1), column))
    return column.dtype == pl.String and all(tests)


def _lists_of_numbers(table: Table, column: pl.Series, where: str) -> pl.Series:
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    if isinstance(column.dtype, pl.List):
        inner = column.dtype.inner
        if inner.is_numeric():
            return column
        if inner.is_nested() and (column.list.len() == 1).all():  # a model's batch of one
            return _lists_of_numbers(table, column.list.first(), where)
        if inner == pl.String:  # Some tools quote numbers, and one word makes text of them all.
            numbers = column.cast(pl.List(pl.Float64), strict=False)
            unread = numbers.list.drop_nulls().list.len() < column.list.drop_nulls().list.len()
            for row in unread.arg_true().head(1):
                raise not_numbers(where, table.place(row), column[row])
            return numbers
    cells = table.given.get(column.name)
    raise not_numbers(where, table.place(0), cells.values()[0] if cells else column[0])


def spread_vectors(table: Table, names: Sequence[str]) -> VectorArray:
    """Read the vectors of a table that has one column for each dimension."""
    numbers = table.frame.select(names)
    if (text := numbers.select(pl.selectors.string())).width:
        numbers = numbers.with_columns(parse_numbers(table, text))
    numbers = numbers.cast({pl.selectors.decimal(): pl.Float64})
    return checked(numbers.to_numpy(order="c"), table.name, table.place)
