"""Turns a catalogue's filter fields and ad terms into the traits of its manifest."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.nested import field_values
from nearveil.catalog.terms.campaigns import public_terms
from nearveil.core.tag_lists import split_tags
from nearveil.errors import InputError
from nearveil.search.fitting.records import FILTER
from nearveil.search.fitting.source import Source
from nearveil.search.indexing.ranges import Measures, measure
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.spelling import lines_of, spellings
from nearveil.search.wire.traits import Trait, Traits, marks_of
from nearveil.tables import Table


def field_names(fields: Fields, names: Sequence[str]) -> tuple[str, ...]:
    """Return the columns that the user named, spelled as the records spell them."""
    table = Table(pl.DataFrame(schema=fields.names), "the catalogue")

    def spelled(name: str) -> str:
        is_nested = not table.find([name]) and field_values(fields, name) is not None
        return name if is_nested else table.require(name)

    return tuple(dict.fromkeys(map(spelled, names)))


def check_flat(records: pl.DataFrame, declared: Sequence[str]) -> None:
    for name in declared:
        for cell in map(msgspec.json.decode, records[FILTER + name].unique()):
            members = cell if isinstance(cell, list) else [cell]
            if not {list, dict}.isdisjoint(map(type, members)):
                raise InputError(
                    f"column {name!r} is nested; filter by a column of values or of lists, "
                    f"or name a field inside it, as in {name}.colour"
                )


def range_notes(
    records: pl.DataFrame, filters: Sequence[str], before: pl.DataFrame | None = None
) -> list[str]:
    """Return notes on the values that ranges cannot read, except those already in `before`."""
    notes = []
    for name in filters:
        flaw, unread = _range_flaws(records, name)
        if before is not None and (flaw or unread):
            old_flaw, old_unread = _range_flaws(before, name)
            known = {*map(repr, old_unread)}
            flaw = None if flaw == old_flaw else flaw
            unread = [value for value in unread if repr(value) not in known]
        notes += [flaw] if flaw else []
        if unread:
            others = f" or {len(unread) - 1:,} other such values" if unread[1:] else ""
            notes.append(
                f"a filter with < or > on {name!r} will skip the items that have "
                f"{unread[0]!r:.40}{others}, which cannot be read as a number, price or date "
                "like the rest of that field"
            )
    return notes


def _range_flaws(records: pl.DataFrame, name: str) -> tuple[str | None, list[Any]]:
    """Return a note on the field as a whole, if it needs one, and the values that pass no range."""
    try:
        measures = measure(_decoded(records[FILTER + name].unique(maintain_order=True)))
    except InputError as doubt:
        return f"the field {name!r} has no ranges: {doubt}", []
    if not measures:
        return None, []
    mixed = " and ".join(measures.units[:2])
    flaw = f"the field {name!r} mixes currencies, such as {mixed}; a range must name one"
    return flaw if measures.units[1:] else None, measures.unread


def build_traits(source: Source, slots: Integers) -> Traits:
    """Return the traits of the item in each slot."""
    records, recipe, distinct = source.records, source.recipe, source.recipe.distinct
    fields = {name: _filter_trait(records[FILTER + name][slots]) for name in recipe.filters}
    if distinct and distinct not in fields:
        fields[distinct] = _trait(records[FILTER + distinct][slots], _json_members, named=False)
    columns = () if source.terms is None else public_terms(source.terms, records["id"])
    terms = {column.name: _trait(column[slots], _whole) for column in columns if column.count()}
    marks = marks_of(records["id"][slots]).tobytes() if recipe.encoder or fields or terms else b""
    try:
        return Traits(records.height, fields, distinct, terms, marks)
    except ValueError as error:
        raise InputError(f"{error}; declare fewer fields with --filter or filters=") from None


def _trait(
    column: pl.Series, values_of: Callable[[Any], tuple[str, ...]], named: bool = True
) -> Trait:
    cells = column.unique(maintain_order=True)
    values, codes = _coded([*map(values_of, cells.to_list())])
    return Trait.of(values if named else [], _spread(column, cells, codes))


def _filter_trait(column: pl.Series) -> Trait:
    cells = column.unique(maintain_order=True)
    decoded = _decoded(cells)
    measures: Measures | None = None
    with suppress(InputError):  # `range_notes` has told the user
        measures = measure(decoded)
    if not measures:
        values, codes = _coded([*map(_members, decoded)])
        return Trait.of(values, _spread(column, cells, codes))
    is_bare = measures.are_bare(decoded)
    spelled = [() if bare else _members(cell) for cell, bare in zip(decoded, is_bare, strict=True)]
    values, codes = _coded(spelled)
    scale, codes = measures.scale(codes, is_bare)
    return Trait.of(values, _spread(column, cells, codes), scale)


def _coded(cells: Sequence[tuple[str, ...]]) -> tuple[list[tuple[str, ...]], Integers]:
    """Number the distinct cells in order of appearance, which keeps a cluster's codes close."""
    known: dict[tuple[str, ...], int] = {(): 0}
    codes = [known.setdefault(cell, len(known)) for cell in cells]
    return [*known], np.array(codes, np.int64)


def _spread(column: pl.Series, cells: pl.Series, codes: Integers) -> Integers:
    """Return each row's code, given the code of each distinct cell."""
    frame, coded = column.to_frame("cell"), pl.DataFrame({"cell": cells, "code": codes})
    joined = frame.join(coded, on="cell", how="left", nulls_equal=True, maintain_order="left")
    return joined["code"].to_numpy()


def _decoded(cells: pl.Series) -> list[Any]:
    """Decode each cell from JSON. A text such as "[40, 41]" is read as a list."""
    return [*map(_decode, cells.to_list())]


def _decode(cell: bytes) -> Any:
    value = msgspec.json.decode(cell)
    is_list = isinstance(value, str) and value.startswith("[") and value.endswith("]")
    return split_tags(value) if is_list else value


def _json_members(cell: bytes) -> tuple[str, ...]:
    return _members(_decode(cell))


def _whole(cell: str | None) -> tuple[str, ...]:
    return (cell,) if cell else ()


def _members(cell: Any) -> tuple[str, ...]:
    if len(lines := lines_of(cell)) > 1:
        cell = [cell, *lines]
    if isinstance(cell, list):
        return tuple(sorted({spelling for member in cell for spelling in spellings(member)}))
    return spellings(cell)
