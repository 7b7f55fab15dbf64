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

_RECORD = r"^\d+\.\d+ +-?\d+ [^ ]+ [A-Z_]+/\d+ \d+ [^ ]+ [^ ]+ [^ ].* [A-Z_]+/[^ ]"
_COLUMNS = ("time", "client", "status", "url", "user")
_SCHEMA = pl.Schema(
    {
        "time": pl.Datetime("us", "UTC"),
        **dict.fromkeys(_COLUMNS[1:], pl.String()),
        "broken": pl.Boolean(),
    }
)


def is_squid(lines: list[str]) -> bool:
    return any(re.match(_RECORD, " ".join(line[:20_000].split())) for line in lines)


def open_squid(file: PackedFile, options: LogOptions) -> Log:
    roles = choose_columns(str(file.path), _COLUMNS, options)
    # Squid logs a bare path when a request was too malformed to tell its host.
    hostless = pl.when(pl.col("url").str.starts_with("/")).then(Drop.NO_HOST.literal)

    def batches() -> Iterator[pl.LazyFrame]:
        for block in file.blocks(LOG_ERRORS):
            records = log_lines(block).map_batches(
                _records, schema=_SCHEMA, projection_pushdown=False
            )
            yield with_roles(records, roles, pl.col("broken")).with_columns(
                drop=pl.coalesce("drop", hostless)
            )

    return Log(str(file.path), batches)


def _records(frame: pl.DataFrame) -> pl.DataFrame:
    """Splitting is several times as fast as capturing with a regular expression."""
    lines = frame["line"]
    whole = lines.str.contains(_RECORD)
    if len(odd := (~whole).arg_true()):
        respaced = lines.gather(odd).str.strip_chars().str.replace_all(r"\s+", " ")
        lines, whole = (
            lines.scatter(odd, respaced),
            whole.scatter(odd, respaced.str.contains(_RECORD)),
        )
    time, rest = lines.str.splitn(" ", 2).struct.unnest()
    _, client, result, _, _, url, user, tail = (
        rest.str.strip_chars_start(" ").str.splitn(" ", 8).struct.unnest()
    )
    # A name may hold spaces, so it ends only where the hierarchy code begins.
    if len(spaced := (whole & ~tail.str.contains("^[A-Z_]+/")).arg_true()):
        names = user.gather(spaced) + " " + tail.gather(spaced)
        user = user.scatter(spaced, names.str.replace(" [A-Z_]+/.*", ""))
    escaped = user.filter(user.str.contains(r"[%\\]")).unique()
    milliseconds = (time.cast(pl.Float64, strict=False) * 1e3).round().cast(pl.Int64, strict=False)
    cells = (
        (milliseconds * 1000).cast(_SCHEMA["time"]),
        client,
        result.str.tail(3),
        url,
        user.replace({name: unquote(name.replace("\\\\", "\\")) for name in escaped}),
        ~whole,
    )
    return pl.DataFrame(dict(zip(_SCHEMA, cells, strict=True)))
