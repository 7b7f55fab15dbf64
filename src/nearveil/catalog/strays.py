"""Handle rows that are not items: extra header rows, and records that belong to another."""

import re
from dataclasses import replace
from typing import Any

import polars as pl

from nearveil.catalog import names
from nearveil.catalog.prose import usual_texts
from nearveil.catalog.rearranged import picked
from nearveil.tables import Table, name_key
from nearveil.tables.cells import Cells
from nearveil.tables.table import free_name

_KINDS = {
    name_key(name): kind
    for kind, own in enumerate(
        [
            (*names.ID_NAMES, "item_sku"),
            names.TITLE_NAMES,
            names.BODY_NAMES,
            (*names.BRAND_NAMES, "brand_name"),
        ]
    )
    for name in own
}
_TYPED_ID = re.compile(r"(\w+://.+/)[^/]+")


def without_further_headers(table: Table) -> Table:
    """Drop extra header rows, as in templates that name columns for people and for programs."""
    kinds = {name: _KINDS[key] for name in table.frame.columns if (key := name_key(name)) in _KINDS}
    while table.lines is not None and table.frame.height > 1:
        cells = {name: name_key(table.frame[name][0] or "") for name in kinds}
        if len({kind for name, kind in kinds.items() if _KINDS.get(cells[name]) == kind}) < 2:
            break
        notes = *table.notes, f"left out {table.place(0)}, which names the columns again"
        table = replace(table, frame=table.frame[1:], lines=table.lines[1:], notes=notes)
    return table


def with_parts_joined(table: Table) -> Table:
    """Move each JSON record that is a variant or a picture into its product's `parts`.

    Such a record names its product in `parent_id`. A reply or a subcategory has a parent too, but
    it is a record of the same kind, so it stays an item.
    """
    pointer, key = table.find(["parent_id"]), table.find(["id"])
    if not pointer or not key or pointer not in table.given or table.frame[key].dtype.is_nested():
        return table
    if (
        len(table.given[pointer].rows) == table.frame.height
        or table.frame[pointer].dtype.is_nested()
    ):
        return table
    ids = table.frame[key].cast(pl.String).to_list()
    rows = {one: row for row, one in enumerate(ids) if one is not None}
    body = usual_texts(table).get("body")
    is_described = table.frame[body].is_not_null().to_list() if body else [False] * len(ids)
    is_titled = _has_title(table)
    owners: dict[int, int] = {}
    for row, parent in enumerate(table.frame[pointer].cast(pl.String)):
        if (above := rows.get(parent, row)) < row and not is_described[row]:
            is_bare = is_titled[above] and not is_titled[row]
            if is_bare or above in owners or _type_of(ids[row]) != _type_of(parent):
                owners[row] = owners.get(above, above)
    return _joined(table, owners, pointer) if owners else table


def _has_title(table: Table) -> list[bool]:
    title = usual_texts(table).get("title")
    return table.frame[title].is_not_null().to_list() if title else [False] * len(table.frame)


def _type_of(key: str | None) -> str | None:
    """Return the part of a global id, such as gid://shop/Variant/7, that names its type."""
    return match[1] if (match := _TYPED_ID.fullmatch(key or "")) else None


def _joined(table: Table, owners: dict[int, int], pointer: str) -> Table:
    parts: dict[int, dict[str, Any]] = {row: {} for row in owners}
    for name in dict.fromkeys([*table.frame.columns, *table.given]):
        if name == pointer or name in table.inner:
            continue
        cells = table.given.get(name)
        pairs = (
            zip(cells.rows, cells.values(), strict=True) if cells else enumerate(table.frame[name])
        )
        for row, value in pairs:
            if row in parts:
                parts[row][name] = value
    lists: dict[int, list[Any]] = {row: [] for row in range(len(table.frame)) if row not in owners}
    for row, part in parts.items():
        lists[owners[row]].append(part)
    items, name = picked(table, [*lists]), free_name("parts", {*table.frame.columns, *table.given})
    unused = {key for key, cells in items.given.items() if not cells.rows}
    given = {key: cells for key, cells in items.given.items() if key not in unused}
    given[name] = Cells.of([*lists.values()])
    columns = {one.name: one for one in items.frame if one.name not in unused}
    frame = pl.DataFrame(columns | {name: given[name].column(len(lists))})
    note = f"moved {len(owners):,} of the records into the {name!r} of their {pointer!r}"
    return replace(items, frame=frame, given=given, notes=(*table.notes, note))
