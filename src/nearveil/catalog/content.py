"""Choose what a table is searched by: its vectors, its text or its tags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from nearveil.catalog import columns
from nearveil.catalog.internal import is_ad_secret
from nearveil.catalog.names import TAG_NAMES, VECTOR_NAMES
from nearveil.catalog.prose import find_texts, usual_texts
from nearveil.catalog.records import text_cells, whole_texts
from nearveil.catalog.tag_sets import column_tags, lists_members
from nearveil.catalog.terms.columns import as_text
from nearveil.catalog.terms.reading import sells_ads
from nearveil.catalog.vectors.checks import VectorArray
from nearveil.catalog.vectors.columns import column_vectors, is_packed, spread_vectors
from nearveil.catalog.vectors.finding import (
    find_numbered,
    find_vector,
    numbered_columns,
    refuse_buried,
)
from nearveil.errors import InputError
from nearveil.tables import Table, name_key


@dataclass(frozen=True)
class Wishes:
    """The columns that the caller asked to search. At most one kind of column is named."""

    text_columns: Sequence[str] = ()
    vector_column: str | None = None
    tags_column: str | None = None
    prefer_tags: bool = False
    preferred_names: Sequence[str] = ()
    """The names of columns to search in preference to any other text."""
    is_published: Callable[[str], bool] = bool
    """Tells whether clients will see a column. A hidden column is searched only if it is named."""

    @property
    def named(self) -> list[str]:
        return [n for n in (*self.text_columns, self.vector_column, self.tags_column) if n]


@dataclass(frozen=True)
class Content:
    """What is searched, which is one of vectors, texts and tags, and where it came from."""

    vectors: "VectorArray | None" = None
    texts: list[str] | None = None
    text_cells: pl.DataFrame | None = None
    tags: list[frozenset[str]] | None = None
    text_columns: Sequence[str] = ()
    vector_column: str | None = None
    tags_column: str | None = None
    dimension_names: Sequence[str] = ()
    left_out: Sequence[str] = ()
    """The columns that stay out of the records, because they hold the vectors."""
    notes: Sequence[str] = ()


def choose_content(table: Table, id_column: str | None, wishes: Wishes) -> Content:
    """Return the content to search: the columns that were named, or else the likeliest ones."""
    if wishes.text_columns:
        named = list(dict.fromkeys(table.require(name) for name in wishes.text_columns))
        return _without_vectors(table, _texts(table, named), id_column)
    if wishes.vector_column:
        return _named_vectors(table, wishes.vector_column)
    if tags := _wanted_tags(table, id_column, wishes):
        return _without_vectors(table, _tags(table, tags), id_column)
    has_text = bool(usual_texts(table))
    if vector := find_vector(table, has_text):
        is_set = wishes.prefer_tags or vector == table.find(TAG_NAMES)
        if is_set and lists_members(table.frame[vector].head(1000).to_list()):
            return _tags(table, vector)
        return _vectors(table, vector)
    hidden = _ad_secrets(table)
    texts, notes = find_texts(
        table, id_column, lambda name: wishes.is_published(name) and name not in hidden
    )
    is_worded = bool(texts) and not columns.only_label_numbers(table, texts, id_column)
    numbered, passed_over = find_numbered(table, is_worded)
    if numbered:
        return _dimensions(table, numbered)
    refuse_buried(table)
    if preferred := table.find(wishes.preferred_names):
        return _texts(table, [preferred])
    if not has_text and len(found := columns.find_tags(table, id_column)) == 1:
        return _tags(table, found[0])
    if is_worded:
        return _texts(table, texts, [*notes, *passed_over])
    return _dimensions(table, columns.find_dimensions(table, id_column))


def _named_vectors(table: Table, name: str) -> Content:
    """Read the named column of vectors. A name such as emb_* means emb_0, emb_1 and so on."""
    if name.endswith("*") and name not in table.frame:
        runs = {name_key(f"v{stem}"): run for stem, run in numbered_columns(table, 2).items()}
        if run := runs.get(name_key(f"v{name}")):
            return _dimensions(table, run)
    return _vectors(table, table.require(name))


def _dimensions(table: Table, names: Sequence[str]) -> Content:
    note = f"the {len(names)} columns from {names[0]!r} to {names[-1]!r} make up each vector"
    left_out = [*names, *columns.row_numbers(table)]
    vectors = spread_vectors(table, names)
    return Content(vectors, dimension_names=names, left_out=left_out, notes=[note])


def _wanted_tags(table: Table, id_column: str | None, wishes: Wishes) -> str | None:
    if wishes.tags_column:
        return table.require(wishes.tags_column)
    if not wishes.prefer_tags:
        return None
    found = columns.find_tags(table, id_column)
    if len(found) > 1:
        raise InputError(
            f"{table.name} has several columns of lists ({', '.join(found)}); "
            "name the one that holds the tags (--tags or tags_column=), or call it tags"
        )
    return found[0] if found else table.find(wishes.preferred_names)


def _vectors(table: Table, name: str) -> Content:
    vectors, notes = column_vectors(table, name), []
    column = table.frame[name]
    is_listed = isinstance(column.dtype, pl.List) and column.dtype.inner.is_integer()
    if is_packed(column) or (is_listed and vectors.shape[1] < len(column[0])):
        notes.append(f"read the bytes of {name!r} as {vectors.shape[1]} {vectors.dtype} numbers")
    # The other vectors of a point that has several are no fields either.
    outer = name.partition(".")[0]
    is_whole = name in table.inner and name_key(outer) in VECTOR_NAMES
    return Content(vectors, vector_column=name, left_out=[outer if is_whole else name], notes=notes)


def _texts(table: Table, names: Sequence[str], notes: Sequence[str] = ()) -> Content:
    cells = text_cells(table, names)
    texts = whole_texts(cells).to_list()
    return Content(texts=texts, text_cells=cells, text_columns=names, notes=notes)


def _tags(table: Table, name: str) -> Content:
    return Content(tags=column_tags(table, name), tags_column=name)


def _without_vectors(table: Table, content: Content, id_column: str | None) -> Content:
    """Leave a column of vectors that is not searched out of the records, which it would bloat."""
    unused = table.find(VECTOR_NAMES)
    if unused is None or unused in (id_column, content.tags_column, *content.text_columns):
        return content
    searched = "the text is" if content.tags is None else "the tags are"
    note = f"column {unused!r} is left out, since {searched} searched instead"
    return replace(content, left_out=[unused], notes=[note])


def _ad_secrets(table: Table) -> set[str]:
    """Return the columns that are internal because the table sells ads, such as its campaigns."""
    columns = [own for own in table.frame if is_ad_secret(own.name) and not own.dtype.is_nested()]
    cells = pl.DataFrame([*map(as_text, columns)])
    return set(cells.columns) if sells_ads(cells) else set()
