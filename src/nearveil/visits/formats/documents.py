"""One JSON document: the history that Google Takeout or Safari exports, or any list of visits."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from nearveil.tables.json_lines import text_frame
from nearveil.tables.objects import decode_json
from nearveil.tables.packed import ForeignFileError, PackedFile
from nearveil.visits.columns import TAKEOUT_TIME, choose_columns
from nearveil.visits.formats.log import Log, with_roles
from nearveil.visits.options import LogOptions
from nearveil.visits.summary import Drop

DOCUMENT_BYTES = 500_000_000
"""A document is held whole. A million visits from Takeout are about 350 MB."""
_BATCH_ROWS = 200_000
_ONWARD = "destination_url"
"""The field of Safari's export that says where a redirect led."""


def open_document(file: PackedFile, options: LogOptions) -> Log:
    is_history = f'"{TAKEOUT_TIME}"'.encode() in file.head or b'"Browser History"' in file.head
    is_history &= not file.head.lstrip().startswith(b"[")

    def batches() -> Iterator[pl.LazyFrame]:
        rows = _rows(file)
        if not rows:
            return
        keys = list(dict.fromkeys(key for row in rows for key in row))
        roles = choose_columns(str(file.path), keys, options)
        for start in range(0, len(rows), _BATCH_ROWS):
            frame = text_frame(rows[start : start + _BATCH_ROWS], list({*roles.values(), _ONWARD}))
            redirect = pl.when(pl.col(_ONWARD).is_not_null() & is_history).then(
                Drop.REDIRECT.literal
            )
            yield with_roles(frame.lazy(), roles, pl.lit(False), otherwise=redirect)

    return Log(str(file.path), batches, is_history=is_history)


def _rows(file: PackedFile) -> list[dict[str, Any]]:
    """The list of visits. Takeout translates its names, so the list is known by what it holds."""
    document = decode_json(file.path, file.text(DOCUMENT_BYTES))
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
