"""Squid's native access log.

    time elapsed client code/status bytes method URL user hierarchy/peer type

Only `elapsed` is padded. The time is when the line was written, so a tunnel's is its end.
"""

import re
from collections.abc import Iterator
from urllib.parse import unquote

import polars as pl

from nearveil.tables.blocks import PackedFile
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import LOG_ERRORS, Log, log_lines, with_roles
from nearveil.visits.options import LogOptions
from nearveil.visits.summary import Drop

_RECORD = r"^\s*\d+\.\d+\s+-?\d+\s+\S+\s+[A-Z_]+/\d+\s+\d+\s+\S+\s+\S+\s+\S.*\s[A-Z_]+/\S"
_COLUMNS = ("time", "client", "status", "url", "user")


def is_squid(lines: list[str]) -> bool:
    return any(re.match(_RECORD, line[:20_000]) for line in lines)


def open_squid(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options)
    # Squid logs a bare path when a request was too malformed to tell its host.
    hostless = pl.when(pl.col("url").str.starts_with("/")).then(Drop.NO_HOST.literal)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = with_roles(_records(log_lines(block)), roles, pl.col("broken"))
            yield records.with_columns(drop=pl.coalesce("drop", hostless))

    return Log(str(file.path), batches)


def _records(lines: pl.LazyFrame) -> pl.LazyFrame:
    line, cells = pl.col("line"), pl.col("cells").struct
    # Splitting is several times as fast as capturing with a regular expression.
    after_time = cells[1].str.strip_chars_start(" ")
    return (
        lines.select(broken=~line.str.contains(_RECORD), cells=line.str.splitn(" ", 2))
        .select("broken", time=cells[0], cells=after_time.str.splitn(" ", 7))
        .select(
            "broken",
            time=(pl.col("time").cast(pl.Float64, strict=False) * 1e3)
            .round()
            .cast(pl.Int64, strict=False)
            .mul(1000)
            .cast(pl.Datetime("us", "UTC")),
            client=cells[1],
            status=cells[2].str.tail(3),
            url=cells[5],
            user=cells[6].map_batches(_users, pl.String, is_elementwise=True),
        )
    )


def _users(tails: pl.Series) -> pl.Series:
    """A name may hold spaces, so it ends where the hierarchy code begins."""
    names = tails.str.replace(r"\s+[A-Z_]+/\S.*", "")
    escaped = names.filter(names.str.contains(r"[%\\]")).unique()
    return names.replace({name: unquote(name.replace("\\\\", "\\")) for name in escaped})
