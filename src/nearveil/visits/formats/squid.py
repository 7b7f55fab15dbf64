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
from nearveil.visits.formats.log import LOG_ERRORS, NOT_BLANK, Log, with_roles
from nearveil.visits.options import LogOptions
from nearveil.visits.summary import Drop

_RESULT = r"[A-Z_]+/\d\d\d"
_HIERARCHY = r"[A-Z_]+/\S"
# A name may hold spaces, so it ends only where the hierarchy code begins.
_RECORD = (
    rf"^\s*(?P<time>\d+\.\d+)\s+-?\d+\s+(?P<client>\S+)\s+(?P<status>{_RESULT})\s+\d+\s+\S+\s+"
    rf"(?P<url>\S+)\s+(?P<user>\S.*?)\s+{_HIERARCHY}"
)
_TIME_WIDTH = len("1700000000.000")
_COLUMNS = ("time", "client", "status", "url", "user")
_SCHEMA = pl.Schema(dict.fromkeys(_COLUMNS, pl.String()) | {"time": pl.Datetime("us", "UTC")})


def is_squid(lines: list[str]) -> bool:
    return any(re.match(_RECORD, " ".join(line[:20_000].split())) for line in lines)


def open_squid(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options)
    # Squid logs a bare path when a request was too malformed to tell its host.
    hostless = pl.when(pl.col("url").str.starts_with("/")).then(Drop.NO_HOST.literal)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = pl.scan_lines(block).map_batches(
                _records, schema=_SCHEMA, projection_pushdown=False, predicate_pushdown=False
            )
            named = with_roles(records, roles, pl.col("time").is_null())
            yield named.with_columns(drop=pl.coalesce("drop", hostless))

    return Log(str(file.path), batches)


def _records(block: pl.DataFrame) -> pl.DataFrame:
    """Splitting is several times as fast as the regular expression, which gets only odd lines."""
    lines = block.filter(pl.col("line") != "")["line"].rechunk()
    padded = lines.str.slice(_TIME_WIDTH).str.strip_chars_start(" ")
    _, client, status, _, _, url, user, rest = padded.str.splitn(" ", 8).struct.unnest()
    cells = lines.str.head(_TIME_WIDTH), client, status, url, user
    records = pl.DataFrame(dict(zip(_COLUMNS, cells, strict=True)))
    usual = rest.str.contains(f"^{_HIERARCHY}").fill_null(False)
    results = status.unique()
    if len(odd_results := results.filter(~results.str.contains(f"^{_RESULT}$"))):
        usual &= ~status.is_in(odd_results.implode())
    if len(odd := (~usual).arg_true()):
        found = lines.gather(odd).str.extract_groups(_RECORD).struct.unnest()
        records = pl.DataFrame([column.scatter(odd, found[column.name]) for column in records])
        records = records.filter(usual.scatter(odd, lines.gather(odd).str.contains(NOT_BLANK)))
    seconds = records["time"].cast(pl.Float64, strict=False)
    return records.with_columns(
        time=((seconds * 1e3).round().cast(pl.Int64, strict=False) * 1000).cast(_SCHEMA["time"]),
        status=records["status"].str.tail(3),
        user=_decoded(records["user"]),
    )


def _decoded(users: pl.Series) -> pl.Series:
    names = users.unique()
    escaped = names.filter(names.str.contains(r"[%\\]"))
    if not len(escaped):
        return users
    return users.replace({name: unquote(name.replace("\\\\", "\\")) for name in escaped})
