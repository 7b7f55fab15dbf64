"""Read new items the way an earlier catalogue was read, and name their fields as it did."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from nearveil.catalog.fields import Fields
from nearveil.catalog.reading import Catalog, read_catalog
from nearveil.catalog.sources import open_source
from nearveil.catalog.vectors.columns import spread_vectors
from nearveil.errors import InputError
from nearveil.tables import Table
from nearveil.tables.table import free_name, name_key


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
    vector_names = [vector_column] if vector_column else []
    table = open_source(source, named, prefer_tags=bool(tags_column), vector_names=vector_names)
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
            given = {name: cells for name, cells in table.given.items() if name not in names}
            table = replace(table, frame=pl.DataFrame([*others, vectors]), given=given)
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
            "give them a column named id (ids= in Python), "
            "or build the index with --id COLUMN or id_column="
        )
    return catalog


def respelled(fields: Fields, names: Sequence[str]) -> Fields:
    """The fields under the earlier catalogue's names, where a header spells them otherwise."""
    own = {*fields.names}
    free = {name_key(name): name for name in reversed(names) if name not in own}
    unknown = [name for name in fields.names if name not in names]
    return fields.renamed({name: free.pop(name_key(name), name) for name in unknown})
