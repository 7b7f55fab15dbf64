"""Read a catalogue or a set of queries from any source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from nearveil.catalog import columns
from nearveil.catalog.content import Wishes, choose_content
from nearveil.catalog.documents.passages import Passages
from nearveil.catalog.fields import Fields
from nearveil.catalog.ids import checked_ids
from nearveil.catalog.inner import without_inner
from nearveil.catalog.names import GTIN_NAMES, QUERY_NAMES, VECTOR_NAMES
from nearveil.catalog.records import make_fields, rounded_numbers, warnings_about
from nearveil.catalog.sources import TextForm, open_source
from nearveil.catalog.strays import with_parts_joined
from nearveil.catalog.variants import with_whole_items
from nearveil.catalog.vectors.checks import VectorArray
from nearveil.errors import InputError
from nearveil.tables import Table, table_of_dicts


@dataclass(frozen=True, eq=False)
class Catalog:
    """The items to search. Exactly one of `vectors`, `texts` and `tags` is set."""

    fields: Fields
    """What a search returns for each item: "id", then the other fields, as plain JSON values."""
    vectors: "VectorArray | None" = None
    """The vectors, finite and shaped (items, dimensions). They may share the source's memory."""
    texts: list[str] | None = field(default=None, repr=False)
    tags: list[frozenset[str]] | None = field(default=None, repr=False)
    """Each item's tags, trimmed but otherwise as typed. An item may have none."""
    id_column: str | None = None
    text_columns: tuple[str, ...] = ()
    vector_column: str | None = None
    tags_column: str | None = None
    dimension_names: tuple[str, ...] = ()
    """The columns that the vectors came from, if the source has a column for each dimension."""
    notes: tuple[str, ...] = ()
    """Messages for the user about guesses that were made and about suspicious items."""
    text_cells: pl.DataFrame | None = field(default=None, repr=False)
    """The cells that each text was joined from, with a column for each of `text_columns`."""
    unreadable: tuple[tuple[str, str], ...] = ()
    """The path of each document in a folder that could not be read, with the cause."""
    documents: tuple[str, ...] = ()
    """The paths of the documents that were cut into these items, if the source was documents."""
    unended: tuple[str, str] | None = None
    """The last cell's column and text, if the file has no final line end and may be cut short."""

    @cached_property
    def records(self) -> pl.DataFrame:
        """The ids and the other fields as one frame."""
        return self.fields.exact_frame()


def read_catalog(
    source: object,
    *,
    ids: Iterable[Any] | None = None,
    id_column: str | None = None,
    text_columns: Sequence[str] = (),
    vector_column: str | None = None,
    tags_column: str | None = None,
    prefer_tags: bool = False,
    encoding: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
) -> Catalog:
    """Read a file, an array, a sparse matrix, a data frame, or a list of dicts, texts or tags.

    A folder or a list of `Path`s may hold the catalogue in parts. Columns that you do not name are
    guessed. Without `ids` or an id column, ids count from 0. With `prefer_tags`, a column of tags
    is searched in preference to vectors and text.

    `encoding` names the codec of text that is not UTF-8. `column_names` names the columns of a
    table that has no header. `sheet` names the sheet of a workbook.
    """
    text_columns = [text_columns] if isinstance(text_columns, str) else list(text_columns)
    wishes = Wishes(text_columns, vector_column, tags_column, prefer_tags)
    return read_items(source, ids, id_column, wishes, TextForm(encoding, column_names, sheet))


def read_items(
    source: object,
    ids: Iterable[Any] | None,
    id_column: str | None,
    wishes: Wishes,
    form: TextForm,
) -> Catalog:
    """Do the work of `read_catalog`, with its options grouped into objects."""
    if ids is not None and id_column:
        raise InputError("both ids and an id column were given; give one of them")
    kinds = {
        "text columns": wishes.text_columns,
        "a vector column": wishes.vector_column,
        "a tags column": wishes.tags_column,
    }
    if len(given := [kind for kind, names in kinds.items() if names]) > 1:
        raise InputError(f"both {given[0]} and {given[1]} were given; give one of them")
    named = [name for name in (id_column, *wishes.named) if name]
    usual = () if given or wishes.prefer_tags else VECTOR_NAMES
    opened = open_source(
        source,
        named,
        form,
        prefer_tags=wishes.prefer_tags and not wishes.text_columns,
        vector_names=[wishes.vector_column] if wishes.vector_column else usual,
    )
    if isinstance(opened, Passages) and not given and not wishes.prefer_tags:
        wishes = replace(wishes, text_columns=opened.searched)
    if isinstance(opened, Table):
        return _from_table(opened, ids, id_column, wishes)
    if named:
        raise InputError(
            f"the source holds bare vectors, so it has no column {named[0]!r}; "
            "leave the option out, or give a table with a column of vectors"
        )
    return Catalog(given_ids(ids, opened.shape[0]), opened)


def read_queries(
    source: object, prefer_tags: bool = False, *, encoding: str | None = None
) -> "VectorArray | list[str] | list[frozenset[str]] | list[dict[str, float]]":
    """Read queries as vectors shaped (queries, dimensions), texts, sets of tags, or dicts.

    Each query is a dict of values by column name if the source has a column for each dimension.
    """
    table = open_source(source, (), TextForm(encoding), queries=True, prefer_tags=prefer_tags)
    if not isinstance(table, Table):
        return table
    wishes = Wishes(prefer_tags=prefer_tags, preferred_names=QUERY_NAMES)
    content = choose_content(table, columns.find_id(table), wishes)
    if content.vectors is not None and (names := content.dimension_names):
        return [dict(zip(names, row, strict=True)) for row in content.vectors.tolist()]
    if content.vectors is not None:
        return content.vectors
    queries = content.tags or content.texts or []
    if not queries or not all(queries):
        place = table.place([*map(bool, queries)].index(False)) if queries else "every line"
        raise InputError(f"{table.name}, {place}: the query is empty; fill it in or remove it")
    return queries


def _from_table(
    table: Table, ids: Iterable[Any] | None, id_column: str | None, wishes: Wishes
) -> Catalog:
    unended = table.unended
    if ids is None:
        table = with_parts_joined(table)
        table, id_column = with_whole_items(table, id_column and table.require(id_column))
        id_column = id_column or columns.find_id(table)
    item_ids = checked_ids(table, id_column) if id_column else given_ids(ids, table.frame.height)
    content = choose_content(table, id_column, wishes)
    if content.texts is not None and not any(content.texts):
        raise InputError(
            f"{table.name} has no text in {', '.join(content.text_columns)}; "
            f"name another column (--text or text_columns=) from {table.listing()}"
        )
    if content.tags is not None and not any(content.tags):
        raise InputError(
            f"{table.name} has no tags in {content.tags_column}; "
            f"name another column (--tags or tags_column=) from {table.listing()}"
        )
    dropped = {id_column, *content.left_out}
    if id_column in table.inner:
        dropped.add(table.find(["id"]))
    fields, renamed = make_fields(item_ids, table, dropped)
    warnings = warnings_about(table, content.texts, content.tags)
    if id_column and id_column != table.find(GTIN_NAMES):
        warnings += filter(None, [rounded_numbers(table, id_column)])
    return Catalog(
        without_inner(fields, table, content.left_out),
        vectors=content.vectors,
        texts=content.texts,
        tags=content.tags,
        id_column=id_column,
        text_columns=tuple(content.text_columns),
        vector_column=content.vector_column,
        tags_column=content.tags_column,
        dimension_names=tuple(content.dimension_names),
        notes=(*table.notes, *content.notes, *renamed, *warnings),
        text_cells=content.text_cells,
        documents=table.documents if isinstance(table, Passages) else (),
        unreadable=table.unreadable if isinstance(table, Passages) else (),
        unended=unended,
    )


def given_ids(ids: Iterable[Any] | None, count: int) -> Fields:
    """Check the ids that a caller listed for `count` items.

    If there are none, it counts from 0.
    """
    if ids is None:
        return Fields(pl.int_range(count, dtype=pl.Int64, eager=True).to_frame("id"))
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise InputError(f"ids is a {type(ids).__name__}; give a list with one id for each item")
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu":
        table = Table(pl.DataFrame({"id": ids}), "ids")
    else:
        table = table_of_dicts([{"id": value} for value in ids], "ids")
    if (height := table.frame.height) != count:
        raise InputError(f"there are {height:,} ids for {count:,} items; give one for each")
    return checked_ids(table, "id")
