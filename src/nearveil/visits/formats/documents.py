"""One JSON document: the history that Google Takeout or Safari exports, or any list of visits."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from nearveil.tables.json_lines import BROKEN, Fields
from nearveil.tables.nested import record_lists
from nearveil.tables.objects import decode_json
from nearveil.tables.packed import ForeignFileError, PackedFile
from nearveil.visits.column_names import TAKEOUT_TIME, names_visits
from nearveil.visits.formats.log import BATCH_ROWS, Log
from nearveil.visits.formats.table import Records, open_records
from nearveil.visits.options import LogOptions

DOCUMENT_BYTES = 500_000_000
"""A document is held whole. A million visits from Takeout are about 350 MB."""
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
        yield from log.adopt(open_records(records, options))

    log = Log(str(file.path), batches, is_history=is_history)
    return log


def _sampled(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first rows, and the first to have each further key."""
    sample = rows[:_SAMPLED_ROWS]
    keys = set().union(*sample)
    for row in rows[_SAMPLED_ROWS:]:
        if not keys.issuperset(row) and len(sample) < 2 * _SAMPLED_ROWS:
            keys.update(row)
            sample.append(row)
    return sample


def _rows(file: PackedFile) -> list[dict[str, Any]]:
    """The list of visits. Takeout translates its names, so the list is known by what it holds."""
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
    """Tables that name their `columns` once, beside rows that are lists, as databases answer."""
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
