"""Ids, which are whole numbers or text.

Two ids are the same if they are written the same. So 1 and "1" name one item, since a command line
or a CSV file cannot tell them apart, while "01", "a1", "A1" and "A1 " all differ.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.records import places, plain, rounded_numbers
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.cells import Cells

_EXACT_FLOATS = 2**53


def checked_ids(table: Table, name: str) -> Fields:
    """Return the ids in a column. Raise an InputError if one is empty or repeated."""
    column, where = table.frame[name], f"{table.name}, column {name!r}"
    if name not in table.given and column.dtype in (pl.String, pl.Int64):
        fields = Fields(column.to_frame("id"))
    else:
        cells = table.given.get(name)
        values = cells.spread(len(column), None) if cells else plain(column).to_list()
        if not {bool, list, dict}.isdisjoint(map(type, values)):
            raise InputError(
                f"{where}: ids must be text or numbers; name another column (--id or id_column=)"
            )
        fields = _fields_of(values)
    ids = fields.frame["id"]
    empty = ids.is_null()
    if ids.dtype == pl.String:
        empty |= ids.str.strip_chars() == ""
    if empty.any():
        raise InputError(
            f"{where}: the id is empty at {places(table, empty)}; "
            "give every item an id, or name another column (--id or id_column=)"
        )
    if ids.n_unique() < len(ids):
        repeated = ids.filter(ids.is_duplicated())[0]
        if rounded := rounded_numbers(table, name):
            raise InputError(f"{where}: duplicate id {repeated!r}, since {rounded}")
        raise InputError(
            f"{where}: duplicate id {repeated!r} at {places(table, ids == repeated)}; "
            "give every item its own id, or name another column (--id or id_column=)"
        )
    return fields


def as_id(value: Any) -> Any:
    """Return a value as an id. 7.0 becomes 7. Other floats and huge integers become text."""
    if isinstance(value, float | np.floating):
        value = float(value)
        return int(value) if abs(value) < _EXACT_FLOATS and not value % 1 else str(value)
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def with_numbered_ids(fields: Fields) -> Fields:
    """Turn each id that is a plain whole number, such as "7" but not "007", into an int."""
    texts = fields.frame["id"]
    numbers = texts.cast(pl.Int128, strict=False)
    is_number = numbers.cast(pl.String) == texts
    cells = zip(texts, numbers, is_number, strict=True)
    ids = _fields_of([number if fits else text for text, number, fits in cells])
    frame = fields.frame.with_columns(ids.frame["id"])
    return replace(fields, frame=frame, given={**fields.given, **ids.given})


def _fields_of(values: Sequence[Any]) -> Fields:
    """Store the ids as Int64 if they all fit. Otherwise the frame holds them as text."""
    if {*map(type, values)} == {int} and min(values) >= -(2**63) and max(values) < 2**63:
        return Fields(pl.DataFrame({"id": values}, {"id": pl.Int64}))
    ids = list(map(as_id, values))
    texts = [None if key is None else str(key) for key in ids]
    return Fields(pl.DataFrame({"id": texts}, {"id": pl.String}), {"id": Cells.of(ids)})
