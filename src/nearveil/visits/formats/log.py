"""Defines `Log`, which the reader of every format returns, and helpers that the readers share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from nearveil.tables.packed import PackedFile
from nearveil.tables.table import column
from nearveil.visits.summary import Drop

NOT_BLANK = r"[^\s\x00]"
LOG_ERRORS = "backslashreplace"
"""Servers log whatever bytes their clients send, so a log need not be UTF-8."""
ADMITTED_USER = pl.when(pl.col("status").ne_missing("401")).then("user")
"""The user, or null after a refused login. A server logs whatever name was typed."""
PROXYS_FIELDS = {"s-action", "sc-filter-result", "r-host"}
"""Fields that only proxies write. There a 401 comes from the site, and the user is genuine."""
BATCH_ROWS = 200_000
"""The size of a batch whose records pass through Python objects."""
CACHED_BYTES = 1 << 20
"""NumPy searches a block in pieces of this size, which stay in the processor's cache."""
SAMPLE_BYTES = 1 << 19
"""The amount of a file that is searched for keys, in formats whose records vary in their keys."""


@dataclass
class Log:
    """An opened source, which yields batches of records with a column for each role.

    A batch has `time` and one of `url`, `host` and `path`. It may have any other role in
    `column_names.py`, and three more columns. `drop` gives a reason why a record is not a visit.
    `misaligned` marks a record that has more or fewer cells than the header. `lookup` marks a DNS
    lookup.
    """

    name: str
    batches: Callable[[], Iterator[pl.LazyFrame]]
    timezone: str | None = None
    """The person's time zone, if the source states it."""
    is_history: bool = False
    """Whether this is one person's browser history."""
    notes: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns used for each role. Some formats fill this and `notes` in only while reading."""
    is_saved: bool = False
    """Whether `write_visits` wrote it."""

    def adopt(self, inner: "Log") -> Iterator[pl.LazyFrame]:
        """Return the batches of a log found inside this one, and take over its notes."""
        self.notes, self.columns = inner.notes, inner.columns
        return inner.batches()

    def took(self, roles: Mapping[str, str]) -> None:
        """Record which column was used for each role."""
        for role, name in roles.items():
            if name not in self.columns.setdefault(role, []):
                self.columns[role].append(name)


def with_roles(
    frame: pl.LazyFrame,
    roles: Mapping[str, str],
    broken: pl.Expr,
    otherwise: pl.Expr | None = None,
    **more: pl.Expr,
) -> pl.LazyFrame:
    """Rename columns to their roles, and add `drop`.

    Records that are `broken` are dropped as unreadable. `otherwise` gives a reason for the rest.
    """
    cells = {role: column(name) for role, name in roles.items()}
    return frame.select(
        **cells, **more, drop=pl.when(broken).then(Drop.UNREADABLE.literal).otherwise(otherwise)
    )


def head_lines(file: PackedFile) -> list[str]:
    """Return the lines at the start of a file, by which its format is recognised."""
    return file.head.decode("utf-8-sig", LOG_ERRORS).splitlines()


def log_lines(block: bytes) -> pl.LazyFrame:
    """Return the lines that are not blank, in a column named `line`."""
    return pl.scan_lines(block).filter(pl.col("line").str.contains(NOT_BLANK))


def decoded(users: pl.Series, escape: str, decode: Callable[[str], str]) -> pl.Series:
    """Apply `decode` to the few user names that contain the pattern `escape`."""
    names = users.unique()
    escaped = names.filter(names.str.contains(escape))
    return users.replace({name: decode(name) for name in escaped}) if len(escaped) else users


def unquoted_cells(block: bytes, separator: str, names: Sequence[str]) -> pl.LazyFrame:
    """Split each line into text cells. Missing cells are null, and extra ones are ignored."""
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
    """Yield (directive, records) pairs, where a directive is a line that starts with #.

    The first directive is always "", with any records that come before a real one.
    """
    # One byte is found far sooner than two, so the first and the last # bound the search.
    first = block.find(b"#")
    last = block.rfind(b"#") if first >= 0 else -1

    def next_directive(after: int) -> int:
        return block.find(b"\n#", max(after, first, 1) - 1, last + 1) + 1 or -1

    directive, start = "", 0
    mark = 0 if first == 0 else next_directive(0)
    while mark >= 0:
        yield directive, block[start:mark]
        start = block.find(b"\n", mark) + 1 or len(block)
        directive = block[mark + 1 : start].removesuffix(b"\n").decode()
        mark = next_directive(start)
    yield directive, block[start:]
