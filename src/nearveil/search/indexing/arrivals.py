"""Turns an upsert or a patch into a `Source` of whole new items.

Their texts are not encoded here, since most of them will turn out not to have changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from nearveil.catalog import Catalog
from nearveil.catalog.fields import ABSENT, Fields
from nearveil.catalog.ids import with_numbered_ids
from nearveil.catalog.nested import field_values, put
from nearveil.catalog.publishing import Published, publish
from nearveil.catalog.terms.campaigns import shared, without_prices
from nearveil.catalog.terms.reading import check_new_terms, overriding, read_terms, term_cells
from nearveil.catalog.upserts import respelled
from nearveil.errors import InputError
from nearveil.search.fitting.records import FILTER, TERM, term_columns, unpack
from nearveil.search.fitting.source import Rows, Source, stacked, take
from nearveil.search.indexing.exposure import records_of, with_terms
from nearveil.search.indexing.intake import given_contents
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Space
from nearveil.tables import name_key
from nearveil.tables.cells import Cells

_LISTED_FIELDS = 256  # past this, a record carries the names of its new fields itself


@dataclass(frozen=True)
class Arrivals:
    source: Source
    """The new items. Their contents are None if the index is of text."""
    published: Published
    notes: Sequence[str]


def upserted(old: Source, space: Space, upserts: Catalog) -> Arrivals:
    fields, example = upserts.fields, unpack(old.records["record"][0], old.recipe.fields)
    if fields.from_text:
        fields = respelled(fields, [*old.recipe.fields, *old.recipe.declared])
        fields = with_numbered_ids(fields) if isinstance(example["id"], int) else fields
    keys = {*map(name_key, fields.names)}
    # An item without a value would slip past every filter that excludes one.
    if needed := [name for name in old.recipe.declared if field_values(fields, name) is None]:
        raise InputError(f"the new items have no column {needed[0]!r}, which searches use; add it")
    contents, texts = given_contents(upserts), upserts.text_cells
    _check_kind(space, contents)
    if texts is not None and old.texts is not None:
        texts = respelled(Fields(texts), old.texts.columns).frame

    new = _packed(old, fields, fields.frame.columns)
    cells, earlier = term_columns(new.source.records), term_columns(old.records)
    check_new_terms(earlier, cells)
    terms = shared(read_terms(cells, new.source.recipe.published.shows, earlier)[0])
    if _all_name_advertisers(old) and "advertiser" not in terms:
        raise InputError(
            "the new items name no advertiser, so nobody could block them; give them that column, "
            "as the catalogue did"
        )
    notes = [*upserts.notes, *_notes_on_types(fields, example), *new.notes]
    if lacking := [name for name in example if name_key(name) not in keys]:
        notes.append(f"the new items have no {', '.join(lacking)}, so their records lack that")
    unseen = [one.name for one in earlier if one.count() and one.name not in example]
    if lacking := [name for name in unseen if name_key(name) not in keys]:
        notes.append(f"the new items have no {', '.join(lacking)}, so their ads run without that")
    source = replace(new.source, contents=contents, texts=texts, terms=terms)
    return replace(new, source=source, notes=notes)


def patched(old: Source, space: Space, patch: Catalog, rows: Integers, at: Integers) -> Arrivals:
    """Apply the patch's `rows` to the old source's items `at`, pair by pair."""
    recipe, before = old.recipe, old.records[at]
    records = [unpack(record, recipe.fields) for record in before["record"]]
    example = dict(records[0])
    if recipe.distinct and not recipe.published.shows(recipe.distinct):
        for record, cell in zip(records, before[FILTER + recipe.distinct], strict=True):
            record[recipe.distinct] = msgspec.json.decode(cell)
    given = respelled(patch.fields, [*recipe.fields, *recipe.declared])
    for name in given.names[1:]:
        values = list(given.values(name))
        for record, row in zip(records, rows, strict=True):
            if values[row] not in (None, ABSENT):
                put(record, name, values[row])

    new = _packed(old, _fields_of(before["id"], records), given.frame.columns)
    # Unpublished terms are in no record, so the copies of them are carried over.
    copies = before.select(name for name in before.columns if name.startswith(TERM))
    source = replace(
        new.source,
        records=_overlaid(new.source.records.with_columns(copies), _copies(given), rows),
        contents=_patched_contents(old, space, patch, rows, at),
        texts=None if old.texts is None else _overlaid(old.texts[at], patch.text_cells, rows),
        terms=_patched_terms(replace(old, recipe=new.source.recipe), given, rows, at),
    )
    notes = [*patch.notes, *_notes_on_types(given, example), *new.notes]
    return replace(new, source=source, notes=notes)


def _packed(old: Source, fields: Fields, common: Sequence[str]) -> Arrivals:
    """Pack new records, and add their `common` fields to the recipe.

    Other tables stay as in `old`.
    """
    choice = with_terms(old.recipe.published, fields)
    published, names = publish(fields, choice), old.recipe.fields
    unlisted = [n for n in common if n not in names and n in published.fields.names]
    names = (*names, *unlisted[: max(0, _LISTED_FIELDS - len(names))])
    recipe = msgspec.structs.replace(old.recipe, fields=names, published=choice)
    records, notes = records_of(fields, published, recipe)
    return Arrivals(replace(old, recipe=recipe, records=records), published, notes)


def _check_kind(space: Space, contents: Rows) -> None:
    kind = "tags" if space.tags else "text" if space.encoder else "vectors"
    given = "text" if contents is None else "tags" if isinstance(contents, pl.Series) else "vectors"
    if given != kind:
        raise InputError(f"the index was built from {kind}; give {kind} for the new items too")
    if kind == "vectors" and contents.shape[1] != space.dimensions:
        raise InputError(
            f"the new items have {contents.shape[1]:,} dimensions and the index has "
            f"{space.dimensions:,}; make them the way its items were made"
        )


def _notes_on_types(fields: Fields, example: dict[str, Any]) -> list[str]:
    texts = [one.name for one in fields.frame[:, 1:] if one.dtype == pl.String]
    typed = [name for name in texts if not isinstance(example.get(name), str | None)]
    if not fields.from_text or not typed:
        return []
    return [
        f"the new items have {', '.join(typed)} as text, unlike other items; "
        "to give numbers or lists, upsert JSON Lines or Parquet"
    ]


def _all_name_advertisers(source: Source) -> bool:
    terms = source.terms
    return terms is not None and "advertiser" in terms and not terms["advertiser"].has_nulls()


def _fields_of(ids: pl.Series, records: Sequence[dict[str, Any]]) -> Fields:
    cells: dict[str, dict[int, Any]] = {}
    for row, record in enumerate(records):
        for name, value in record.items():
            cells.setdefault(name, {})[row] = value
    given = {name: Cells.of([*own.values()], [*own]) for name, own in cells.items()}
    return Fields(ids.to_frame(), given)


def _patched_contents(
    old: Source, space: Space, patch: Catalog, rows: Integers, at: Integers
) -> Rows:
    if (given := given_contents(patch)) is None:
        return None if space.encoder else take(old.contents, at)
    _check_kind(space, given)
    if not patch.tags_column:
        return take(given, rows)
    is_blank = patch.fields.column(patch.tags_column).is_null().to_numpy()[rows]
    return take(stacked(old.contents, given), np.where(is_blank, at, len(old.contents) + rows))


def _overlaid(old: pl.DataFrame, new: pl.DataFrame | None, rows: Any) -> pl.DataFrame:
    """Overlay the non-null cells of `new[rows]` on `old`. An empty text clears the old cell."""
    for cells in () if new is None else new[rows]:
        merged = cells.fill_null(old[cells.name]) if cells.name in old else cells
        old = old.with_columns(merged.replace("", None))
    return old


def _copies(fields: Fields) -> pl.DataFrame | None:
    copies = [cells.alias(TERM + cells.name) for cells in term_cells(fields)]
    return pl.DataFrame(copies) if copies else None


def _patched_terms(old: Source, given: Fields, rows: Integers, at: Integers) -> pl.DataFrame:
    """Parse only the terms that a patch gives, since a few rows may parse unlike a whole column."""
    before = pl.DataFrame(height=len(at)) if old.terms is None else old.terms[at]
    cells = pl.DataFrame([one[rows] for one in term_cells(given)])
    cells, earlier = overriding(term_columns(old.records[at]), cells), term_columns(old.records)
    check_new_terms(earlier, cells)
    terms, _ = read_terms(cells, old.recipe.published.shows, earlier)
    return _overlaid(without_prices(before, terms), terms, slice(None)) if terms.width else before
