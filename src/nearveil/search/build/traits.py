"""From the columns of a catalogue to the traits in its manifest."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog.terms import read_terms
from nearveil.errors import InputError
from nearveil.search.arrays import Integers
from nearveil.search.traits import Trait, Traits, folded, marks_of
from nearveil.tables import Table

# "US, CA" and "en-GB;fr" are lists, while "Home, Garden" is one name.
_CODE = r"[a-z]{2,3}([-_][a-z]{2,4})?"
_CODES = re.compile(rf"{_CODE}( ?[,;|] ?{_CODE})+")


def field_names(records: pl.DataFrame, names: Sequence[str]) -> tuple[str, ...]:
    """The columns that the user means, as the records spell them."""
    table = Table(records, "the catalogue")
    found = tuple(dict.fromkeys(table.require(name) for name in names))
    for name in found:
        dtype = records[name].dtype
        if (dtype.inner if isinstance(dtype, pl.List) else dtype).is_nested():
            raise InputError(f"column {name!r} is nested; filter by a column of values or of lists")
    return found


def build_traits(
    records: pl.DataFrame,
    slots: Integers,
    filters: Sequence[str],
    distinct: str | None,
    is_text: bool,
) -> tuple[Traits, list[str]]:
    """The traits of the record in each slot, and notes for the user."""
    fields = {name: _trait(records[name][slots], _members) for name in filters}
    if distinct and distinct not in fields:
        fields[distinct] = _trait(records[distinct][slots], _members, named=False)
    columns, notes = read_terms(records)
    terms = {column.name: _trait(column[slots], _whole) for column in columns}
    marks = marks_of(records["id"][slots]).tobytes() if is_text or fields or terms else b""
    try:
        return Traits(records.height, fields, distinct, terms, marks), notes
    except ValueError as error:
        raise InputError(f"{error}; declare fewer fields with --filter") from None


def _trait(
    column: pl.Series, values_of: Callable[[Any], tuple[str, ...]], named: bool = True
) -> Trait:
    """Codes count up as values first appear, which keeps those of one cluster close together."""
    frame = column.to_frame("cell")
    cells = frame.unique(maintain_order=True)
    known: dict[tuple[str, ...], int] = {(): 0}
    codes = [known.setdefault(values_of(cell), len(known)) for cell in cells["cell"].to_list()]
    coded = cells.with_columns(code=np.array(codes, np.uint32))
    joined = frame.join(coded, on="cell", how="left", nulls_equal=True, maintain_order="left")
    return Trait.of([*known] if named else [], joined["code"].to_numpy())


def _whole(cell: str | None) -> tuple[str, ...]:
    return (cell,) if cell else ()


def _members(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, list):
        return tuple(sorted({folded(member) for member in cell} - {""}))
    text = folded(cell)
    parts = re.split(" ?[,;|] ?", text) if _CODES.fullmatch(text) else []
    return (text, *parts) if text else ()
