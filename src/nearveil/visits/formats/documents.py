"""Reads one JSON document: an export from Google Takeout or Safari, or any list of visits."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.json_lines import BROKEN, Fields
from nearveil.tables.nested import record_lists
from nearveil.tables.objects import decode_json
from nearveil.tables.packed import ForeignFileError, PackedFile
from nearveil.visits.column_names import TAKEOUT_TIME, names_visits
from nearveil.visits.formats.log import BATCH_ROWS, Log
from nearveil.visits.formats.table import Records, open_records
from nearveil.visits.options import LogOptions

DOCUMENT_BYTES = 500_000_000
"""The size limit of a document, which is held in memory. Takeout uses about 350 bytes a visit."""
_SAMPLED_ROWS = 1000
_SEARCHED = 20
_NAME_KEYS = ("name", "columnname", "text")


def open_document(file: PackedFile, options: LogOptions) -> Log:
    is_history = f'"{TAKEOUT_TIME}"'.encode() in file.head or b'"Browser History"' in file.head
    is_history &= not file.head.lstrip().startswith(b"[")

    def batches() -> Iterator[pl.LazyFrame]:
        rows = _rows(file)
        if not rows:
            return
        fields = Fields(_sampled(rows))

        def read(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
            for start in range(0, len(rows), BATCH_ROWS):
                frame = fields.frame(rows[start : start + BATCH_ROWS], columns)
                yield frame.lazy().with_columns(pl.lit(False).alias(BROKEN))

        records = Records(str(file.path), fields.cells, read, is_history=is_history)
        try:
            inner = open_records(records, options)
        except InputError as error:
            if len(rows) > 1:
                raise
            # A lone object is more likely a file of settings, which must not stop a folder's read.
            raise ForeignFileError(str(error)) from None
        yield from log.adopt(inner)

    log = Log(str(file.path), batches, is_history=is_history)
    return log


def _sampled(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the first rows, and each later row that is the first to have some key."""
    sample = rows[:_SAMPLED_ROWS]
    keys = set().union(*sample)
    for row in rows[_SAMPLED_ROWS:]:
        if not keys.issuperset(row) and len(sample) < 2 * _SAMPLED_ROWS:
            keys.update(row)
            sample.append(row)
    return sample


def _rows(file: PackedFile) -> list[dict[str, Any]]:
    """Find the list of visits by its content, since Takeout translates the list's name."""
    document = decode_json(file.path, file.text(DOCUMENT_BYTES))
    if document == [] or (isinstance(document, dict) and document.get("Browser History") == []):
        return []
    if tables := list(_tables(document)):
        return max(tables, key=lambda rows: (_name_visits(rows), len(rows)))
    outer = document if isinstance(document, dict) else {"": document}
    lists = [
        [row if isinstance(row, dict) else {} for row in rows]
        for rows in record_lists(outer).values()
    ]
    if named := [rows for rows in lists if _name_visits(rows)]:
        return max(named, key=lambda rows: (any(TAKEOUT_TIME in row for row in rows), len(rows)))
    if isinstance(document, dict) and (_name_visits([document]) or not lists):
        return [] if [] in document.values() and not _name_visits([document]) else [document]
    if not lists:
        raise ForeignFileError(
            f"{file.path} is JSON with no list of objects; give Google Takeout's history, "
            "a list of objects, or one object a line"
        )
    return max(lists, key=len)


def _tables(value: Any, levels: int = 3) -> Iterator[list[dict[str, Any]]]:
    """Find tables in the form that databases return: a list of `columns`, and rows as lists."""
    if isinstance(value, dict):
        parts = {key.lower(): part for key, part in value.items()}
        columns = parts.get("columns")
        rows = next((parts[key] for key in ("rows", "values", "data") if key in parts), None)
        if isinstance(columns, list) and isinstance(rows, list) and _are_lists(rows):
            names = [_column_name(column) for column in columns]
            yield [dict(zip(names, row, strict=False)) for row in rows]
            return
        value = list(value.values())
    for inner in value[:_SEARCHED] if isinstance(value, list) and levels else ():
        yield from _tables(inner, levels - 1)


def _are_lists(rows: list[Any]) -> bool:
    return all(isinstance(row, list) for row in rows)


def _column_name(column: Any) -> str:
    fields = column.items() if isinstance(column, dict) else ()
    return str(next((name for key, name in fields if key.lower() in _NAME_KEYS), column))


def _name_visits(rows: list[dict[str, Any]]) -> bool:
    return names_visits(list(Fields(rows[:100]).cells))
