"""Find the items in a JSON document that is not simply a list of them."""

import codecs
import re
from collections.abc import Collection
from typing import Any

import polars as pl
from numpy.typing import NDArray

from nearveil.catalog.names import ID_NAMES, KNOWN_NAMES
from nearveil.catalog.vectors.files import stack_rows
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table, name_key, read_table, table_of_dicts
from nearveil.tables.json_lines import json_object
from nearveil.tables.nested import flattened, record_lists, wrapped_records
from nearveil.tables.objects import decode_json, is_document

_ITEM_LISTS = {"items", "products", "records", "results", "data", "documents", "rows", "hits"}
_IDS, _KNOWN = {*map(name_key, ID_NAMES)}, {*map(name_key, KNOWN_NAMES)}
_OF_AN_ITEM = {*map(name_key, ("product_name", "product_title", "item_name", "headline"))}
_NUMBERS = re.compile(rb"\[\s*(\[\s*)?-?\d")
_PRINTED = re.compile(rb"\[\[\s*-?\d[-+\d.e]*\s+[-\d.]")


def read_json_items(file: PackedFile, expected: Collection[str]) -> Table | NDArray[Any]:
    """Read any JSON file as a table of items, or as a matrix if it holds only lists of numbers."""
    head, name = file.head.removeprefix(codecs.BOM_UTF8).lstrip(), str(file.path)
    if _PRINTED.match(head):
        return _printed_matrix(file.text(), name)
    if start := _NUMBERS.match(head):
        if start[1] or not re.search(rb"\]\s*\[", head):
            return stack_rows(decode_json(file.path, file.text()), name)
        return stack_rows([decode_json(file.path, t, n) for n, t in file.lines().items()], name)
    if head.startswith(b"{") and is_document(file):
        rows = _records(decode_json(file.path, file.text()), name)
        if rows and all(isinstance(row, dict) for row in rows) and any(rows):
            return table_of_dicts(rows, name, expected)
    elif _is_page(json_object(head.partition(b"\n")[0].decode(errors="replace")) or {}):
        pages = [decode_json(file.path, text, line) for line, text in file.lines().items()]
        if all(isinstance(page, dict) and _is_page(page) for page in pages):
            rows = [row for page in pages for row in wrapped_records(page) or ()]
            return table_of_dicts(rows, name, expected)
    return read_table(file, expected)


def _printed_matrix(text: str, name: str) -> Table:
    """Read a matrix as NumPy prints it, which is like JSON without commas."""
    if "..." in text:
        raise InputError(
            f"{name} is a matrix that was printed with ... in place of most of its numbers; "
            "save it with numpy.save"
        )
    if not re.search(r"\]\]\s*$", text[-100:]):
        raise InputError(f"{name} is a printed matrix that is cut short; save it with numpy.save")
    return Table(pl.DataFrame({"vector": re.split(r"\]\s*\[", text)}), name)


def _is_page(line: dict[str, Any]) -> bool:
    """Whether a line of JSON Lines is a page of an API's results, rather than one item."""
    has_items = not _ITEM_LISTS.isdisjoint(record_lists(line))
    if not has_items or not _KNOWN.isdisjoint(map(name_key, line)):
        return False
    return all(isinstance(row, dict) for row in wrapped_records(line) or [None])


def _records(document: dict[str, Any], name: str) -> list[Any]:
    keys = {name_key(key): value for key, value in document.items()}
    if _has_id(document):
        return [document]
    filled = [value for value in document.values() if value and isinstance(value, dict | list)]
    only = filled[0] if len(filled) == 1 and isinstance(filled[0], dict) else {}
    has_words = any(isinstance(keys.get(key), str) for key in _KNOWN)
    if not has_words and (_has_id(only) or (len(only) > 1 and _are_alike([*only.values()]))):
        return _records(only, name)
    if columns := _columns(document):
        height = len(next(iter(columns.values())))
        return [{key: column[row] for key, column in columns.items()} for row in range(height)]
    if len(document) > 1 and _KNOWN.isdisjoint(keys):  # items under their ids
        if all(map(_is_numbers, document.values())):
            return [{"id": key, "vector": value} for key, value in document.items()]
        if _are_alike([*document.values()]):
            return [{"id": key, **value} for key, value in document.items()]
    lists = record_lists(document)
    usual = [key for key in lists if name_key(key.rpartition(".")[2]) in _ITEM_LISTS]
    if not usual and any(isinstance(keys.get(key), str) for key in _OF_AN_ITEM):
        return [document]  # Its reviews or variants are not the catalogue.
    if (wrapped := wrapped_records(document)) is not None:
        return wrapped
    if len(usual) == 1:
        return lists[usual[0]]
    if len(lists) > 1 and _KNOWN.isdisjoint(keys.keys() - {*map(name_key, lists)}):
        listing = ", ".join(key[:40] for key in [*lists][:10])
        raise InputError(
            f"{name} holds several lists of records ({listing}); "
            "save the one to search by itself, as `jq .NAME` does"
        )
    return [document]


def _has_id(record: dict[str, Any]) -> bool:
    return any(name_key(key) in _IDS and isinstance(one, str | int) for key, one in record.items())


def _columns(document: dict[str, Any]) -> dict[str, list[Any]]:
    """Return a list for each field, if the document is stored by column as Chroma's are."""
    lists = {key: value for key, value in flattened(document, 1).items() if isinstance(value, list)}
    names, rows = lists.get("columns", []), lists.get("data")
    if rows and all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return {str(name): [row[at] for row in rows] for at, name in enumerate(names)}
    for key, value in lists.items():
        if value and all(map(_is_numbers, value[:20])) and len(lists) < 64:
            return {key: value} | {k: v for k, v in lists.items() if len(v) == len(value)}
    parts = [*document.values()]
    if len(parts) < 2 or _KNOWN.isdisjoint(map(name_key, document)):
        return {}
    if len(lists) == len(parts) and len({*map(len, lists.values())}) == 1:
        return {} if record_lists(document) else lists
    is_aligned = all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts)
    if is_aligned and all(map(str.isdigit, parts[0])):
        return {key: [part[row] for row in parts[0]] for key, part in document.items()}
    return {}


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], int | float)


def _are_alike(values: list[Any]) -> bool:
    if not all(isinstance(value, dict) for value in values):
        return False
    wraps_items = not _ITEM_LISTS.isdisjoint(record_lists(values[0]))
    return bool(set.intersection(*map(set, values[:20]))) and not wraps_items
