"""Reads lines of `key=value` as a table: logfmt, CEF, LEEF and what most firewalls write."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from nearveil.tables.json_lines import BROKEN
from nearveil.tables.packed import PackedFile
from nearveil.visits.column_names import SYSLOG_TIME
from nearveil.visits.formats import syslog
from nearveil.visits.formats.log import LOG_ERRORS, SAMPLE_BYTES, Log, log_lines
from nearveil.visits.formats.table import Records, open_records
from nearveil.visits.options import LogOptions

_KEY = r"[A-Za-z_@][A-Za-z0-9_.-]*"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_EVENT_HEADER = (
    r"^[^|=]*?(?:(?:CEF: ?)?[01](?:\|(?:[^|\\]|\\.)*){6}\||LEEF:[0-9.]+(?:\|[^|]*){4}\|(?:.\|)?)"
)
_SEPARATORS = "\t ,;|^"
_LEAST_PAIRS = 3
_JUDGED = 300
_START = "line_start"
"""The column of whatever comes before a line's first key, which is often its time."""
_MARK = "\x1f"
_RESPELLINGS = {
    rf"[\[;] ?({_KEY}):({_QUOTED})": ";${1}=${2}",
    rf" ({_KEY}): [A-Z]+ (https?://\S+)\s*$": " ${1}=${2}",
}
"""Rewrites two other forms of a pair: `key:"value";` and a final `request: GET https://...`."""


def is_key_values(lines: list[str]) -> bool:
    """Return whether the lines hold pairs outside quotes, which CSV headers and JSON do not."""
    first = [_bare(line) for line in _respelled(lines[:20]) if line.strip()]
    pairs = [len(re.findall(rf"(?:^|[{_SEPARATORS}]){_KEY}=", line)) for line in first]
    is_whole = [count >= _LEAST_PAIRS for count in pairs]
    return bool(first) and (is_whole[0] or 2 * sum(is_whole) > len(first) > 2)


def open_key_values(file: PackedFile, options: LogOptions) -> Log:
    """Open a log of pairs. `file` must keep its syslog prefixes, which may hold the only time."""
    first = next(file.blocks(LOG_ERRORS, SAMPLE_BYTES))
    rewrite = _rewriting(log_lines(first).head(_JUDGED).collect()["line"].to_list())
    first = rewrite(first)
    messages = log_lines(first).head(20).select(syslog.message(pl.col("line"))).collect()
    separator = _separator(messages.to_series().to_list())

    def read(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        return (_table(rewrite(block), separator, columns) for block in file.blocks(LOG_ERRORS))

    pieces = log_lines(first).select(_pieces(separator).list.slice(1).explode(empty_as_null=False))
    found = pieces.select(pl.first().str.splitn("=", 2).struct[0].drop_nulls())
    keys = found.collect().to_series().unique(maintain_order=True).head(500).to_list()
    names = list(dict.fromkeys([*keys, _START, SYSLOG_TIME]))
    return open_records(Records(str(file.path), _sample(first, separator, names), read), options)


def _rewriting(lines: list[str]) -> Callable[[bytes], bytes]:
    """Return a function that applies to a block the `_RESPELLINGS` that these lines need."""
    bare = [_bare(line) for line in lines]
    used = [pattern for pattern in _RESPELLINGS if any(re.search(pattern, b) for b in bare)]
    line = pl.col("line")
    for pattern in used:
        line = line.str.replace_all(pattern, _RESPELLINGS[pattern])

    def rewrite(block: bytes) -> bytes:
        text: str = pl.scan_lines(block).select(line.str.join("\n")).collect().item()
        return text.encode() + b"\n"

    return rewrite if used else lambda block: block


def _respelled(lines: list[str]) -> list[str]:
    return _rewriting(lines)("\n".join(lines).encode()).decode().splitlines()


def _bare(line: str) -> str:
    return re.sub(rf"(?<!\\){_QUOTED}", '""', line[:20_000])


def _separator(lines: list[str]) -> str:
    """Return the commonest separator. Only one is used, so `;user=` in a URL is not a key."""
    lines = [re.sub(_EVENT_HEADER, "", _bare(line)) for line in lines]
    marks = Counter(m for line in lines for m in re.findall(rf"([{_SEPARATORS}]) ?{_KEY}=", line))
    return max(_SEPARATORS, key=marks.__getitem__)


def _pieces(separator: str) -> pl.Expr:
    """Split a line into its start and its pairs. An unquoted value runs up to the next key."""
    text = syslog.message(pl.col("line")).str.replace(_EVENT_HEADER, "")
    key = rf"(?:^|{pl.escape_regex(separator)}) *({_KEY}=(?:{_QUOTED})?)"
    marked = text.str.replace_all(_MARK, " ", literal=True).str.replace_all(key, _MARK + "$1")
    return marked.str.split(_MARK)


def _unquoted(value: pl.Expr) -> pl.Expr:
    value = value.str.strip_chars()
    inner = pl.coalesce(value.str.extract(r'^"((?:[^"\\]|\\.)*)"'), value.str.extract("^'(.*)'$"))
    return pl.coalesce(inner, value).str.replace_all(r'\\([\\"=])', "$1").replace("", None)


def _table(block: bytes, separator: str, columns: Sequence[str]) -> pl.LazyFrame:
    pieces = pl.col("pieces").list

    def cell(name: str) -> pl.Expr:
        if name == SYSLOG_TIME:
            return syslog.stamp(pl.col("line"))
        if name == _START:
            return pieces.first().str.strip_chars(" \t,;:")
        pair = pieces.filter(pl.element().str.starts_with(f"{name}=")).list.first()
        return _unquoted(pair.str.strip_prefix(f"{name}="))

    frame = log_lines(block).with_columns(pieces=_pieces(separator))
    return frame.select(*(cell(c).alias(c) for c in columns), (pieces.len() < 2).alias(BROKEN))


def _sample(block: bytes, separator: str, names: Sequence[str]) -> dict[str, list[str | None]]:
    """Return every key's cells in a small block. Going pair by pair is quicker than `_table`."""
    ends = _table(block, separator, [_START, SYSLOG_TIME]).drop(BROKEN).collect()
    pairs = log_lines(block).select(pair=_pieces(separator).list.slice(1)).with_row_index()
    halves = pl.col("pair").str.splitn("=", 2).struct
    cells = pairs.explode("pair", empty_as_null=False).select(
        "index", key=halves[0], value=_unquoted(halves[1])
    )
    rows: dict[str, list[str | None]] = {name: [None] * ends.height for name in names}
    for row, key, value in cells.collect().reverse().iter_rows():
        if key in rows:
            rows[key][row] = value
    return rows | ends.to_dict(as_series=False)
