"""Reads the history databases of Chrome and its relatives, Firefox and Safari.

Each query returns every record, with a reason to drop those that are not pages seen on this device.
"""

import sqlite3
from collections.abc import Callable, Iterator

import polars as pl

from nearveil.tables.packed import PackedFile
from nearveil.visits.formats.database import open_database
from nearveil.visits.formats.log import BATCH_ROWS, Log
from nearveil.visits.formats.snapshot import snapshot
from nearveil.visits.options import APPLE_EPOCH, LogOptions
from nearveil.visits.summary import REASONS, Drop

_SCHEMA = {"time": pl.Int64, "url": pl.String, "title": pl.String, "drop": pl.String}

_Has = Callable[[str, str], bool]
"""A test of whether a table exists and has a column. Browsers change both between releases."""
_Query = tuple[str, str, str, str, list[tuple[Drop, str]]]
"""The SQL for the time (in microseconds from 1970), URL, title, tables and reasons to drop."""


def open_browser(file: PackedFile, options: LogOptions) -> Log:
    log: Log = Log(str(file.path), lambda: _batches(file, log, options), is_history=True)
    return log


def _batches(file: PackedFile, log: Log, options: LogOptions) -> Iterator[pl.LazyFrame]:
    with snapshot(file) as database:
        if (query := _query(database)) is None:
            log.is_history = False
            yield from log.adopt(open_database(log.name, database, options))
            return
        time, url, title, tables, drops = query
        kept = (Drop.SYNCED, Drop.IMPORTED) if options.include_synced else ()
        cases = " ".join(f"WHEN {test} THEN '{drop}'" for drop, test in drops if drop not in kept)
        rows = database.execute(
            f"SELECT CAST({time} AS INTEGER), CAST({url} AS TEXT), CAST({title} AS TEXT), "
            f"CASE WHEN {url} IS NULL THEN '{Drop.UNREADABLE}' {cases} END "
            f"FROM {tables} ORDER BY v.id"
        )
        while batch := rows.fetchmany(BATCH_ROWS):
            yield (
                pl.DataFrame(batch, _SCHEMA, orient="row")
                .lazy()
                .cast({"time": pl.Datetime("us", "UTC"), "drop": REASONS})
            )


def _query(database: sqlite3.Connection) -> _Query | None:
    tables = {
        name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    }

    def has(table: str, column: str) -> bool:
        found = "SELECT 1 FROM pragma_table_info(?) WHERE name = ?"
        return table in tables and bool(database.execute(found, (table, column)).fetchone())

    if has("visits", "transition") and has("urls", "url"):
        return _chrome(has)
    if has("moz_historyvisits", "visit_date") and has("moz_places", "url"):
        return _firefox(has)
    if has("history_visits", "visit_time") and has("history_items", "url"):
        return _safari(has)
    return None


def _chrome(has: _Has) -> _Query:
    drops = []
    if has("visit_source", "source"):
        source = "(SELECT source FROM visit_source s WHERE s.id = v.id)"
        drops += [(Drop.SYNCED, f"{source} = 0"), (Drop.IMPORTED, f"{source} > 1")]
    if has("visits", "originator_cache_guid"):
        drops.append((Drop.SYNCED, "v.originator_cache_guid != ''"))
    drops += [
        (Drop.SUBFRAME, "v.transition & 0xFF IN (3, 4)"),
        # Only the end of a chain is shown. Type 10 is a search keyword on its way to the results.
        (Drop.REDIRECT, "v.transition & 0x20000000 = 0 OR v.transition & 0xFF = 10"),
    ]
    time = "v.visit_time - 11644473600000000"
    return time, "u.url", "u.title", "visits v LEFT JOIN urls u ON u.id = v.url", drops


def _firefox(has: _Has) -> _Query:
    android = has("moz_historyvisits", "is_local")
    drops = [(Drop.SYNCED, "v.is_local = 0")] if android else []
    # Types 5 and 6 mark where a redirect ends, and name the visit where it began.
    sources = "SELECT from_visit FROM moz_historyvisits WHERE visit_type IN (5, 6)"
    drops += [
        (Drop.UNREADABLE, "v.visit_type = 0"),
        (Drop.SUBFRAME, "v.visit_type IN (4, 8)"),
        (Drop.DOWNLOAD, "v.visit_type = 7"),
        (Drop.RELOAD, "v.visit_type = 9"),
        (Drop.REDIRECT, f"v.id IN ({sources})"),
    ]
    time = "v.visit_date * 1000" if android else "v.visit_date"
    tables = "moz_historyvisits v LEFT JOIN moz_places p ON p.id = v.place_id"
    return time, "p.url", "p.title", tables, drops


def _safari(has: _Has) -> _Query:
    drops = [(Drop.SYNCED, "v.origin != 0")] if has("history_visits", "origin") else []
    drops.append((Drop.REDIRECT, "v.redirect_destination IS NOT NULL"))
    time = f"CAST(round(NULLIF(v.visit_time, 0) * 1000000) AS INTEGER) + {APPLE_EPOCH * 10**6}"
    tables = "history_visits v LEFT JOIN history_items i ON i.id = v.history_item"
    return time, "i.url", "v.title", tables, drops
