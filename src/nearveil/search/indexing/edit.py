"""Upserts and deletions, applied to a source by id."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog import Catalog
from nearveil.catalog.fields import Fields
from nearveil.catalog.ids import as_id, with_numbered_ids
from nearveil.catalog.terms import check_new_terms, read_terms
from nearveil.catalog.upserts import respelled
from nearveil.core.work import Progress
from nearveil.errors import InputError
from nearveil.search.fitting.records import check_sizes, joined, pack, term_columns, unpack
from nearveil.search.fitting.source import Rows, Source, stacked, take
from nearveil.search.indexing.declared import check_flat
from nearveil.search.indexing.intake import contents_of
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Space
from nearveil.tables import name_key
from nearveil.text import Encoder

_LISTED_FIELDS = 256  # past this, a record carries the names of its new fields itself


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
    doomed = pl.Series([str(as_id(key)) for key in unwanted], dtype=pl.String).unique(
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
        if clash := sorted({*doomed} & {*given}):
            raise InputError(f"the id {clash[0]!r:.80} is both upserted and deleted; choose one")
        notes += [*upserts.notes, *notes_on_fields]

    # An item that is replaced keeps its place, and new ones come last.
    newcomers, is_new = np.arange(count, count + len(homes)), homes < 0
    rows, replaced, by = np.arange(count), homes[~is_new], newcomers[~is_new]
    same_vector, same_item = rows.copy(), rows.copy()
    rows[replaced] = by
    same_vector[replaced[_differ(both.contents, replaced, by)]] = -1
    same_item[replaced[_differ(both.records["record"], replaced, by)]] = -1
    same_item[same_vector < 0] = -1

    def final(values: Integers, tail: Any) -> Integers:
        return np.concatenate([np.delete(values, gone), np.broadcast_to(tail, is_new.sum())])

    if not len(rows := final(rows, newcomers[is_new])):
        raise InputError("that would delete every item, and an index needs one; remove the file")
    tables = {name: getattr(both, name) for name in ("records", "contents", "texts", "terms")}
    source = replace(both, **{n: take(t, rows) for n, t in tables.items() if t is not None})
    counts = int(is_new.sum()), int((same_item[replaced] < 0).sum()), len(gone)
    return Edit(source, final(same_vector, -1), final(same_item, -1), *counts, tuple(notes))


def _joined(
    old: Source, space: Space, upserts: Catalog, encoder: Encoder | None, progress: Progress
) -> tuple[Source, list[str]]:
    """The old items, then the upserts, and notes on their fields."""
    fields, notes = _fitted(old, upserts.fields)
    unlisted = [name for name in fields.frame.columns if name not in old.recipe.fields]
    names = (*old.recipe.fields, *unlisted[: max(0, _LISTED_FIELDS - len(old.recipe.fields))])
    records = pack(fields, names, old.recipe.declared)
    check_sizes(records, names)
    check_flat(records, old.recipe.declared)
    contents, texts = contents_of(upserts, encoder, progress), upserts.text_cells
    if (
        contents is None
        or (texts is None) != (encoder is None)
        or isinstance(contents, pl.Series) != bool(space.tags)
    ):
        kind = "tags" if space.tags else "text" if encoder else "vectors"
        raise InputError(f"the index was built from {kind}; give {kind} for the new items too")
    if not space.tags and contents.shape[1] != space.dimensions:
        raise InputError(
            f"the new items have {contents.shape[1]:,} dimensions and the index has "
            f"{space.dimensions:,}; make them the way its items were made"
        )
    return replace(
        old,
        recipe=msgspec.structs.replace(old.recipe, fields=names),
        records=joined(old.records, records),
        contents=stacked(old.contents, contents),
        texts=_joined_texts(old.texts, texts),
        terms=_joined_terms(old, records),
    ), notes


def _fitted(old: Source, fields: Fields) -> tuple[Fields, list[str]]:
    """The new items' fields as they will be stored, and notes on how they differ from the old."""
    example, notes = unpack(old.records["record"][0], old.recipe.fields), []
    if fields.from_text:
        _check_untrimmed(old.records["id"], fields.frame["id"])
        fields = respelled(fields, old.recipe.fields)
        fields = with_numbered_ids(fields) if isinstance(example["id"], int) else fields
        texts = [one.name for one in fields.frame[:, 1:] if one.dtype == pl.String]
        if typed := [name for name in texts if not isinstance(example.get(name), str | None)]:
            notes.append(
                f"the new items have {', '.join(typed)} as text, unlike other items; "
                "to give numbers or lists, upsert JSON Lines or Parquet"
            )
    keys = {*map(name_key, fields.names)}
    # An item without a value would slip past every filter that excludes one.
    if needed := [name for name in old.recipe.declared if name_key(name) not in keys]:
        raise InputError(f"the new items have no column {needed[0]!r}, which searches use; add it")
    if lacking := [name for name in example if name_key(name) not in keys]:
        notes.append(f"the new items have no {', '.join(lacking)}, so their records lack that")
    return fields, notes


def _check_untrimmed(ids: pl.Series, trimmed: pl.Series) -> None:
    """A file whose cells are trimmed cannot say whether it means "A1" or "A1 "."""
    if ids.dtype == pl.String:
        bare = ids.str.strip_chars()
        for key in ids.filter((bare != ids) & bare.is_in(trimmed.implode())).head(1):
            raise InputError(
                f"the new id {key.strip()!r:.80} may mean the index's {key!r:.80}, since this "
                "file's cells are trimmed; upsert that item as JSON Lines or Parquet"
            )


def _joined_texts(old: pl.DataFrame | None, new: pl.DataFrame | None) -> pl.DataFrame | None:
    if old is None or new is None:
        return None
    return pl.concat([old, respelled(Fields(new), old.columns).frame], how="diagonal")


def _joined_terms(old: Source, records: pl.DataFrame) -> pl.DataFrame | None:
    check_new_terms(term_columns(old.records), term_columns(records))
    new, _ = read_terms(term_columns(records))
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
    rows = ids.is_in(wanted.cast(ids.dtype, strict=False).implode()).arg_true()
    found = dict(zip(ids[rows].cast(pl.String), rows, strict=True))
    return np.array([found.get(key, -1) for key in wanted], np.int64)


def _differ(rows: Rows, first: Integers, second: Integers) -> Any:
    left, right = take(rows, first), take(rows, second)
    if isinstance(left, pl.Series):
        return np.asarray(left.ne_missing(right))
    unequal = left != right
    return np.diff(unequal.indptr) > 0 if sparse.issparse(unequal) else unequal.any(axis=1)
