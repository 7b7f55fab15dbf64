"""Reads a table of visits: CSV, TSV, a workbook, JSON Lines, Parquet or a data frame."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables import PackedFile, name_key
from nearveil.tables.delimited import CELLS, DelimitedFile
from nearveil.tables.json_lines import BROKEN, Fields, json_batches
from nearveil.tables.nested import struct_fields
from nearveil.tables.parquet import BATCH_ROWS, ParquetFile
from nearveil.tables.table import column, in_calendar
from nearveil.visits import export
from nearveil.visits.choice import choose_roles
from nearveil.visits.column_names import named_columns
from nearveil.visits.columns import expected_names, flag_for, flagged_columns, unknown_format
from nearveil.visits.formats.embedded import open_embedded, refuse_other_lines
from nearveil.visits.formats.headerless import published_names, refuse_a_record
from nearveil.visits.formats.log import ADMITTED_USER, PROXYS_FIELDS, Log, with_roles
from nearveil.visits.options import APPLE_EPOCH, LogOptions
from nearveil.visits.sample import NOBODY, NOTHING, SAMPLE_ROWS, UNSET, Sample, first_cells
from nearveil.visits.summary import Drop
from nearveil.visits.zones import place_zone

_APPLE_TIME = r"visit_time|Z[A-Z]+"
"""Matches the name of Safari's time column, and the column names that Core Data makes."""
_RESOLVERS_COLUMNS = {"forward", "upstream", "replytype", "rcode"}
_TYPED_LOGIN = r"(csusername|remoteuser|authuser)$"
"""Matches web servers' names for the column of logins, which they fill even for a refusal."""
_ONWARD = "destination_url"
"""The field of Safari's export that says where a redirect led."""


@dataclass(frozen=True)
class Records:
    """A table in any format, before its columns have been chosen."""

    name: str
    first: Mapping[str, Sequence[str | None]]
    """The first cells of every column, as text."""
    read: Callable[[Sequence[str]], Iterator[pl.LazyFrame]]
    """A function that reads the given columns in batches, and adds the column `BROKEN`."""
    schema: pl.Schema | None = None
    escaped: bool = False
    """Whether `write_visits` puts an apostrophe before formulas in this format."""
    is_history: bool = False


def open_delimited(file: PackedFile, options: LogOptions) -> Log:
    names = options.column_names or published_names(file.head)
    table = DelimitedFile(file, expected_names(options), names)
    if len(table.columns) < 2 and not table.dialect.recognised:
        raise unknown_format(str(file.path))
    if not names:
        refuse_a_record(str(file.path), table.dialect.header)
    overfull = (pl.col(CELLS) > len(table.columns)).alias(BROKEN)

    def read(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        return (batch.with_columns(overfull) for batch in table.batches(columns))

    first = table.first_cells(SAMPLE_ROWS)
    log = open_records(Records(str(file.path), first, read, escaped=True), options)
    log.notes += file.notes
    if names and not options.column_names:
        log.notes.append("it has no header, and its columns were read in Cisco Umbrella's order")
    if table.dialect.skipped_lines:
        log.notes.append(f"took line {table.dialect.skipped_lines + 1} as the column names")
    return log


def open_json_lines(file: PackedFile, rows: list[dict[str, Any]], options: LogOptions) -> Log:
    first, later = rows[:SAMPLE_ROWS], rows[SAMPLE_ROWS:]
    # A later record is sampled only if it may show a field that the first ones leave empty.
    shown = {
        key
        for row in first
        for key, cell in row.items()
        if not isinstance(cell, (dict, list)) and cell not in NOTHING
    }
    fields = Fields([*first, *(row for row in later if not shown.issuperset(row))])

    def read(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        return json_batches(file, columns, fields=fields)

    return open_records(Records(str(file.path), fields.cells, read), options)


def open_frame(name: str, frame: pl.LazyFrame, options: LogOptions) -> Log:
    def read(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        return frame.select(map(column, columns)).collect_batches(chunk_size=BATCH_ROWS)

    return _open_typed(name, frame.head(SAMPLE_ROWS).collect(), read, options)


def open_parquet(file: PackedFile, options: LogOptions) -> Log:
    parquet = ParquetFile(file)
    return _open_typed(str(file.path), parquet.head(SAMPLE_ROWS), parquet.batches, options)


def _open_typed(
    name: str,
    head: pl.DataFrame,
    read_outer: Callable[[Sequence[str]], Iterator[pl.DataFrame]],
    options: LogOptions,
) -> Log:
    outers = {name: outer.name for outer in head for name, _ in struct_fields(outer)}

    def flat(frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(dict(field for outer in frame for field in struct_fields(outer)))

    def read(columns: Sequence[str]) -> Iterator[pl.LazyFrame]:
        cells = [in_calendar(column(name), schema[name]) for name in columns]
        for batch in read_outer(list(dict.fromkeys(outers[name] for name in columns))):
            yield flat(batch).lazy().with_columns(*cells, pl.lit(False).alias(BROKEN))

    schema = (head := flat(head)).schema
    return open_records(Records(name, first_cells(head), read, schema), options)


def open_records(records: Records, options: LogOptions) -> Log:
    """Choose a table's columns, and return the table as a log."""

    def whole(name: str) -> Iterator[pl.Series]:
        return (batch.collect()[name] for batch in records.read([name]))

    sample = Sample(records.first, whole)
    if tuple(sample.columns) == export.HEADER:
        return _open_saved(records, sample, options)
    if inner := open_embedded(records.name, sample, lambda name: records.read([name]), options):
        return inner
    try:
        roles = choose_roles(records.name, sample, options)
    except InputError as error:
        if flag_for("url") in str(error):
            refuse_other_lines(records.name, sample)
        raise
    time, counts = roles["time"][0], roles.pop("count", [])
    cells = {
        role: _first_set(columns, NOBODY if role == "user" else UNSET)
        for role, columns in roles.items()
    }
    wanted = [name for columns in roles.values() for name in columns]
    notes, zone, redirect = [], _stated_zone(records, sample, roles), None
    if any("utc" in name_key(name) for name in roles["time"] + roles.get("date", [])):
        cells["zone"] = pl.lit("UTC")
    if (lookup := _lookup(sample, roles)) is not None:
        cells["lookup"] = lookup
    if re.fullmatch(_APPLE_TIME, time) and sample.holds(time, r"[1-9]\d{8}(\.\d*)?$", 1):
        seconds = column(time).cast(pl.Float64, strict=False)
        cells["time"] = pl.when(seconds != 0).then(seconds + APPLE_EPOCH)
        notes.append(f"read {time!r} as seconds from 2001, as Safari and Apple's apps count them")
    if counts and _keeps_only_last_visits(sample, counts[0], roles):
        notes.append(
            f"it holds only the last visit to each page, although its column {counts[0]!r} shows "
            "that there were more; the browser's own history file has them all"
        )
    if records.is_history and _ONWARD in sample.columns:
        wanted.append(_ONWARD)
        redirect = pl.when(pl.col(_ONWARD).is_not_null()).then(Drop.REDIRECT.literal)
    if logs_refused_logins := _logs_refused_logins(sample, roles):
        cells["status"] = cells["status"].cast(pl.String).str.strip_suffix(".0")

    def batches() -> Iterator[pl.LazyFrame]:
        for batch in records.read(list(dict.fromkeys(wanted))):
            batch = with_roles(batch, {}, pl.col(BROKEN), redirect, **cells)
            yield batch.with_columns(user=ADMITTED_USER) if logs_refused_logins else batch

    return Log(records.name, batches, zone, records.is_history, notes, roles)


def _open_saved(records: Records, sample: Sample, options: LogOptions) -> Log:
    """Open a table that `write_visits` wrote. Its columns are known, so nothing is guessed."""
    own = {role: role for role in export.SAVED_COLUMNS if role != "utc"}
    roles = own | flagged_columns(records.name, sample.columns, options)

    def batches() -> Iterator[pl.LazyFrame]:
        for batch in records.read(export.SAVED_COLUMNS):
            batch = export.as_records(batch, escaped=records.escaped)
            yield with_roles(batch, roles, pl.col(BROKEN))

    zone = next(iter(records.first["timezone"]), None)
    columns = {role: [name] for role, name in roles.items()}
    return Log(records.name, batches, zone, columns=columns, is_saved=True)


def _logs_refused_logins(sample: Sample, roles: dict[str, list[str]]) -> bool:
    is_proxys = not {*map(name_key, PROXYS_FIELDS)}.isdisjoint(map(name_key, sample.columns))
    is_typed = any(re.search(_TYPED_LOGIN, name_key(name)) for name in roles.get("user", [])[:1])
    return is_typed and "status" in roles and not is_proxys


def _first_set(columns: Sequence[str], unset: list[str]) -> pl.Expr:
    if len(columns) == 1:
        return column(columns[0])
    cells = (column(name).cast(pl.String) for name in columns)
    return pl.coalesce(pl.when(~cell.is_in(unset)).then(cell) for cell in cells)


def _stated_zone(records: Records, sample: Sample, roles: dict[str, list[str]]) -> str | None:
    """Return the zone that the table states. UTC is ignored, since logs everywhere use it."""
    zone = getattr(records.schema and records.schema[roles["time"][0]], "time_zone", None)
    for name in roles.get("zone", []) if zone is None else []:
        if len(zones := {*sample.cells(name).values()}) == 1:
            zone = place_zone(zones.pop())
    return None if zone == "UTC" else zone


def _lookup(sample: Sample, roles: dict[str, list[str]]) -> pl.Expr | None:
    """Return an expression that marks the DNS lookups, or None if the table has none."""
    hosts = roles.get("host", [])
    if queries := named_columns(hosts)["query"]:
        return pl.any_horizontal(column(name).is_not_null() for name in queries)
    if "url" in roles or not hosts:
        return None
    if "query_type" in roles:
        return column(roles["query_type"][0]).is_not_null()
    is_resolvers = not _RESOLVERS_COLUMNS.isdisjoint(map(name_key, sample.columns))
    types = (name for name in sample.columns if name_key(name) in ("type", "recordtype"))
    is_typed = any(
        sample.holds(name, "(a|aaaa|https|ptr)$") and sample.holds(name, "a+$", 0.1)
        for name in types
    )
    return pl.lit(True) if is_typed or (is_resolvers and name_key(hosts[0]) == "domain") else None


def _keeps_only_last_visits(sample: Sample, count: str, roles: dict[str, list[str]]) -> bool:
    pages = [cell for name in roles.get("url", [])[:1] for cell in sample.cells(name).values()]
    counts = sample.cells(count).values()
    return 0 < len(pages) == len({*pages}) and any(cell not in ("0", "1") for cell in counts)
