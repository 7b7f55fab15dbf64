"""Read the fields of objects inside records, under dotted names such as `url.domain`."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from nearveil.tables.cells import Cells
from nearveil.tables.table import NESTING, Table, name_key

_ID_KEYS = {"id", "sku", "title", "name"}


def flattened(record: Mapping[str, Any], levels: int = NESTING) -> dict[str, Any]:
    """Return each value that is not an object, by its dotted name. Lists stay whole."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and levels:
            for inner, leaf in flattened(value, levels - 1).items():
                flat.setdefault(f"{key}.{inner}", leaf)
        else:
            flat[key] = value
    return flat


def record_lists(document: Any, levels: int = 3) -> dict[str, list[Any]]:
    """Return the lists of objects that a document holds, by their dotted names."""
    return {
        name: value
        for name, value in flattened(document, levels).items()
        if isinstance(value, list) and any(isinstance(row, dict) for row in value)
    }


def wrapped_records(document: dict[str, Any]) -> list[Any] | None:
    """Return the records in a wrapper such as `{"products": [...]}`, or None for other documents.

    A document with an id or a title is one record, even if it holds a list of variants.
    """
    if not _ID_KEYS.isdisjoint(map(name_key, document)):
        return None
    if list(document.values()) == [[]]:
        return []
    lists = list(record_lists(document).values())
    return lists[0] if len(lists) == 1 else None


def with_inner_columns(table: Table, names: Collection[str] | None = None) -> Table:
    """Add a column for each field inside an object, or only for these names, however spelled.

    The objects stay as they are. `Table.inner` lists what was added, so that records omit it.
    """
    keys = None if names is None else set(map(name_key, names))
    columns: dict[str, pl.Series] = {}
    given = {}
    for outer in table.frame:
        if not isinstance(outer.dtype, pl.Struct):
            continue
        if keys is not None and not any(key.startswith(name_key(outer.name)) for key in keys):
            continue
        parts = (
            _json_fields(outer.name, table.given[outer.name])
            if outer.name in table.given
            else struct_fields(outer)
        )
        for name, part in parts:
            if name in table.frame or name in table.given:
                continue
            if keys is not None and name_key(name) not in keys:
                continue
            if isinstance(part, pl.Series):
                columns[name] = part
            elif keys is not None or 100 * len(part.rows) >= len(outer):  # Rare keys are many.
                columns[name], given[name] = part.column(len(outer)), part
    return replace(
        table,
        frame=pl.DataFrame(table.frame.to_dict() | columns),
        given={**table.given, **given},
        inner=table.inner | set(columns),
    )


def struct_fields(column: pl.Series, levels: int = NESTING) -> Iterator[tuple[str, pl.Series]]:
    """Yield the name and values of each field of a struct column.

    Other columns yield themselves.
    """
    if not isinstance(column.dtype, pl.Struct) or not levels:
        yield column.name, column
        return
    for part in column.struct.unnest():
        yield from struct_fields(part.alias(f"{column.name}.{part.name}"), levels - 1)


def _json_fields(outer: str, cells: Cells) -> Iterator[tuple[str, pl.Series | Cells]]:
    found: dict[str, tuple[list[Any], list[int]]] = {}
    for row, value in zip(cells.rows, cells.values(), strict=True):
        for name, leaf in flattened(value).items() if isinstance(value, dict) else ():
            values, rows = found.setdefault(f"{outer}.{name}", ([], []))
            values.append(leaf)
            rows.append(row)
    return ((name, Cells.of(values, rows)) for name, (values, rows) in found.items())
