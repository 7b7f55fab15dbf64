"""From the columns of a catalogue to the traits in its manifest."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.core.tag_lists import split_tags
from nearveil.errors import InputError
from nearveil.search.fitting.records import FILTER
from nearveil.search.fitting.source import Source
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.spelling import lines_of, spellings
from nearveil.search.wire.traits import Trait, Traits, marks_of
from nearveil.tables import Table


def field_names(fields: Fields, names: Sequence[str]) -> tuple[str, ...]:
    """The columns that the user means, as the records spell them."""
    table = Table(pl.DataFrame(schema=fields.names), "the catalogue")
    return tuple(dict.fromkeys(table.require(name) for name in names))


def check_flat(records: pl.DataFrame, declared: Sequence[str]) -> None:
    for name in declared:
        for cell in map(msgspec.json.decode, records[FILTER + name].unique()):
            members = cell if isinstance(cell, list) else [cell]
            if not {list, dict}.isdisjoint(map(type, members)):
                raise InputError(
                    f"column {name!r} is nested; filter by a column of values or of lists"
                )


def build_traits(source: Source, slots: Integers) -> Traits:
    """The traits of the item in each slot."""
    records, recipe, distinct = source.records, source.recipe, source.recipe.distinct
    fields = {name: _trait(records[FILTER + name][slots], _json_members) for name in recipe.filters}
    if distinct and distinct not in fields:
        fields[distinct] = _trait(records[FILTER + distinct][slots], _json_members, named=False)
    columns = () if source.terms is None else source.terms
    terms = {column.name: _trait(column[slots], _whole) for column in columns if column.count()}
    marks = marks_of(records["id"][slots]).tobytes() if recipe.encoder or fields or terms else b""
    try:
        return Traits(records.height, fields, distinct, terms, marks)
    except ValueError as error:
        raise InputError(f"{error}; declare fewer fields with --filter or filters=") from None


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


def _json_members(cell: bytes) -> tuple[str, ...]:
    return _members(msgspec.json.decode(cell))


def _whole(cell: str | None) -> tuple[str, ...]:
    return (cell,) if cell else ()


def _members(cell: Any) -> tuple[str, ...]:
    if isinstance(cell, str) and cell.startswith("[") and cell.endswith("]"):
        cell = split_tags(cell)
    elif len(lines := lines_of(cell)) > 1:
        cell = [cell, *lines]
    if isinstance(cell, list):
        return tuple(sorted({spelling for member in cell for spelling in spellings(member)}))
    return spellings(cell)
