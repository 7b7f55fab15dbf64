"""One JSON document: Google Takeout's history, or any list of visits."""

import json
from collections.abc import Iterator
from io import TextIOWrapper
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.batches import text_frame
from nearveil.tables.blocks import PackedFile
from nearveil.tables.files import ForeignFileError
from nearveil.visits.columns import TAKEOUT_TIME, choose_columns
from nearveil.visits.formats.log import Log, with_roles
from nearveil.visits.options import LogOptions

DOCUMENT_CHARACTERS = 500_000_000
"""A document is held whole. A million visits from Takeout are about 350 MB."""
_BATCH_ROWS = 200_000


def open_document(file: PackedFile, options: LogOptions) -> Log:
    is_takeout = f'"{TAKEOUT_TIME}"'.encode() in file.head or b'"Browser History"' in file.head
    is_takeout &= not file.head.lstrip().startswith(b"[")

    def batches() -> Iterator[pl.LazyFrame]:
        rows = _rows(file)
        if not rows:
            return
        keys = list(dict.fromkeys(key for row in rows for key in row))
        roles = choose_columns(str(file.path), keys, options)
        for start in range(0, len(rows), _BATCH_ROWS):
            frame = text_frame(rows[start : start + _BATCH_ROWS], list({*roles.values()}))
            yield with_roles(frame.lazy(), roles, pl.lit(False))

    return Log(str(file.path), batches, is_history=is_takeout)


def _rows(file: PackedFile) -> list[dict[str, Any]]:
    """The list of visits. Takeout translates its names, so the list is known by what it holds."""
    document = _document(file)
    values = document.values() if isinstance(document, dict) else [document]
    lists = [
        [row if isinstance(row, dict) else {} for row in v] for v in values if isinstance(v, list)
    ]
    if not lists:
        raise ForeignFileError(
            f"{file.path} is JSON with no list of visits; give Google Takeout's history, "
            "a list of objects, or one object a line"
        )
    if isinstance(document, dict) and document.get("Browser History") == []:
        return []
    return max(lists, key=lambda rows: (any(TAKEOUT_TIME in row for row in rows), len(rows)))


def _document(file: PackedFile) -> Any:
    pieces: list[str] = []
    length = 0
    with file.open() as content, TextIOWrapper(content, "utf-8-sig") as text:
        while piece := text.read(1 << 24):
            pieces.append(piece)
            if (length := length + len(piece)) > DOCUMENT_CHARACTERS:
                raise InputError(
                    f"{file.path} is one JSON document of over {DOCUMENT_CHARACTERS:,} characters; "
                    "write it as JSON Lines, which may be of any length"
                )
    try:
        return json.loads("".join(pieces))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file.path} is truncated or damaged JSON ({error}); export it again"
        ) from error
