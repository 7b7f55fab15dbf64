"""Read a patch: some fields of some items, as in one of Google's supplemental feeds."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from nearveil.catalog.ids import checked_ids
from nearveil.catalog.inner import without_inner
from nearveil.catalog.merchant import tidy_feed
from nearveil.catalog.names import VECTOR_NAMES
from nearveil.catalog.reading import Catalog, given_ids, read_catalog
from nearveil.catalog.records import make_fields, text_cells
from nearveil.catalog.sources import TextForm, open_source
from nearveil.catalog.tag_sets import column_tags
from nearveil.catalog.upserts import Columns, with_joined_dimensions
from nearveil.catalog.vectors.columns import column_vectors
from nearveil.errors import InputError
from nearveil.tables import Table


def read_patch(
    source: object,
    ids: Iterable[Any] | None,
    earlier: Columns,
    fields: Sequence[str],
    form: TextForm,
) -> Catalog:
    """Read a patch, which need not have any text, tags or vectors to search.

    `earlier` and `fields` are the columns and the field names of the index that it will change.
    """
    table = open_source(source, [*earlier.named, *fields], form, prefer_tags=bool(earlier.tags))
    if not isinstance(table, Table):
        if ids is None:
            raise InputError(
                "the patch holds bare vectors; list the items that they belong to in ids="
            )
        return read_catalog(table, ids=ids)
    table, vector = tidy_feed(table, beside=("id", *fields)), _found(table, earlier.vector)
    if table.find(earlier.dimensions):
        table, vector = with_joined_dimensions(table, earlier.dimensions)
    id_column = None if ids is not None else _found(table, earlier.id) or _id_column(table, fields)
    keys = checked_ids(table, id_column) if id_column else given_ids(ids, table.frame.height)
    unused = None if vector or earlier.tags else table.find(VECTOR_NAMES)
    given, notes = make_fields(
        keys, table, {id_column, vector, None if unused in fields else unused}
    )
    given = without_inner(given, table, [vector or ""])
    if len(given.names) == 1 and not vector:
        raise InputError(f"{table.name} has only ids; add a column for each field to change")
    texts = {found: name for name in earlier.texts if (found := table.find([name]))}
    texts.pop(id_column or "", None)
    patch = Catalog(given, text_columns=tuple(texts.values()), notes=(*table.notes, *notes))
    if texts:
        # A blank cell changes nothing, so it must differ from one that holds only markup.
        cells = text_cells(table, [*texts])
        marked = (one.fill_null("").set(table.frame[one.name].is_null(), None) for one in cells)
        patch = replace(patch, text_cells=cells.with_columns(marked).rename(texts))
    if tags := _found(table, earlier.tags):
        patch = replace(patch, tags=column_tags(table, tags), tags_column=tags)
    return replace(patch, vectors=column_vectors(table, vector)) if vector else patch


def _found(table: Table, name: str | None) -> str | None:
    return table.find([name]) if name else None


def _id_column(table: Table, fields: Sequence[str]) -> str:
    # If the catalogue had another column named id, then the patch's may well be that one.
    if not (name := table.find(["id"])) or "source_id" in fields:
        raise InputError(
            f"{table.name} does not say which items to patch; "
            "give it the catalogue's column of ids, or ids= in Python"
        )
    return name
