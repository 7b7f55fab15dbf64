"""What every format hands on: batches of records, with a column for each role."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from nearveil.tables.table import column
from nearveil.visits.summary import Drop

NOT_BLANK = r"[^\s\x00]"
LOG_ERRORS = "backslashreplace"
"""Servers log whatever bytes their clients send, so a log need not be UTF-8."""


@dataclass(frozen=True)
class Log:
    """A batch has `time`, one of `url`, `host` and `path`, and any other role in `columns.py`.

    In `drop`, a format gives its own reason that a record is no visit. In `misaligned`, it marks
    records that it read although they disagree with their header.
    """

    name: str
    batches: Callable[[], Iterator[pl.LazyFrame]]
    timezone: str | None = None
    """The zone that the source itself states for the person."""
    in_utc: bool = False
    """Whether the time column's name says that times with no zone are UTC."""
    is_history: bool = False
    """Whether this is one person's browser history."""
    notes: tuple[str, ...] = ()


def with_roles(
    frame: pl.LazyFrame,
    roles: Mapping[str, str],
    broken: pl.Expr,
    otherwise: pl.Expr | None = None,
    **more: pl.Expr,
) -> pl.LazyFrame:
    """Name each column for its role, and mark the broken records. `otherwise` drops others."""
    cells = {role: column(name) for role, name in roles.items()}
    return frame.select(
        **cells, **more, drop=pl.when(broken).then(Drop.UNREADABLE.literal).otherwise(otherwise)
    )


def log_lines(block: bytes) -> pl.LazyFrame:
    """The lines that are not blank, in a column `line`."""
    return pl.scan_lines(block).filter(pl.col("line").str.contains(NOT_BLANK))


def decoded(users: pl.Series, escape: str, decode: Callable[[str], str]) -> pl.Series:
    """Decode the few names in which the pattern `escape` occurs."""
    names = users.unique()
    escaped = names.filter(names.str.contains(escape))
    return users.replace({name: decode(name) for name in escaped}) if len(escaped) else users


def unquoted_cells(block: bytes, separator: str, names: Sequence[str]) -> pl.LazyFrame:
    """A row of text for every line. Missing cells are null, and further ones are left out."""
    return pl.scan_csv(
        block,
        has_header=False,
        separator=separator,
        quote_char=None,
        schema=dict.fromkeys(names, pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
    )


def sections(block: bytes) -> Iterator[tuple[str, bytes]]:
    """Each line that starts with #, with the records under it. Those above the first get ""."""
    if b"#" not in block:
        yield "", block
        return
    for section in (b"\n#\n" + block).split(b"\n#"):
        directive, _, records = section.partition(b"\n")
        yield directive.decode(), records
