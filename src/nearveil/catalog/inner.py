"""Give a column to each field inside an object that may be the id, the text or the vector."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.names import BODY_NAMES, ID_NAMES, KNOWN_TEXT_NAMES, SUMMARY_NAMES
from nearveil.catalog.pairs import listed_values
from nearveil.catalog.prose import has_phrases, usual_texts
from nearveil.catalog.publishing import Choice, publish
from nearveil.catalog.vectors.finding import is_embedding
from nearveil.tables import Table, name_key
from nearveil.tables.cells import Cells
from nearveil.tables.nested import with_inner_columns

_SAMPLE_ROWS = 20
_IDS = {*map(name_key, ID_NAMES)}
_USUAL = {*map(name_key, (*ID_NAMES, *KNOWN_TEXT_NAMES))}
_DESCRIPTIONS = {*map(name_key, (*BODY_NAMES, *SUMMARY_NAMES))}


def with_searchable_fields(table: Table, named: Sequence[str]) -> Table:
    """Add a column, such as payload.title, for each nested field that is named or looks useful."""
    return table if table.inner else _with_listed_texts(_with_opened_objects(table, named), named)


def _with_listed_texts(table: Table, named: Sequence[str]) -> Table:
    """Add columns for values in lists such as [{"name": "description", "value": "..."}]."""
    missing = [name for name in named if not table.find([name])]
    columns = {}
    for outer, cells in table.given.items():
        if outer not in table.frame or not isinstance(table.frame[outer].dtype, pl.Struct):
            continue
        wanted = [
            n[len(outer) + 1 :]
            for n in missing
            if name_key(n[: len(outer)]) == name_key(outer) and n[len(outer) :].startswith(".")
        ]
        if "body" not in usual_texts(table):
            sample = map(listed_values, _head(table, [outer]).given[outer].values())
            wanted += [name for one in sample for name in one if name_key(name) in _DESCRIPTIONS]
        if not wanted:
            continue
        rows = [listed_values(cell) for cell in cells.spread(table.frame.height, None)]
        for name in dict.fromkeys(wanted):
            values = [row.get(name) for row in rows]
            if any(values) and f"{outer}.{name}" not in table.frame:
                columns[f"{outer}.{name}"] = Cells.of(values).column(len(values))
    if not columns:
        return table
    frame = pl.DataFrame(table.frame.to_dict() | columns)
    return replace(table, frame=frame, inner=table.inner | {*columns})


def _with_opened_objects(table: Table, named: Sequence[str]) -> Table:
    """Add columns for fields in objects. That is slow, so a table with text gets only a few."""
    objects = [one.name for one in table.frame if isinstance(one.dtype, pl.Struct)]
    if not objects:
        return table
    sample = with_inner_columns(_head(table, objects))
    wanted = [name for name in named if not table.find([name])]
    wanted += [name for name in sample.inner if is_embedding(sample.frame[name])]
    if (
        usual_texts(table)
        or any(map(is_embedding, [*table.frame, *sample.frame]))
        or has_phrases(table)
    ):
        wanted += [name for name in sample.inner if name_key(name.partition(".")[0]) in _USUAL]
        if not table.find(ID_NAMES) and not usual_texts(table):
            wanted += [name for name in sample.inner if name_key(name.partition(".")[2]) in _IDS]
        return with_inner_columns(table, wanted) if wanted else table
    return with_inner_columns(with_inner_columns(table), wanted)


def _head(table: Table, names: Sequence[str]) -> Table:
    frame = pl.DataFrame([table.frame[name].head(_SAMPLE_ROWS) for name in names])
    given = {}
    for name in filter(table.given.__contains__, names):
        cells = table.given[name]
        rows = [row for row in cells.rows[:_SAMPLE_ROWS] if row < _SAMPLE_ROWS]
        given[name] = Cells(b"".join(_lines(cells.lines, len(rows))), rows)
    return replace(table, frame=frame, given=given)


def _lines(text: bytes, count: int) -> Iterator[bytes]:
    start = 0
    for _ in range(count):
        end = text.index(b"\n", start) + 1
        yield text[start:end]
        start = end


def without_inner(fields: Fields, table: Table, names: Sequence[str]) -> Fields:
    """Remove the named nested fields, such as a vector, from the objects that hold them."""
    if not (inner := tuple(name for name in names if name in table.inner)):
        return fields
    return publish(fields, Choice(omit=inner, whole=tuple(fields.names))).fields
