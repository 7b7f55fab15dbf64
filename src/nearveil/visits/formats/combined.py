"""The common and combined logs of Apache and nginx, with or without a virtual host in front."""

import re
from collections.abc import Iterator

import polars as pl

from nearveil.tables.blocks import PackedFile
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import LOG_ERRORS, Log, log_lines, with_roles
from nearveil.visits.options import LogOptions

_FORWARDED_FOR = r"(?:, ?[^\s,]+)*"
_RECORD = (
    rf"^(?:(?P<host>[^\s,]+) )??(?P<client>[^\s,]+){_FORWARDED_FOR} (?:-|[^\s.:]+) "
    r'(?P<user>[^\["]+|"") '
    r'\[(?P<time>\d\d?/\w+/\d{4}:[^\]]+)\] "(?P<request>(?:[^"\\]|\\.)*)" (?P<status>\d+|-)'
)
_COLUMNS = ("time", "client", "status", "url", "user")


def is_combined(lines: list[str]) -> bool:
    return any(re.match(_RECORD, line[:20_000]) for line in lines)


def open_combined(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            yield with_roles(_records(log_lines(block)), roles, pl.col("time").is_null())

    return Log(str(file.path), batches)


def _records(lines: pl.LazyFrame) -> pl.LazyFrame:
    fields = lines.select(pl.col("line").str.extract_groups(_RECORD)).unnest("line")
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
        user=pl.col("user").replace('""', None),
    )
