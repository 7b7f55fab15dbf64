"""Decide which columns of a table hold the id, the tags and the dimensions."""

import re
from collections.abc import Sequence

import polars as pl

from nearveil.catalog.headerless import NAME_THEM
from nearveil.catalog.names import ID_NAMES, KNOWN_TEXT_NAMES, TAG_NAMES
from nearveil.catalog.prose import ID_LIKE, may_be_guessed, worded_sample
from nearveil.errors import InputError
from nearveil.tables import Table, name_key

HANDLE_NAMES = "handle", "url_handle", "handle_id"
_SHOP_IDS = "variant_sku", *HANDLE_NAMES, "ids"  # These may be blank or repeat.
_FEWEST_LABELLED_DIMENSIONS = 3


def find_id(table: Table) -> str | None:
    """Return the column with a usual name for ids, or else a likely one with no repeats."""
    inner = [name for name in table.frame.columns if name in table.inner]
    if named := table.find(ID_NAMES):
        parts = [name for name in inner if name.startswith(f"{named}.")]  # MongoDB's _id.$oid
        return parts[0] if len(parts) == 1 else named
    first = table.frame.columns[0]
    likely = [table.find([name]) for name in _SHOP_IDS] + [first] * bool(ID_LIKE.search(first))
    for key in map(name_key, ID_NAMES) if inner else ():
        likely += [n for n in inner if n.count(".") == 1 and name_key(n.partition(".")[2]) == key]
    return next((name for name in likely if name and tells_apart(table.frame[name])), None)


def tells_apart(column: pl.Series) -> bool:
    """Whether every row has a value in this column, and no two rows have the same one."""
    return (
        not column.dtype.is_nested() and not column.has_nulls() and column.n_unique() == len(column)
    )


def find_tags(table: Table, id_column: str | None) -> list[str]:
    """Return the column with a usual name for tags, or else all that hold lists of words."""
    filled = [
        column for column in table.frame if may_be_guessed(column, id_column) and column.count()
    ]
    if named := Table(pl.DataFrame(filled), table.name).find(TAG_NAMES):
        return [named]
    return [
        column.name
        for column in filled
        if isinstance(column.dtype, pl.List | pl.Array)
        and worded_sample(column.explode()) is not None
    ]


def only_label_numbers(table: Table, texts: Sequence[str], id_column: str | None) -> bool:
    """Whether these text columns are only class labels, such as a species, for rows of numbers."""
    if table.find(KNOWN_TEXT_NAMES) or 2 * table.frame.select(texts).n_unique() > len(table.frame):
        return False
    return len(_dimension_names(table, id_column)) >= _FEWEST_LABELLED_DIMENSIONS


def _dimension_names(table: Table, id_column: str | None) -> list[str]:
    return [
        column.name
        for column in table.frame
        if column.name not in (id_column, *row_numbers(table))
        and column.name not in table.inner
        and not ID_LIKE.search(column.name)
        and (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.String))
        and worded_sample(column) is None
    ]


def find_dimensions(table: Table, id_column: str | None) -> Sequence[str]:
    """Return the numeric columns that make up each vector, in a table with no text or lists."""
    names = _dimension_names(table, id_column)
    if len(names) < 2:
        raise InputError(
            f"{table.name} has no column of text or vectors among {table.listing()}; "
            "name the column to search (--text or text_columns=)"
        )
    if table.lines is not None:
        _check_header(table, names)
    return names


def row_numbers(table: Table) -> list[str]:
    """Return the first column's name in a list, if it is the unnamed index that pandas writes."""
    first = table.frame.to_series(0)
    if first.name != "column_1":
        return []
    counted = pl.int_range(len(first), eager=True).cast(pl.String)
    return [first.name] if first.cast(pl.String).equals(counted) else []


def _check_header(table: Table, names: list[str]) -> None:
    """Refuse a file of numbers with no header, whose first vector would be taken for names."""
    if names[0] == "column_1":
        raise InputError(
            f"{table.name} has a first column with no name, which may be an index or a dimension; "
            "name it id, or give it another name"
        )
    is_numbers = all(re.fullmatch(r"[-+.]*\d[-+\d.,eE_]*", name) for name in names)
    if is_numbers and names != [str(number) for number in range(len(names))]:
        raise InputError(f"{table.name} starts with numbers ({names[0]}, ...); {NAME_THEM}")
