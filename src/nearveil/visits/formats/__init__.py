"""The formats of histories and logs, each told from its content."""

import re

from nearveil.tables.json_lines import json_object
from nearveil.tables.packed import SQLITE_SIGNATURE, ForeignFileError, PackedFile
from nearveil.visits.formats import browsers, combined, documents, squid, table, w3c, zeek
from nearveil.visits.formats.log import LOG_ERRORS, Log
from nearveil.visits.options import LogOptions

_TEXT_LOGS = (
    (zeek.is_zeek, zeek.open_zeek),
    (w3c.is_w3c, w3c.open_w3c),
    (squid.is_squid, squid.open_squid),
    (combined.is_combined, combined.open_combined),
)
_KEY_SAMPLE_BYTES = 1 << 19


def open_log(file: PackedFile, options: LogOptions) -> Log:
    """Raises ForeignFileError, here or from the batches, for a file that holds no visits."""
    if file.head.startswith(SQLITE_SIGNATURE):
        return browsers.open_browser(file, options)
    lines = file.head.decode("utf-8-sig", LOG_ERRORS).splitlines()
    # Logs come first, because a stray NUL in one would make it look binary.
    for recognises, opens in _TEXT_LOGS:
        if recognises(lines):
            return opens(file, options)
    kind = file.kind
    if kind == "parquet":
        return table.open_parquet(file, options)
    if kind == "text":
        return table.open_delimited(file, options)
    if kind != "json":
        raise ForeignFileError(f"{file.path} is {kind} data; give a history, a log or a table")
    if not _is_json_lines(lines):
        return documents.open_document(file, options)
    sample = file.first_lines(LOG_ERRORS, _KEY_SAMPLE_BYTES)
    keys = list(dict.fromkeys(key for line in sample for key in json_object(line) or ()))
    if zeek.is_zeek_json(keys):
        return zeek.open_zeek_json(file, keys, options)
    return table.open_json_lines(file, keys, options)


def _is_json_lines(lines: list[str]) -> bool:
    """Otherwise it is one document: an array, or an object that holds one or spans lines."""
    filled = [line.strip() for line in lines if line.strip()]
    if not filled or re.search(r"^\[|[\[{]$", filled[0]):
        return False
    if len(filled) > 1:
        return any(json_object(line) for line in filled[:10])
    only = json_object(filled[0]) or {}
    return any(not isinstance(value, list | dict) for value in only.values()) and not any(
        isinstance(value, list) and any(isinstance(row, dict) for row in value)
        for value in only.values()
    )
