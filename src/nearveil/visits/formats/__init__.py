"""Recognises the format of a history or log from its content, and opens it."""

import re

from nearveil.tables.json_lines import json_object
from nearveil.tables.objects import is_document
from nearveil.tables.packed import SQLITE_SIGNATURE, ForeignFileError, PackedFile
from nearveil.visits.column_names import names_visits
from nearveil.visits.formats import (
    browsers,
    combined,
    documents,
    key_values,
    resolvers,
    squid,
    syslog,
    table,
    w3c,
    zeek,
)
from nearveil.visits.formats.log import LOG_ERRORS, SAMPLE_BYTES, Log, head_lines
from nearveil.visits.options import LogOptions

_TEXT_LOGS = (
    (zeek.is_zeek, zeek.open_zeek),
    (w3c.is_w3c, w3c.open_w3c),
    (squid.is_squid, squid.open_squid),
    (combined.is_combined, combined.open_combined),
)


def open_log(file: PackedFile, options: LogOptions) -> Log:
    """Open a file as a log.

    If the file is not a log, ForeignFileError is raised, either here or when its batches are read.
    """
    if file.head.startswith(SQLITE_SIGNATURE):
        return browsers.open_browser(file, options)
    if file.head.startswith(b"PAR1"):
        return table.open_parquet(file, options)
    if file.is_workbook and file.kind == "text":
        return table.open_delimited(file, options)
    whole, lines = file, head_lines(file)
    if resolvers.is_resolver(lines):
        return resolvers.open_resolver(file, options)
    # A table's cells may look like syslog's times, or hold pairs.
    has_header = names_visits(re.split("[\t,;|]", "".join(lines[:1])[:20_000]))
    if syslog.has_prefixes(lines[:1] if has_header else lines):
        lines = head_lines(file := syslog.Messages(file))
    # Logs come first, because a stray NUL in one would make it look binary.
    for recognises, opens in _TEXT_LOGS:
        if recognises(lines):
            return opens(file, options)
    kind = file.kind
    if (
        kind == "text"
        and not (has_header or options.column_names)
        and key_values.is_key_values(lines)
    ):
        return key_values.open_key_values(whole, options)
    if kind == "text":
        return table.open_delimited(file, options)
    if kind == "xml":
        raise ForeignFileError(
            f"{file.path} is XML or a web page; export the history again as JSON or CSV "
            '(Google Takeout offers JSON under "Multiple formats")'
        )
    if kind != "json":
        raise ForeignFileError(f"{file.path} is {kind} data; give a history, a log or a table")
    if not _is_json_lines(file, lines):
        return documents.open_document(file, options)
    rows = [row for row in map(json_object, file.first_lines(LOG_ERRORS, SAMPLE_BYTES)) if row]
    if zeek.is_zeek_json(keys := list(dict.fromkeys(key for row in rows for key in row))):
        return zeek.open_zeek_json(file, keys, options)
    return table.open_json_lines(file, rows, options)


def _is_json_lines(file: PackedFile, lines: list[str]) -> bool:
    """Return whether a JSON file has one record a line, and is not a single document."""
    filled = [line.strip() for line in lines if line.strip()]
    if not filled or re.search(r"^\[|[\[{]$", filled[0]):
        return False
    if len(filled) > 1:
        return any(json_object(line) for line in filled[:10]) and not is_document(file)
    only = json_object(filled[0])
    if only is None:
        return not is_document(file)
    return bool(only) and not any(isinstance(value, list | dict) for value in only.values())
