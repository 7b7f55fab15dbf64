"""Read new items the way an earlier catalogue was read, and give their fields its types."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from nearveil.catalog.reading import Catalog, read_catalog
from nearveil.catalog.sources import open_source
from nearveil.catalog.tags import split_tags
from nearveil.catalog.vector_columns import spread_vectors
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.table import free_name

_EXACT_FLOATS = 2**53
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_upserts(
    source: object,
    ids: Iterable[Any] | None,
    id_column: str | None,
    text_columns: Sequence[str],
    vector_column: str | None,
    tags_column: str | None,
    dimensions: Sequence[str],
) -> Catalog:
    """The columns are the earlier catalogue's. Nothing is guessed again if it can be known."""
    named = [n for n in (id_column, *text_columns, vector_column, tags_column, *dimensions) if n]
    table = open_source(source, named, prefer_tags=bool(tags_column))
    if not isinstance(table, Table):
        catalog = read_catalog(table, ids=ids)
    else:
        if text_columns and not table.find(text_columns[:1]):
            raise InputError(
                f"{table.name} has no column {text_columns[0]!r}; an upsert replaces whole items, "
                "so give every column of the catalogue"
            )
        if dimensions:
            names = [table.require(name) for name in dimensions]
            vector_column = free_name("vector", table.frame.columns)
            vectors = pl.Series(vector_column, spread_vectors(table, names))
            others = [column for column in table.frame if column.name not in names]
            table = replace(table, frame=pl.DataFrame([*others, vectors]))
        catalog = read_catalog(
            table,
            ids=ids,
            id_column=table.find([id_column]) if id_column and ids is None else None,
            # JSON leaves out an empty description, but an item needs its first text.
            text_columns=[*text_columns[:1], *filter(lambda n: table.find([n]), text_columns[1:])],
            vector_column=vector_column,
            tags_column=tags_column,
        )
    if ids is None and not catalog.id_column:
        raise InputError(
            "the items to upsert have no ids, so they could replace the wrong items; "
            "give them a column named id (ids= in Python), or build the index with --id COLUMN"
        )
    return catalog


def joined_records(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The old records, then the new under the old spellings, and the fields that the new lack.

    An old column widens only where all of its values stay as they were.
    """
    headers, olds, news = Table(old, "the index"), old.to_dict(), {}
    for column in new:
        name = headers.find([column.name]) or column.name
        if name in news:
            raise InputError(f"the new items have two columns for {name!r}; remove one")
        if name in olds:
            olds[name], column = _of_one_type(olds[name], column)
        news[name] = column
    both = pl.concat([pl.DataFrame(olds), pl.DataFrame(news)], how="diagonal_relaxed")
    return both, [name for name in olds if name not in news]


def _of_one_type(old: pl.Series, new: pl.Series) -> tuple[pl.Series, pl.Series]:
    if old.dtype == new.dtype or not old.count():
        return old, new
    if not new.count():
        return old, new.clear(len(new)).cast(pl.Null)
    if isinstance(old.dtype, pl.List) or isinstance(new.dtype, pl.List):
        old, new = _as_lists(old, split=False), _as_lists(new, split=not _holds_links(new))
        inner, _ = _of_one_type(old.explode(), new.explode())
        return old.cast(pl.List(inner.dtype)), new.cast(pl.List(inner.dtype))
    if isinstance(old.dtype, pl.Struct) and isinstance(new.dtype, pl.Struct):
        joined_records(old.struct.unnest(), new.struct.unnest())  # only to refuse a clash
        return old, new
    if not (old.dtype.is_nested() or new.dtype.is_nested()):
        for before, after in _readings(old, new):
            if after.null_count() <= (new.cast(pl.String) == "").sum() + new.null_count():
                return before, after
    raise InputError(
        f"the new items' field {old.name!r} holds {new.drop_nulls()[0]!r:.60} where the index "
        f"holds values like {old.drop_nulls()[0]!r:.60}; give it alike, or build the index again"
    )


def _readings(old: pl.Series, new: pl.Series) -> Iterable[tuple[pl.Series, pl.Series]]:
    """Ways to give two plain columns one type, the best first. What cannot be read is null."""
    text = new.cast(pl.String).str.strip_chars()
    if old.dtype == pl.String:
        yield old, new.cast(pl.String)
    elif old.dtype == pl.Boolean:
        yield old, text.str.to_lowercase().replace_strict(_BOOLEANS, default=None)
    elif old.dtype.is_integer():
        whole = text.str.extract(r"^(-?(?:0|[1-9]\d*))(?:\.0+)?$")  # "007" is not 7
        yield old, whole.cast(old.dtype, strict=False)
        yield old.cast(pl.Int64, strict=False), whole.cast(pl.Int64, strict=False)
        if old.name == "id":
            yield old.cast(pl.String), text
        elif old.is_between(-_EXACT_FLOATS, _EXACT_FLOATS).all():
            yield old.cast(pl.Float64), text.cast(pl.Float64, strict=False)
    else:
        yield old, text.cast(pl.Float64, strict=False)


def _as_lists(column: pl.Series, split: bool) -> pl.Series:
    """A feed gives one value bare and several as a list, and a CSV cell lists them in its text."""
    if isinstance(column.dtype, pl.List):
        return column
    if split and column.dtype == pl.String:
        cells = [cell and [str(part).strip() for part in split_tags(cell)] for cell in column]
        return pl.Series(column.name, [cell or None for cell in cells], pl.List(pl.String))
    cell = pl.first()
    return (
        column.to_frame().select(pl.when(cell.is_not_null()).then(pl.concat_list(cell))).to_series()
    )


def _holds_links(column: pl.Series) -> bool:
    return column.dtype == pl.String and column.str.contains("://", literal=True).any()
