"""Read sets of tags from a table's column, or from a Python list of lists."""

from collections.abc import Iterable, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from nearveil.core.tag_lists import split_tags
from nearveil.errors import InputError
from nearveil.tables import Table

_COLLECTIONS = (list, tuple, Set, np.ndarray)


def column_tags(table: Table, name: str) -> list[frozenset[str]]:
    """Return each row's tags, trimmed. A missing cell has no tags."""
    column = table.frame[name]
    where = f"{table.name}, column {name!r}"
    return [
        _cell_tags(cell, f"{where}, {table.place(row)}")
        for row, cell in enumerate(column.to_list())
    ]


def holds_tag_lists(rows: Sequence[Any]) -> bool:
    """Whether the first row with anything in it is a set, or a list that starts with a string."""
    for row in rows:
        if isinstance(row, Set):
            return True
        if not _is_collection(row):
            return False
        if len(row):
            return isinstance(row[0], str)
    return False


def lists_members(rows: Sequence[Any]) -> bool:
    """Whether lists of whole numbers are sets of ids. A vector would repeat values, such as 0."""
    sample = rows[:1000]
    if not all(_is_collection(row) and all(isinstance(v, Integral) for v in row) for row in sample):
        return False
    return all(len({*row}) == len(row) for row in sample) and any(
        max(row, default=0) > 1 for row in sample
    )


def table_of_tag_lists(rows: Sequence[Any]) -> Table:
    lists = []
    for number, row in enumerate(rows):
        where = f"the list, row {number}"
        if not _is_collection(row):
            raise InputError(f"{where}: {row!r:.40} is not a list of tags; give one for every row")
        tags = _trimmed(row, where)
        # A set's order changes from run to run, and the records should not.
        lists.append(sorted(tags) if isinstance(row, Set) else tags)
    return Table(pl.DataFrame({"tags": lists}, {"tags": pl.List(pl.String)}), "the list")


def _is_collection(row: object) -> bool:
    return isinstance(row, _COLLECTIONS) and getattr(row, "ndim", 1) == 1


def _cell_tags(cell: Any, where: str) -> frozenset[str]:
    if isinstance(cell, str):
        cell = split_tags(cell.strip())
    return frozenset(_trimmed(cell if isinstance(cell, list) else [cell], where))


def _trimmed(values: Iterable[Any], where: str) -> list[str]:
    tags = []
    for value in values:
        if isinstance(value, str) or (isinstance(value, Integral) and not isinstance(value, bool)):
            tags.append(str(value).strip())
        elif value is not None:
            raise InputError(f"{where}: {value!r:.40} is not a tag; give text or whole numbers")
    return [tag for tag in tags if tag]
