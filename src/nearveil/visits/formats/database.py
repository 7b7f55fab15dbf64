"""Reads visits from a SQLite database that is not a browser's, such as Pi-hole's."""

import sqlite3
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.json_lines import BROKEN
from nearveil.tables.packed import ForeignFileError
from nearveil.visits.column_names import names_visits
from nearveil.visits.columns import flagged_columns
from nearveil.visits.formats.log import BATCH_ROWS, Log
from nearveil.visits.formats.table import Records, open_records
from nearveil.visits.options import LogOptions
from nearveil.visits.sample import SAMPLE_ROWS

_STEPS_PER_BYTE, _STEPS_PER_CALL = 500, 100_000


def open_database(source: str, database: sqlite3.Connection, options: LogOptions) -> Log:
    database.set_authorizer(_without_recursion)
    _limit_work(database)
    table, columns = _table_of_visits(source, database, options)

    def rows(names: Sequence[str], size: int) -> Iterator[list[Any]]:
        cells = ", ".join(f"CAST({_quoted(name)} AS TEXT)" for name in names)
        try:
            cursor = database.execute(f"SELECT {cells} FROM {_quoted(table)}")
            while batch := cursor.fetchmany(size):
                yield batch
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
                raise
            raise InputError(
                f"{source}: the view {table[:40]!r} takes far more work than the database's size "
                "suggests; export it as CSV"
            ) from error

    def read(names: Sequence[str]) -> Iterator[pl.LazyFrame]:
        for batch in rows(names, BATCH_ROWS):
            frame = pl.DataFrame(batch, dict.fromkeys(names, pl.String), orient="row")
            yield frame.lazy().with_columns(pl.lit(False).alias(BROKEN))

    first = next(rows(columns, SAMPLE_ROWS), [])
    sample = {name: [row[place] for row in first] for place, name in enumerate(columns)}
    log = open_records(Records(source, sample, read), options)
    log.notes.append(f"read the table {table[:40]!r}")
    return log


def _table_of_visits(
    source: str, database: sqlite3.Connection, options: LogOptions
) -> tuple[str, list[str]]:
    """Find the table and its columns. Views come first, since they turn ids into names."""
    listed = "SELECT name FROM sqlite_master WHERE type = ? AND sql NOT LIKE 'CREATE VIRTUAL%'"
    for kind in ("view", "table"):
        tables = {
            name: [row[1] for row in database.execute(f"PRAGMA table_info({_quoted(name)})")]
            for (name,) in database.execute(listed, (kind,)).fetchall()
        }
        found = [name for name in tables if _holds_visits(tables[name], options)]
        if len(found) > 1:
            raise InputError(
                f"{source} has visits in both {found[0][:40]!r} and {found[1][:40]!r}; "
                "export the one that you mean as CSV"
            )
        if found:
            return found[0], tables[found[0]]
    raise ForeignFileError(
        f"{source} is a SQLite database but not a browser's history, and has no table of times "
        "and URLs or hosts; give Chrome's History, Firefox's places.sqlite or Safari's History.db"
    )


def _holds_visits(columns: list[str], options: LogOptions) -> bool:
    try:
        return names_visits([*columns, *flagged_columns("", columns, options)])
    except ForeignFileError:
        return False


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _limit_work(database: sqlite3.Connection) -> None:
    """Interrupt a query that runs far too long for the database's size, as a self-join can."""
    pages, size = (
        database.execute(f"PRAGMA page_{one}").fetchone()[0] for one in ("count", "size")
    )
    most, calls = pages * size * _STEPS_PER_BYTE // _STEPS_PER_CALL, count()
    database.set_progress_handler(lambda: next(calls) > most, _STEPS_PER_CALL)


def _without_recursion(action: int, *_: str | None) -> int:
    """Forbid recursive queries, since a recursive view may never end."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_RECURSIVE else sqlite3.SQLITE_OK
