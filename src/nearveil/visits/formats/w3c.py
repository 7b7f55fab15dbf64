"""Reads the W3C extended log format, as IIS, Blue Coat and CloudFront write it."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from nearveil.errors import InputError
from nearveil.tables.packed import PackedFile
from nearveil.tables.times import parse_times
from nearveil.visits.columns import choose_columns
from nearveil.visits.formats.log import (
    ADMITTED_USER,
    CACHED_BYTES,
    LOG_ERRORS,
    PROXYS_FIELDS,
    Log,
    log_lines,
    sections,
    with_roles,
)
from nearveil.visits.options import VISIT_YEARS, LogOptions

_NAMES = {
    "user": ["cs-username", "cs-user", "cs-userdn"],
    "client": ["c-ip", "c-dns"],
    "time": ["time", "time-local", "timestamp", "x-timestamp-unix"],
    "date": ["date", "date-local"],
    "url": ["cs-uri", "cs-url", "c-uri"],
    "host": ["x-host-header", "cs-host", "r-host", "r-dns"],
    "path": ["cs-uri-stem", "cs-uri-path"],
    "category": ["cs-categories", "cs-category", "sc-filter-category"],
    "agent": ["cs(User-Agent)"],
    "status": ["sc-status"],
}
_FILTER_RESULTS = ("OBSERVED", "PROXIED", "DENIED")
_CELL = r'"(?:[^"]|"")*"|\S+'
_DAY = 86_400


def is_w3c(lines: list[str]) -> bool:
    return any(re.match("#(Fields|Software):", line, re.IGNORECASE) for line in lines[:60])


def open_w3c(file: PackedFile, options: LogOptions) -> Log:
    log: Log = Log(str(file.path), lambda: _batches(file, log, options))
    return log


@dataclass
class _Header:
    fields: list[str] = field(default_factory=list)
    latest: str | None = None
    """The time in #Date, or that of the last record whose date was worked out from it."""


def _batches(file: PackedFile, log: Log, options: LogOptions) -> Iterator[pl.LazyFrame]:
    header = _Header()
    for block in file.blocks(LOG_ERRORS):
        for directive, records in sections(block):
            name, _, value = directive.partition(":")
            if name.lower() == "fields":
                header.fields = value.split()
            elif name.lower() == "date":
                header.latest = value.strip()
            if records and not records.isspace():
                yield _records(log, header, records, options)


def _records(log: Log, header: _Header, records: bytes, options: LogOptions) -> pl.LazyFrame:
    source, fields = log.name, header.fields
    if not fields:
        raise InputError(
            f"{source} is a W3C log with no #Fields line above its records; "
            "give the log with its header"
        )
    roles = choose_columns(source, fields, options, _NAMES)
    log.took(roles)
    line, cells = pl.col("line"), pl.col("cells").list
    tabbed = io.BytesIO(records).readline().count(b"\t") >= len(fields) - 1
    split = (
        line.str.split("\t" if tabbed else " ")
        if tabbed or _is_plain(records)
        else line.str.extract_all(_CELL)
    )
    places = {name: pl.lit(fields.index(name)) for name in roles.values()}
    if "category" in roles and "sc-filter-result" in fields:
        # Blue Coat writes cells that #Fields omits. Its filter result shows where the rest went.
        found = cells.eval(pl.element().is_in(_FILTER_RESULTS).arg_true()).list.first()
        shift = (found.cast(pl.Int64) - fields.index("sc-filter-result")).fill_null(0)
        places[roles["category"]] += shift
    values = {
        name: cells.get(place, null_on_oob=True).str.strip_chars('"').replace("-", None)
        for name, place in places.items()
    }
    short = cells.len() <= max(fields.index(name) for name in roles.values())
    frame = log_lines(records).select(cells=split).with_columns(**values)
    counted = with_roles(frame, roles, short, misaligned=cells.len() != len(fields))
    if {"user", "status"} <= roles.keys() and PROXYS_FIELDS.isdisjoint(fields):
        counted = counted.with_columns(user=ADMITTED_USER)
    if "date" not in roles and roles["time"].lower() in ("time", "time-local"):
        counted = _with_dates(source, header, counted.collect()).lazy()
    if roles["time"].lower() == "time":
        counted = counted.with_columns(pl.col("time") + "Z")
    return counted


def _is_plain(records: bytes) -> bool:
    """Return whether single spaces separate the cells, and none is quoted."""
    if b'"' in records or b"\t" in records:
        return False
    codes = np.frombuffer(records, np.uint8)
    starts = range(0, len(codes), CACHED_BYTES)
    gaps = (codes[start : start + CACHED_BYTES + 1] <= ord(" ") for start in starts)
    return not any((is_gap[1:] & is_gap[:-1]).any() for is_gap in gaps)


def _with_dates(source: str, header: _Header, records: pl.DataFrame) -> pl.DataFrame:
    """Add a date, counted from #Date. A time that falls by over 12 hours starts a new day."""
    stated = pl.Series([header.latest], dtype=pl.String)
    # The standard's own spelling is 12-Jan-1996.
    start = parse_times(stated, lambda: "dmy", VISIT_YEARS)["clock"][0]
    if start is None:
        raise InputError(
            f"{source} has times but no dates; add a line such as '#Date: 2024-12-31 00:00:00' "
            "above its records"
        )
    spellings = "%H:%M:%S%.f", "%H:%M"
    clock = pl.coalesce(pl.col("time").str.to_time(form, strict=False) for form in spellings)
    seconds = (clock.cast(pl.Int64) // 10**9).forward_fill()
    start_seconds = start.hour * 3600 + start.minute * 60 + start.second
    step = seconds - seconds.shift().fill_null(start_seconds)
    # Lines are a little out of order, so just after midnight one may still be from the day before.
    days = ((step < -_DAY / 2).cast(pl.Int64) - (step > _DAY - 600)).fill_null(0).cum_sum()
    date = pl.lit(start.date()) + pl.duration(days=days.clip(0))
    dated = records.with_columns(date=date.cast(pl.String))
    latest = dated.select(
        (pl.col("date") + " " + clock.dt.to_string("%H:%M:%S")).drop_nulls().last()
    )
    header.latest = latest.item() or header.latest
    return dated
