"""Reads Zeek's http, ssl and dns logs, as TSV or JSON.

The user is the client's address: `username` is set only by HTTP basic authentication.
"""

import re
from collections.abc import Iterator, Sequence

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.json_lines import BROKEN, json_batches
from nearveil.tables.packed import ForeignFileError, PackedFile
from nearveil.tables.table import column
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import (
    ADMITTED_USER,
    LOG_ERRORS,
    Log,
    sections,
    unquoted_cells,
    with_roles,
)
from nearveil.visits.options import LogOptions

_HOSTS = ("host", "server_name", "query")
_NAMES = {
    "time": ["ts"],
    "client": ["id.orig_h"],
    "host": _HOSTS,
    "path": ["uri"],
    "agent": ["user_agent"],
    "status": ["status_code"],
    "query_type": ["qtype_name", "qtype"],
}
_HOST = "\0host"
_EXTRA = "\0extra"


def is_zeek(lines: list[str]) -> bool:
    headerless = r"\d{9,}\.\d{6}\tC\w+\t"
    return any(re.match(rf"#separator |#fields\t|{headerless}", line) for line in lines[:10])


def is_zeek_json(keys: Sequence[str]) -> bool:
    return "ts" in keys and ("id.orig_h" in keys or "id_orig_h" in keys)


def open_zeek_json(file: PackedFile, keys: Sequence[str], options: LogOptions) -> Log:
    # Unset keys are left out, so the first records need not show the one that holds the host.
    if not {*_HOSTS, "cipher", "established", "trans_depth", "trans_id"} & {*keys}:
        _roles(file, keys, options)
    roles = _roles(file, [*keys, *(key for key in _HOSTS if key not in keys)], options)
    hosts = [roles["host"]] if options.host_column else _HOSTS
    columns = list(dict.fromkeys([*roles.values(), *hosts]))
    is_dns = "query" in hosts and not {"query", "trans_id"}.isdisjoint(keys)

    def batches() -> Iterator[pl.LazyFrame]:
        for frame in json_batches(file, columns, LOG_ERRORS):
            merged = frame.with_columns(pl.coalesce(map(column, hosts)).alias(_HOST))
            lookup = {"lookup": pl.col("query").is_not_null()} if is_dns else {}
            yield _admitted(
                with_roles(merged, roles | {"host": _HOST}, pl.col(BROKEN), **lookup), roles
            )

    log = Log(str(file.path), batches)
    log.took(roles)
    log.columns["host"] = [key for key in hosts if key in keys]
    return log


def open_zeek(file: PackedFile, options: LogOptions) -> Log:
    log: Log = Log(str(file.path), lambda: _batches(file, log, options))
    return log


def _admitted(records: pl.LazyFrame, roles: dict[str, str]) -> pl.LazyFrame:
    is_login = roles.get("user") == "username" and "status" in roles
    return records.with_columns(user=ADMITTED_USER) if is_login else records


def _roles(file: PackedFile, fields: Sequence[str], options: LogOptions) -> dict[str, str]:
    # In known_hosts.log and software.log, `host` is a machine on the network, and has no client.
    has_visits = {*_HOSTS} & {*fields} and {"id.orig_h", "id_orig_h"} & {*fields}
    if not (has_visits or options.host_column or options.url_column):
        raise ForeignFileError(
            f"{file.path} is a Zeek log with no client and host; give http.log, ssl.log or dns.log"
        )
    return choose_columns(str(file.path), fields, options, _NAMES)


def _batches(file: PackedFile, log: Log, options: LogOptions) -> Iterator[pl.LazyFrame]:
    header = {"separator": "\t", "unset_field": "-", "empty_field": "(empty)"}
    for block in file.long_blocks(LOG_ERRORS):
        for directive, records in sections(block):
            if setting := re.match(r"([a-z_]+).(.*)", directive):
                header[setting[1]] = _unescaped(setting[2].rstrip(" "))
            if records and not records.isspace():
                yield _records(file, log, header, records, options)


def _unescaped(text: str) -> str:
    return re.sub(r"\\x([0-7][0-9a-f])", lambda code: chr(int(code[1], 16)), text)


def _records(
    file: PackedFile, log: Log, header: dict[str, str], records: bytes, options: LogOptions
) -> pl.LazyFrame:
    separator = header["separator"]
    if "fields" not in header or len(separator.encode()) != 1:
        raise InputError(
            f"{file.path} is a Zeek log with no #fields line, or no one-byte #separator, above its "
            "records; give the log with its header"
        )
    fields = header["fields"].rstrip(separator).split(separator)
    roles = _roles(file, fields, options)
    log.took(roles)
    frame = unquoted_cells(records, separator, [*fields, _EXTRA])
    unset = [header["unset_field"], header["empty_field"]]
    ragged = pl.col(_EXTRA).is_not_null()
    if all(unset):
        ragged |= column(fields[-1]).is_null()
    worded = {name for role, name in roles.items() if role not in ("time", "status")}
    cells = (
        pl.when(*(column(name) != mark for mark in unset)).then(column(name)) for name in worded
    )
    filled = frame.filter(column(fields[0]).is_not_null())
    named = with_roles(filled.with_columns(*cells, ragged.alias(BROKEN)), roles, pl.col(BROKEN))
    named = _admitted(named, roles)
    if roles.get("host") == "query":
        named = named.with_columns(lookup=True)
    in_seconds = roles["time"] == fields[0] and re.match(rb"\d{9,10}\.\d", records)
    return named.cast({"time": pl.Float64}, strict=False) if in_seconds else named
