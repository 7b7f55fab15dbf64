"""Upserts and deletions, applied to a source by id."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog import Catalog
from nearveil.catalog.terms import check_new_terms, read_terms
from nearveil.catalog.upserts import joined_records
from nearveil.errors import InputError
from nearveil.progress import Progress
from nearveil.search.arrays import Integers
from nearveil.search.build.intake import contents_of
from nearveil.search.build.records import check_sizes
from nearveil.search.build.source import Rows, Source, stacked, take
from nearveil.search.space import Space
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
    doomed = pl.Series([str(key).strip() for key in unwanted], dtype=pl.String).unique(
        maintain_order=True
    )
    gone, notes = _numbers(ids, doomed), []
    if len(absent := doomed.filter(gone < 0)):
        more = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        notes.append(f"there is no id {absent[0]!r:.80}{more} to delete")
    gone, both, homes = gone[gone >= 0], old, np.empty(0, np.int64)
    if upserts:
        both, notes_on_fields = _joined(old, space, upserts, encoder, progress)
        given = both.records["id"][count:].cast(pl.String)
        homes = _numbers(ids, given)
        if given.is_duplicated().any():
            raise InputError("two of the new items have the same id; keep one of them")
        if clash := sorted({*doomed} & {*given}):
            raise InputError(f"the id {clash[0]!r:.80} is both upserted and deleted; choose one")
        notes += [*upserts.notes, *notes_on_fields]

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
    tables = {name: getattr(both, name) for name in ("records", "contents", "openings", "terms")}
    source = replace(old, **{n: take(t, rows) for n, t in tables.items() if t is not None})
    counts = int(is_new.sum()), int((same_item[replaced] < 0).sum()), len(gone)
    return Edit(source, final(same_vector, -1), final(same_item, -1), *counts, tuple(notes))


def _joined(
    old: Source, space: Space, upserts: Catalog, encoder: Encoder | None, progress: Progress
) -> tuple[Source, list[str]]:
    """The old items, then the upserts, and notes on their fields."""
    check_sizes(upserts.records)
    contents, openings = contents_of(upserts, encoder, progress)
    if (
        contents is None
        or (openings is None) != (encoder is None)
        or isinstance(contents, pl.Series) != bool(space.tags)
    ):
        kind = "tags" if space.tags else "text" if encoder else "vectors"
        raise InputError(f"the index was built from {kind}; give {kind} for the new items too")
    if not space.tags and contents.shape[1] != space.dimensions:
        raise InputError(
            f"the new items have {contents.shape[1]:,} dimensions and the index has "
            f"{space.dimensions:,}; make them the way its items were made"
        )
    records, lacking = joined_records(old.records, upserts.records)
    # An item without a value would slip past every filter that excludes one.
    if needed := [name for name in lacking if name in (*old.recipe.filters, old.recipe.distinct)]:
        raise InputError(f"the new items have no column {needed[0]!r}, which searches use; add it")
    notes = [f"the new items have no {', '.join(lacking)}, so that is empty for them"] * bool(
        lacking
    )
    if records["id"].dtype == pl.String != old.records["id"].dtype:
        notes.append("a new id is not a whole number, so hits now give every id as text")
    return replace(
        old,
        records=records,
        contents=stacked(old.contents, contents),
        openings=None if openings is None else stacked(old.openings, openings),
        terms=_joined_terms(old, upserts.records),
    ), notes


def _joined_terms(old: Source, records: pl.DataFrame) -> pl.DataFrame | None:
    check_new_terms(old.records, records)
    new, _ = read_terms(records)
    if old.terms is None and not new.width:
        return None
    if (
        old.terms is not None
        and "advertiser" in old.terms
        and not old.terms["advertiser"].has_nulls()
        and "advertiser" not in new
    ):
        raise InputError(
            "the new items name no advertiser, so nobody could block them; give them that column, "
            "as the catalogue did"
        )
    parts = (old.terms, old.records.height), (new, records.height)
    filled = [t if t is not None and t.width else pl.DataFrame(height=rows) for t, rows in parts]
    return pl.concat(filled, how="diagonal")


def _numbers(ids: pl.Series, wanted: pl.Series) -> Integers:
    """The row of each wanted id, given as text, or -1."""
    if wanted.is_empty():
        return np.empty(0, np.int64)
    texts, wanted = ids.cast(pl.String).str.strip_chars(), wanted.str.strip_chars()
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
