"""Reads Apache's and nginx's common and combined logs, with or without a virtual host in front."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from nearveil.tables.packed import PackedFile
from nearveil.tables.table import by_distinct
from nearveil.visits.column_names import TABLE_NAMES
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import (
    ADMITTED_USER,
    LOG_ERRORS,
    Log,
    decoded,
    log_lines,
    with_roles,
)
from nearveil.visits.options import LogOptions

# A pattern without ambiguity is five times as fast, so the line's start is parsed separately.
_RECORD = (
    r'^(?P<start>[^\[]+)\[(?P<time>[0-9][0-9]?/[^\]]+)\] "(?P<request>(?:[^"\\]|\\.)*)" '
    r"(?P<status>[0-9]+|-)"
)
_FORWARDED_FOR = r"(?:, ?[^\s,]+)*"
_START = (
    rf"^(?:(?P<host>[^\s,]+) )??(?P<client>[^\s,]+){_FORWARDED_FOR} (?:-|[^\s.:]+) "
    r'(?:(?P<user>[^"]+)|"") $'
)
_AGENT = r'" \S+ \S+ "(?:[^"\\]|\\.)*" "((?:[^"\\]|\\.)*)"'
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(\\))")
_COLUMNS = ("time", "client", "status", "url", "user")


def is_combined(lines: list[str]) -> bool:
    records = (re.match(_RECORD, line[:20_000]) for line in lines if '] "' in line)
    return any(re.match(_START, record["start"]) for record in records if record)


def open_combined(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options, TABLE_NAMES)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = pl.defer(
                partial(_records, block), schema=dict.fromkeys([*_COLUMNS, "line"], pl.String())
            )
            agent = pl.col("line").str.extract(_AGENT)
            yield with_roles(records, roles, pl.col("client").is_null(), agent=agent)

    return Log(str(file.path), batches)


def _records(block: bytes) -> pl.DataFrame:
    fields = (
        log_lines(block)
        .with_columns(parts=pl.col("line").str.extract_groups(_RECORD))
        .unnest("parts")
        .collect()
    )
    starts = by_distinct(
        fields["start"], lambda start: start.str.extract_groups(_START).struct.unnest()
    )
    fields = fields.hstack(starts).with_columns(decoded(starts["user"], r"\\", _unescaped))
    target = pl.col("request").str.splitn(" ", 3).struct[1]
    host = pl.col("host").replace("-", None)
    is_path = target.str.starts_with("/")
    return fields.with_columns(
        url=pl.when(host.is_not_null())
        .then(host + pl.when(is_path).then(target).otherwise(pl.lit("")))
        .when(is_path)
        .then("/" + target.str.strip_chars_start("/"))
        .when(target.str.contains(r"^\w+://|:\d+$"))
        .then(target),
        user=ADMITTED_USER,
    ).select(*_COLUMNS, "line")


def _unescaped(name: str) -> str:
    """Servers write the bytes of an accent as \\xc3\\xa9, and Apache doubles a backslash."""
    raw = _ESCAPE.sub(lambda code: code[2] or bytes([int(code[1], 16)]), name.encode())
    return raw.decode(errors=LOG_ERRORS)
