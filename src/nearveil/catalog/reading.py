"""Read a catalogue or a set of queries from any source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog import columns
from nearveil.catalog.records import checked_ids, join_texts, make_records, warnings_about
from nearveil.catalog.sources import open_source
from nearveil.catalog.vector_columns import column_vectors, spread_vectors
from nearveil.catalog.vectors import Matrix
from nearveil.errors import InputError
from nearveil.tables import Table, frame_of_dicts


@dataclass(frozen=True, eq=False)
class Catalog:
    """Items to search. Exactly one of `vectors` and `texts` is set, with one entry a record."""

    records: pl.DataFrame
    """What a search returns: "id", then the other fields, all of them plain JSON values."""
    vectors: "Matrix | None" = None
    """Finite and shaped (items, dimensions). It may share memory with the source."""
    texts: list[str] | None = field(default=None, repr=False)
    id_column: str | None = None
    text_columns: tuple[str, ...] = ()
    vector_column: str | None = None
    notes: tuple[str, ...] = ()
    """What the user should be told."""


def read_catalog(
    source: object,
    *,
    ids: Iterable[Any] | None = None,
    id_column: str | None = None,
    text_columns: Sequence[str] = (),
    vector_column: str | None = None,
) -> Catalog:
    """Read a file, an array, a sparse matrix, a data frame, or a list of dicts or of strings.

    Columns that are not named are found. Without `ids` or an id column, ids count from 0.
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else list(text_columns)
    if ids is not None and id_column:
        raise InputError("both ids and an id column were given; give one of them")
    if text_columns and vector_column:
        raise InputError("both text columns and a vector column were given; give one of them")
    named = [name for name in (id_column, *text_columns, vector_column) if name]
    opened = open_source(source, named)
    if isinstance(opened, Table):
        return _from_table(opened, ids, id_column, text_columns, vector_column)
    if named:
        raise InputError(
            f"the source holds bare vectors, so it has no column {named[0]!r}; "
            "leave the option out, or give a table with a column of vectors"
        )
    return Catalog(_given_ids(ids, opened.shape[0]).to_frame("id"), opened)


def read_queries(source: object) -> "Matrix | list[str]":
    """Read query vectors shaped (queries, dimensions), or query texts."""
    table = open_source(source, queries=True)
    if not isinstance(table, Table):
        return table
    content = _content(table, columns.find_id(table), (), None, columns.QUERY_NAMES)
    if content.vectors is not None:
        return content.vectors
    texts = join_texts(table, content.text_columns)
    if not texts or not all(texts):
        place = table.place(texts.index("")) if texts else "every line"
        raise InputError(f"{table.name}, {place}: the query is empty; fill it in or remove it")
    return texts


@dataclass(frozen=True)
class _Content:
    """What a table is searched by, and the columns that therefore stay out of its records."""

    vectors: "Matrix | None" = None
    text_columns: Sequence[str] = ()
    vector_column: str | None = None
    left_out: Sequence[str] = ()
    notes: Sequence[str] = ()


def _content(
    table: Table,
    id_column: str | None,
    text_columns: Sequence[str],
    vector_column: str | None,
    preferred_texts: Sequence[str] = (),
) -> _Content:
    if text_columns:
        named = list(dict.fromkeys(table.require(name) for name in text_columns))
        unused = table.find(columns.VECTOR_NAMES)
        if unused is None or unused in (id_column, *named):
            return _Content(text_columns=named)
        note = f"column {unused!r} is left out, since the text is searched instead"
        return _Content(text_columns=named, left_out=[unused], notes=[note])
    if vector := table.require(vector_column) if vector_column else columns.find_vector(table):
        return _Content(column_vectors(table, vector), vector_column=vector, left_out=[vector])
    if preferred := table.find(preferred_texts):
        return _Content(text_columns=[preferred])
    if found := columns.find_texts(table, id_column):
        if table.find(columns.KNOWN_TEXT_NAMES):
            return _Content(text_columns=found)
        note = "no column has a usual name for text, so it was guessed; name another with --text"
        return _Content(text_columns=found, notes=[note])
    names = columns.find_dimensions(table, id_column)
    note = f"the {len(names)} columns from {names[0]!r} to {names[-1]!r} make up each vector"
    return _Content(spread_vectors(table, names), left_out=names, notes=[note])


def _from_table(
    table: Table,
    ids: Iterable[Any] | None,
    id_column: str | None,
    text_columns: Sequence[str],
    vector_column: str | None,
) -> Catalog:
    if ids is None:
        id_column = table.require(id_column) if id_column else columns.find_id(table)
    item_ids = checked_ids(table, id_column) if id_column else _given_ids(ids, table.frame.height)
    content = _content(table, id_column, text_columns, vector_column)
    texts = join_texts(table, content.text_columns) if content.vectors is None else None
    if texts is not None and not any(texts):
        raise InputError(
            f"{table.name} has no text in {', '.join(content.text_columns)}; "
            f"name another column (--text) from {table.listing()}"
        )
    dropped = {id_column, *content.left_out}
    fields = pl.DataFrame([column for column in table.frame if column.name not in dropped])
    records, renamed = make_records(item_ids, fields)
    return Catalog(
        records,
        content.vectors,
        texts,
        id_column,
        tuple(content.text_columns),
        content.vector_column,
        (*table.notes, *content.notes, *renamed, *warnings_about(table, texts)),
    )


def _given_ids(ids: Iterable[Any] | None, count: int) -> pl.Series:
    if ids is None:
        return pl.int_range(count, dtype=pl.Int64, eager=True)
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"ids is a {type(ids).__name__}; give a list with one id for each item")
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu":
        frame = pl.DataFrame({"id": ids})
    else:
        frame = frame_of_dicts([{"id": value} for value in ids])
    if frame.height != count:
        raise InputError(f"there are {frame.height:,} ids for {count:,} items; give one for each")
    return checked_ids(Table(frame, "ids"), "id")
