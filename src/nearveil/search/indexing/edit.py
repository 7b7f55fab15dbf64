"""Applies upserts, patches and deletions to a source, by id."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from nearveil.catalog import Catalog
from nearveil.catalog.documents.passages import rows_of_documents, with_passages
from nearveil.catalog.ids import as_id
from nearveil.catalog.publishing import Published
from nearveil.catalog.records import whole_texts
from nearveil.catalog.terms.campaigns import shared
from nearveil.core.work import Progress
from nearveil.errors import InputError
from nearveil.search.fitting.records import FILTER, joined
from nearveil.search.fitting.source import Rows, Source, stacked, take
from nearveil.search.indexing.arrivals import Arrivals, patched, upserted
from nearveil.search.indexing.declared import range_notes
from nearveil.search.indexing.departures import check_feed
from nearveil.search.indexing.intake import missing_encoder
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Space
from nearveil.text import Encoder


@dataclass(frozen=True)
class Changes:
    """The changes that an update asks for, in the order in which they are applied."""

    delete: Iterable[str | int]
    upserts: Catalog | None
    patch: Catalog | None
    is_sync: bool
    """This is true if the upserts are the whole catalogue, so that other items are deleted."""
    max_deleted: float | None
    """The share of the items that a sync may delete, if the user chose one."""


@dataclass(frozen=True)
class Edit:
    source: Source
    """The source after the changes."""
    same_vector: Integers
    """Each item's old row if its vector and text are unchanged, and otherwise -1."""
    same_item: Integers
    """Each item's old row if its record and terms are unchanged too, and otherwise -1."""
    added: int
    replaced: int
    deleted: int
    notes: tuple[str, ...]
    published: tuple[Published, ...]
    """The fields of the upserts and of the patch that clients will see."""


def apply_edit(
    old: Source, space: Space, changes: Changes, encoder: Encoder | None, progress: Progress
) -> Edit:
    ids, count = old.records["id"], old.records.height
    doomed = _written(changes.delete)
    if len(doomed) and old.texts is not None:
        doomed = with_passages(doomed, ids).unique(maintain_order=True)
    gone = _numbers(ids, doomed)
    notes, gone = _absent(doomed.filter(gone < 0), "delete"), gone[gone >= 0]

    # Each version of an item is a row of `both`. One that is replaced keeps its place in `rows`.
    both, rows, arrivals = old, np.arange(count), list[Arrivals]()
    if changes.upserts:
        given = _ids_of(changes.upserts, ids)
        if len(clash := doomed.filter(doomed.is_in(given.implode()))):
            raise InputError(f"the id {clash[0]!r:.80} is both upserted and deleted; choose one")
        homes, newcomers = _numbers(ids, given), count + np.arange(len(given))
        if changes.is_sync:
            gone = np.setdiff1d(rows, homes, assume_unique=True)
            check_feed(old, changes.upserts, given, homes, changes.max_deleted)
        elif documents := changes.upserts.documents:  # a document is replaced whole
            own = rows_of_documents(ids, documents).to_numpy()
            gone = np.union1d(gone, np.setdiff1d(own, homes))
        arrivals.append(upserted(old, space, changes.upserts))
        both = _joined(both, arrivals[-1].source)
        rows[homes[homes >= 0]] = newcomers[homes >= 0]
        rows = np.append(rows, newcomers[homes < 0])
    origins = np.delete(np.where(np.arange(len(rows)) < count, np.arange(len(rows)), -1), gone)
    if not len(rows := np.delete(rows, gone)):
        raise InputError("that would delete every item, and an index needs one; remove the file")
    if changes.is_sync:  # the feed's order is kept, since it shows where the next one was cut
        origins, rows = origins[order := rows.argsort()], rows[order]

    if changes.patch:
        present = both.records["id"][rows]
        given = _ids_of(changes.patch, present)
        places = _numbers(present, given)
        notes += _absent(given.filter(places < 0), "patch")
        if len(known := np.flatnonzero(places >= 0)):
            arrivals.append(patched(both, space, changes.patch, known, rows[places[known]]))
            rows[places[known]] = both.records.height + np.arange(len(known))
            both = _joined(both, arrivals[-1].source)

    touched = np.flatnonzero(rows >= count)
    contents, content_rows = both.contents, rows.copy()
    if both.texts is not None and len(touched):
        texts, before = whole_texts(both.texts), origins[touched]
        contents, content_rows[touched] = _encoded(
            old.contents, texts[:count], texts[rows[touched]], before, encoder, progress, notes
        )
    again = touched[origins[touched] >= 0]
    was, now, same_vector = origins[again], rows[again], origins.copy()
    same_vector[again[_differ(contents, was, content_rows[again])]] = -1
    for cells in () if both.texts is None else both.texts:
        same_vector[again[_differ(cells, was, now)]] = -1
    same_item = same_vector.copy()
    for name in "record", *(FILTER + name for name in old.recipe.declared):
        same_item[again[_differ(both.records[name], was, now)]] = -1

    tables = {name: getattr(both, name) for name in ("records", "texts", "terms")}
    kept = {name: take(table, rows) for name, table in tables.items() if table is not None}
    if "terms" in kept and arrivals:
        kept["terms"] = shared(kept["terms"], both.terms, origins)
        for cells, old_cells in zip(kept["terms"][again], take(both.terms, was), strict=True):
            same_item[again[cells.ne_missing(old_cells).to_numpy()]] = -1
    notes += range_notes(kept["records"], old.recipe.filters, old.records) if arrivals else []
    return Edit(
        replace(both, contents=take(contents, content_rows), **kept),
        same_vector,
        same_item,
        added=int((origins < 0).sum()),
        replaced=int((same_item[again] < 0).sum()),
        deleted=len(gone),
        notes=tuple(dict.fromkeys([*notes, *(note for one in arrivals for note in one.notes)])),
        published=tuple(one.published for one in arrivals),
    )


def _encoded(
    vectors: Rows,
    old: pl.Series,
    new: pl.Series,
    origins: Integers,
    encoder: Encoder | None,
    progress: Progress,
    notes: list[str],
) -> tuple[Rows, Integers]:
    """Encode the texts that no old item had, and append their vectors to the old ones.

    Returns all the vectors, and the row of each new text among them.
    """
    rows = origins.copy()
    moved = np.flatnonzero((origins < 0) | (old[origins.clip(0)] != new).to_numpy())
    rows[moved] = _numbers(old, new[moved])
    if not len(unknown := np.flatnonzero(rows < 0)):
        return vectors, rows
    if encoder is None:
        raise missing_encoder("to encode new text")
    fresh = new[unknown].unique(maintain_order=True)
    rows[unknown] = len(old) + _numbers(fresh, new[unknown])
    encoded = encoder.encode(fresh.to_list(), progress, notes=notes)
    return stacked(vectors, encoded.astype(vectors.dtype, copy=False)), rows


def _joined(old: Source, new: Source) -> Source:
    """Append the new items to the old. For text, the contents stay those of the old items alone."""
    parts = (old.terms, old.records.height), (new.terms, new.records.height)
    filled = [t if t is not None and t.width else pl.DataFrame(height=rows) for t, rows in parts]
    terms = pl.concat(filled, how="diagonal")
    texts = [cells for cells in (old.texts, new.texts) if cells is not None]
    return replace(
        new,
        records=joined(old.records, new.records),
        contents=old.contents if texts else stacked(old.contents, new.contents),
        texts=pl.concat(texts, how="diagonal") if texts else None,
        terms=terms if terms.width else None,
    )


def _written(keys: Iterable[str | int]) -> pl.Series:
    several = [keys] if isinstance(keys, str | int | np.integer) else keys
    return pl.Series([*dict.fromkeys(str(as_id(key)) for key in several)], dtype=pl.String)


def _absent(keys: pl.Series, verb: str) -> list[str]:
    more = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
    return [f"there is no id {key!r:.80}{more} to {verb}" for key in keys.head(1)]


def _ids_of(catalog: Catalog, ids: pl.Series) -> pl.Series:
    """Return the ids as text.

    An id from a trimmed cell is refused if it could mean "A1" or "A1 ".
    """
    given = catalog.fields.frame["id"].cast(pl.String)
    if catalog.fields.from_text and ids.dtype == pl.String:
        bare = ids.str.strip_chars()
        for key in ids.filter((bare != ids) & bare.is_in(given.implode())).head(1):
            raise InputError(
                f"the new id {key.strip()!r:.80} may mean the index's {key!r:.80}, since this "
                "file's cells are trimmed; upsert that item as JSON Lines or Parquet"
            )
    return given


def _numbers(keys: pl.Series, wanted: pl.Series) -> Integers:
    """Return the row of each wanted key, or -1. The wanted keys are given as text."""
    if wanted.is_empty():
        return np.empty(0, np.int64)
    rows = keys.is_in(wanted.cast(keys.dtype, strict=False).implode()).arg_true()
    found = pl.DataFrame({"key": keys[rows].cast(pl.String), "row": rows.cast(pl.Int64)})
    pairs = wanted.to_frame("key").join(
        found.unique("key", keep="last"), "key", "left", maintain_order="left"
    )
    return pairs["row"].fill_null(-1).to_numpy(writable=True)


def _differ(rows: Rows, first: Integers, second: Integers) -> Any:
    differs, apart = np.zeros(len(first), np.bool_), first != second
    left, right = take(rows, first[apart]), take(rows, second[apart])
    if isinstance(left, pl.Series):
        differs[apart] = np.asarray(left.ne_missing(right))
    elif sparse.issparse(unequal := left != right):
        differs[apart] = np.diff(unequal.indptr) > 0
    else:
        differs[apart] = unequal.any(axis=1)
    return differs
