"""Reads the query logs of DNS resolvers: dnsmasq (which Pi-hole uses), Unbound and BIND."""

import re
from collections.abc import Iterator

import polars as pl

from nearveil.tables.packed import PackedFile
from nearveil.visits.formats import syslog
from nearveil.visits.formats.log import LOG_ERRORS, Log, head_lines, log_lines
from nearveil.visits.options import LogOptions
from nearveil.visits.summary import Drop

_QUERIES = (
    r"query\[(?P<query_type>[^\]]+)\] (?P<host>\S+) from (?P<client>\S+)",
    r"(?:info|query): (?P<client>[0-9a-f.:]+) (?P<host>\S+\.) (?P<query_type>\S+) IN$",
    r"(?P<client>[0-9a-f.:]+)#[0-9]+.*: query: (?P<host>\S+) IN (?P<query_type>\S+)",
)
_OWN_TIME = r"^\[([0-9]{10})\]|^([0-9]{2}-[A-Za-z]{3}-[0-9]{4} [0-9:.]+)"


def is_resolver(lines: list[str]) -> bool:
    return _pattern(lines) is not None


def open_resolver(file: PackedFile, options: LogOptions) -> Log:
    """Open a resolver's log. `file` must keep its syslog prefixes, for the times in them."""
    pattern = _pattern(head_lines(file)) or _QUERIES[0]
    line = pl.col("line")
    own_times = (line.str.extract(_OWN_TIME, group) for group in (1, 2))
    time = pl.coalesce(syslog.stamp(line), *own_times)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = log_lines(block).select(line.str.extract_groups(pattern), time=time)
            is_reply = pl.col("host").is_null() & pl.col("time").is_not_null()
            yield records.unnest("line").with_columns(
                lookup=True, drop=pl.when(is_reply).then(Drop.OTHER_EVENT.literal)
            )

    return Log(str(file.path), batches)


def _pattern(lines: list[str]) -> str | None:
    """Return the pattern that matches the log's queries, or None if it is not a resolver's log.

    The start of the lines is checked too, or else a table that quotes such lines would pass.
    """
    if not lines or not (syslog.has_prefixes(lines) or re.match(_OWN_TIME, lines[0])):
        return None
    found = (p for p in _QUERIES for line in lines if re.search(p, line[:400]))
    return next(found, None)
