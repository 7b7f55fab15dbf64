"""Reads a log whose lines are in one column of a table, as Splunk and Docker export them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from nearveil.tables import name_key
from nearveil.tables.packed import ForeignFileError, PackedFile
from nearveil.tables.table import column
from nearveil.visits.column_names import named_columns
from nearveil.visits.formats import combined, squid, syslog
from nearveil.visits.formats.log import Log
from nearveil.visits.options import LogOptions
from nearveil.visits.sample import Sample

_FORMATS = ((squid.is_squid, squid.open_squid), (combined.is_combined, combined.open_combined))
_MESSAGE = r"(^|\.)(_raw|raw|log|message|msg|line|textpayload|original)$"
_LINE_WITH_A_SITE = r"(\S+\s+){3}.*(https?://|(url|host(name)?)=)"
_JUDGED = 40


def open_embedded(
    name: str, sample: Sample, cells: Callable[[str], Iterator[pl.LazyFrame]], options: LogOptions
) -> Log | None:
    """Open the log inside a table, or return None if there is none or the table has sites.

    A column named `host` does not count as sites, since it names the machine that wrote the log.
    """
    named = named_columns(sample.columns)
    sites = (name for role in ("url", "link", "host", "query") for name in named[role])
    if options.url_column or options.host_column:
        return None
    if any(sample.cells(site) and not re.search("host(name)?$", name_key(site)) for site in sites):
        return None
    for holder in filter(_is_message, sample.columns):
        first = pl.Series(sample.written(holder)[:_JUDGED], dtype=pl.String)
        lines = pl.select(syslog.message(pl.lit(first))).to_series().drop_nulls().to_list()
        for recognises, opens in _FORMATS:
            if recognises(lines):
                log = opens(_Column(name, holder, cells), options)
                log.notes.append(f"read the lines of a log from the column {holder!r}")
                return log
    return None


def refuse_other_lines(name: str, sample: Sample) -> None:
    """Raise ForeignFileError if a column holds log lines in a format that is not read there."""
    for holder in filter(_is_message, sample.columns):
        if sample.holds(holder, _LINE_WITH_A_SITE):
            raise ForeignFileError(
                f"{name} has whole lines of a log in its column {holder[:40]!r}; save those lines "
                "as a text file, or export their fields as columns"
            ) from None


def _is_message(name: str) -> bool:
    return bool(re.search(_MESSAGE, name, re.IGNORECASE))


class _Column(PackedFile):
    """Presents a column as a file with one line for each cell. An empty cell is unreadable."""

    def __init__(
        self, name: str, holder: str, cells: Callable[[str], Iterator[pl.LazyFrame]]
    ) -> None:
        self.path, self._holder, self._cells = Path(name), holder, cells

    def blocks(self, errors: str = "strict", size: int | None = None) -> Iterator[bytes]:
        text = column(self._holder).cast(pl.String).str.strip_chars().str.replace_all("\n", " ")
        lines = syslog.message(text).replace("", None).fill_null("?")
        for batch in self._cells(self._holder):
            if block := batch.select(lines.str.join("\n")).collect().item():
                yield block.encode() + b"\n"
