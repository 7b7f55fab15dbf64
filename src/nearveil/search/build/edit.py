"""Upserts and deletions, applied to a source by id."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog import Catalog, read_catalog
from nearveil.errors import InputError, WrongSpaceError
from nearveil.progress import Progress
from nearveil.search.arrays import Integers
from nearveil.search.build.intake import contents_of
from nearveil.search.build.records import check_sizes
from nearveil.search.build.source import Rows, Source, stacked, take
from nearveil.search.report import Report
from nearveil.search.space import Space, in_order
from nearveil.tables import Table
from nearveil.text import Encoder


@dataclass(frozen=True)
class Edit:
    source: Source
    """As it is afterwards."""
    same_vector: Integers
    """For each item, its number before if its vector has not changed, and otherwise -1."""
    same_item: Integers
    """Likewise, if its record has not changed either."""
    added: int
    replaced: int
    deleted: int
    notes: tuple[str, ...]


def read_upserts(source: Any, ids: Any, report: Report) -> Catalog:
    """Read items by the columns that the build used."""
    columns = {"text_columns": report.text_columns, "tags_column": report.tags_column}
    options: dict[str, Any] = {"ids": ids} | columns
    catalog = read_catalog(source, id_column=report.id_column if ids is None else None, **options)
    if ids is None and not catalog.id_column:
        raise InputError(
            "the items to upsert have no ids, so they could replace the wrong items; "
            "give a table with a column named id, or ids= in Python"
        )
    return catalog


def apply_edit(
    old: Source,
    space: Space,
    upserts: Catalog | None,
    delete: Iterable[str | int],
    encoder: Encoder | None,
    progress: Progress,
) -> Edit:
    ids, count = old.records["id"], old.records.height
    unwanted = [delete] if isinstance(delete, str | int | np.integer) else delete
    doomed = pl.Series([str(key).strip() for key in unwanted], dtype=pl.String).unique()
    gone = _numbers(ids, doomed)
    notes = [f"there is no id {key!r:.80} to delete" for key in doomed.filter(gone < 0).head(5)]
    gone, both, homes = gone[gone >= 0], old, np.empty(0, np.int64)
    if upserts:
        both = _joined(old, space, upserts, encoder, progress)
        given = both.records["id"][count:].cast(pl.String)
        homes = _numbers(ids, given)
        if clash := sorted({*doomed} & {*given}):
            raise InputError(f"the id {clash[0]!r:.80} is both upserted and deleted; choose one")
        notes += upserts.notes

    # An item that is replaced keeps its place, and new ones come last.
    newcomers, is_new = np.arange(count, count + len(homes)), homes < 0
    rows, replaced, by = np.arange(count), homes[~is_new], newcomers[~is_new]
    same_vector, same_item = rows.copy(), rows.copy()
    rows[replaced] = by
    same_vector[replaced[_differ(both.contents, replaced, by)]] = -1
    same_item[replaced[_differ(both.records, replaced, by) | (same_vector[replaced] < 0)]] = -1
    if both.records.schema != old.records.schema:
        same_item[:] = -1

    def final(values: Integers, tail: Any) -> Integers:
        return np.concatenate([np.delete(values, gone), np.broadcast_to(tail, is_new.sum())])

    if not len(rows := final(rows, newcomers[is_new])):
        raise InputError("that would delete every item, and an index needs one; remove the file")
    tables = {name: getattr(both, name) for name in ("records", "contents", "openings")}
    source = replace(old, **{n: take(t, rows) for n, t in tables.items() if t is not None})
    counts = int(is_new.sum()), int((same_item[replaced] < 0).sum()), len(gone)
    return Edit(source, final(same_vector, -1), final(same_item, -1), *counts, tuple(notes))


def _joined(
    old: Source, space: Space, upserts: Catalog, encoder: Encoder | None, progress: Progress
) -> Source:
    """The old items, then the upserts."""
    check_sizes(upserts.records)
    contents, openings = contents_of(upserts, encoder, progress)
    if contents is None or isinstance(contents, pl.Series) != bool(space.tags):
        kind = "tags" if space.tags else "vectors"
        raise WrongSpaceError(f"the index was built from {kind}; give {kind} for the new items too")
    if not space.tags:
        space.check(contents.shape)
    if names := upserts.dimension_names:
        contents = contents[:, in_order(space.names, {name: n for n, name in enumerate(names)})]
    records = _conformed(upserts.records, old)
    try:
        records = stacked(old.records, records)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"the new items' fields are of other types than the index's ({error!s:.120}); "
            "give them as the catalogue did"
        ) from None
    texts = None if openings is None else stacked(old.openings, openings)
    return replace(old, records=records, contents=stacked(old.contents, contents), openings=texts)


def _conformed(records: pl.DataFrame, old: Source) -> pl.DataFrame:
    """Give columns the index's spelling, and its types where no value changes by that."""
    table, columns = Table(old.records, "the index"), []
    for column in records:
        if name := table.find([column.name]):
            column = _cast(column.alias(name), old.records[name].dtype)
        columns.append(column)
    names = {column.name for column in columns}
    if len(names) < len(columns):
        raise InputError("two columns of the new items have the same name; rename one")
    # An item without a value would slip past every filter that excludes one.
    for name in (*old.recipe.filters, old.recipe.distinct):
        if name and name not in names:
            raise InputError(f"the new items have no column {name!r}, which searches use; add it")
    return pl.DataFrame(columns)


def _cast(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype.is_nested() or dtype.is_nested() or dtype == pl.Null:
        return column
    if dtype == pl.Boolean and column.dtype == pl.String:
        words = {"true": True, "false": False}
        cast = column.str.to_lowercase().replace_strict(words, default=None, return_dtype=dtype)
    else:
        cast = column.cast(dtype, strict=False)
    if dtype.is_integer():  # "007" and 7.5 are not 7
        return cast if cast.cast(column.dtype).equals(column) else column
    return cast if cast.null_count() == column.null_count() else column


def _numbers(ids: pl.Series, wanted: pl.Series) -> Integers:
    """The row of each wanted id, given as text, or -1."""
    texts = ids.cast(pl.String)
    rows = texts.is_in(wanted.implode()).arg_true()
    found = dict(zip(texts[rows], rows, strict=True))
    return np.array([found.get(key, -1) for key in wanted], np.int64)


def _differ(rows: Rows, first: Integers, second: Integers) -> Any:
    left, right = take(rows, first), take(rows, second)
    if isinstance(left, pl.DataFrame):
        left, right = left.to_struct(), right.to_struct()
    if isinstance(left, pl.Series):
        return np.asarray(left.ne_missing(right))
    unequal = left != right
    return np.diff(unequal.indptr) > 0 if sparse.issparse(unequal) else unequal.any(axis=1)
