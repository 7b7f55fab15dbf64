"""Read new items the way an earlier catalogue was read, and name their fields as it did."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.reading import Catalog, read_catalog
from nearveil.catalog.sources import TextForm, open_source
from nearveil.catalog.variants import with_whole_items
from nearveil.catalog.vectors.columns import spread_vectors
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.table import free_name, name_key


@dataclass(frozen=True)
class Columns:
    """The columns that were used when the index was built."""

    id: str | None
    texts: Sequence[str]
    vector: str | None
    tags: str | None
    dimensions: Sequence[str]

    @property
    def named(self) -> list[str]:
        return [n for n in (self.id, *self.texts, self.vector, self.tags, *self.dimensions) if n]


def read_upserts(
    source: object, ids: Iterable[Any] | None, earlier: Columns, form: TextForm
) -> Catalog:
    """Read whole items for an update, from the same columns as the index was built from."""
    id_column, text_columns, vector_column = earlier.id, earlier.texts, earlier.vector
    table = open_source(
        source,
        earlier.named,
        form,
        prefer_tags=bool(earlier.tags),
        vector_names=[vector_column] if vector_column else [],
    )
    if not isinstance(table, Table):
        catalog = read_catalog(table, ids=ids)
    else:
        if text_columns and not table.find(text_columns[:1]):
            raise InputError(
                f"{table.name} has no column {text_columns[0]!r}; an upsert replaces whole items, "
                "so give every column of the catalogue, or change a few with --patch or patch="
            )
        if ids is None and not id_column and with_whole_items(table, None)[0] is not table:
            raise InputError(
                f"the index has an item for each row, and {table.name} has several rows for a "
                "product; build the index afresh to join them"
            )
        if earlier.dimensions:
            table, vector_column = with_joined_dimensions(table, earlier.dimensions)
        catalog = read_catalog(
            table,
            ids=ids,
            id_column=table.find([id_column]) if id_column and ids is None else None,
            # JSON leaves out an empty description, but an item needs its first text.
            text_columns=[*text_columns[:1], *filter(lambda n: table.find([n]), text_columns[1:])],
            vector_column=vector_column,
            tags_column=earlier.tags,
        )
    if ids is None and not catalog.id_column:
        raise InputError(
            "the items to upsert have no ids, so they could replace the wrong items; "
            "give them a column named id (ids= in Python), "
            "or build the index with --id COLUMN or id_column="
        )
    return catalog


def with_joined_dimensions(table: Table, dimensions: Sequence[str]) -> tuple[Table, str]:
    """Replace the dimensions' columns by one column of vectors. Return the table and its name."""
    names = [table.require(name) for name in dimensions]
    vectors = pl.Series(free_name("vector", table.frame.columns), spread_vectors(table, names))
    others = [column for column in table.frame if column.name not in names]
    given = {name: cells for name, cells in table.given.items() if name not in names}
    return replace(table, frame=pl.DataFrame([*others, vectors]), given=given), vectors.name


def respelled(fields: Fields, names: Sequence[str]) -> Fields:
    """Rename fields to the index's spelling, such as `Product Type` to `product_type`."""
    own = {*fields.names}
    free = {name_key(name): name for name in reversed(names) if name not in own}
    unknown = [name for name in fields.names if name not in names]
    return fields.renamed({name: free.pop(name_key(name), name) for name in unknown})
