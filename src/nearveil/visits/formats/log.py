"""What every format hands on: batches of records, with a column for each role."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from nearveil.tables.table import column
from nearveil.visits.summary import Drop

NOT_BLANK = r"[^\s\x00]"
LOG_ERRORS = "backslashreplace"
"""Servers log whatever bytes their clients send, so a log need not be UTF-8."""
ADMITTED_USER = pl.when(pl.col("status").ne_missing("401")).then("user")
"""A server logs whatever name was typed, even when it refuses the password."""
PROXYS_FIELDS = {"s-action", "sc-filter-result", "r-host"}
"""A proxy's user has logged in to the proxy, whatever a site then answers."""
BATCH_ROWS = 200_000
"""The size of a batch whose records pass through Python objects."""
CACHED_BYTES = 1 << 20
"""NumPy searches a block in pieces of this size, which stay in the processor's cache."""
SAMPLE_BYTES = 1 << 19
"""How much of a file is searched for keys, where each record has only some."""


@dataclass
class Log:
    """A batch has `time`, one of `url`, `host` and `path`, and any role in `column_names.py`.

    In `drop`, a format gives its own reason that a record is no visit. In `misaligned`, it marks
    records that it read although they disagree with their header, and in `lookup` DNS lookups.
    """

    name: str
    batches: Callable[[], Iterator[pl.LazyFrame]]
    timezone: str | None = None
    """The zone that the source itself states for the person."""
    is_history: bool = False
    """Whether this is one person's browser history."""
    notes: list[str] = field(default_factory=list)
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns taken for each role. Some formats know them, and their notes, only once read."""
    is_saved: bool = False
    """Whether `write_visits` wrote it."""

    def adopt(self, inner: "Log") -> Iterator[pl.LazyFrame]:
        """The batches of a log that was found inside this one."""
        self.notes, self.columns = inner.notes, inner.columns
        return inner.batches()

    def took(self, roles: Mapping[str, str]) -> None:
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
