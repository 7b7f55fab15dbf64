"""Reads visits, either into one table or a batch at a time."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from nearveil.core.work import Progress, on_threads, silent
from nearveil.errors import InputError
from nearveil.tables.packed import ForeignFileError
from nearveil.tables.times import DateOrder, find_date_order, join_date_and_time
from nearveil.visits.cleaning import Batch, Context, to_visits
from nearveil.visits.lookups import with_relays
from nearveil.visits.options import COLUMNS, SCHEMA, LogOptions
from nearveil.visits.overlap import IDENTITY, Overlap
from nearveil.visits.people import Aliases, People, alias_pairs, unknown_user
from nearveil.visits.sources import LogSource, open_sources
from nearveil.visits.summary import Drop, Summary
from nearveil.visits.tally import SourceTally, Tally
from nearveil.visits.years import Years
from nearveil.visits.zones import machine_zone, zone_name

_THREADS = 2
_NAMES_KEPT = 100_000
_FROM_ELSEWHERE = (Drop.SYNCED, Drop.IMPORTED)
_STEP = "Reading visits"
_ORDER_FIX = (
    "give --date-order dmy if the day is first, or --date-order mdy if the month is "
    "(date_order= in Python)"
)


@dataclass(frozen=True)
class Visits:
    """The result of `read_visits`: a table, a summary of the read, and the times' zone."""

    table: pl.DataFrame
    """The visits, sorted by user and then by time. Ties keep the order of the source."""
    summary: Summary
    timezone: str


class VisitStream:
    """Yields batches of visits in the order of the sources. Each iteration reads them again."""

    def __init__(
        self,
        sources: object,
        timezone: str | None,
        progress: Progress,
        columns: Sequence[str],
        options: LogOptions,
    ) -> None:
        if unknown := set(columns) - set(SCHEMA):
            raise InputError(f"visits have no column {min(unknown)!r}; choose from {list(SCHEMA)}")
        self.columns = tuple(dict.fromkeys(columns or COLUMNS))
        self.summary = Summary()
        """The summary of the read. It is complete once the last batch has been taken."""
        self._progress, self._options = progress, options
        self._people = People(alias_pairs(options.aliases), options.user)
        self.user = self._people.chosen
        """The only user whose visits are kept, if one was chosen."""
        self._sources, self._skipped = open_sources(sources, options)
        stated = self._stored_zone() if timezone is None else timezone
        self._zone_is_assumed = stated is None
        self.timezone = machine_zone() if stated is None else zone_name(stated)

    @property
    def paths(self) -> list[Path]:
        """The files that will be read."""
        return [source.file.path for source in self._sources if source.file]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.batches()

    def batches(self, memory: int | None = None) -> Iterator[pl.DataFrame]:
        """Yield the visits as Polars frames.

        Give `memory`, a number of visits, to read a log of any length in bounded space. Duplicates
        are then found only within that many visits, and only about the first 100,000 user names are
        counted and matched across letter case. The caller must handle the rest.
        """
        tally = yield from self._read(self._sources, memory)
        if self.user is None:
            return
        # Files without users are renamed only if nobody has the name. Otherwise, choosing u1 from
        # a folder would give them u2.csv too.
        if not self.summary.visits and tally.has_nameless:
            owned = [replace(source, owner=self.user) for source in self._sources]
            tally = yield from self._read(owned, memory)
        if not self.summary.visits and tally.others:
            raise unknown_user(self.user, tally.others)

    def _read(
        self, sources: list[LogSource], memory: int | None
    ) -> Generator[pl.DataFrame, None, Tally]:
        tally, skipped = Tally(self.timezone, _NAMES_KEPT if memory else None), list(self._skipped)
        self.summary = tally.summary
        total = sum(source.file.size for source in sources if source.file)
        done = sources_read = 0
        overlap = Overlap() if len(sources) > 1 else None
        columns = list(dict.fromkeys([*self.columns, *(IDENTITY if overlap else ())]))
        for source in sources:
            counts = SourceTally(source)
            if overlap:
                overlap.next_source()
            try:
                for batch in self._batches(source, columns):
                    counts.add(batch)
                    visits = overlap.without_repeats(batch.visits) if overlap else batch.visits
                    tally.add(batch, duplicates=len(batch.visits) - len(visits))
                    if memory:
                        self._people.keep_first(_NAMES_KEPT)
                    if memory and overlap:
                        overlap.keep_last(memory)
                    if source.file:
                        self._progress(_STEP, done + source.file.position, total)
                    if visits.height:
                        yield visits.select(self.columns)
            except ForeignFileError as error:
                if counts.records or not source.found:
                    raise
                skipped.append(str(error))
            else:
                tally.close_source(counts)
                sources_read += 1
            done += source.file.size if source.file else 0
        if not sources_read:
            raise InputError(f"found no history or log to read: {skipped[0]}")
        if total:
            self._progress(_STEP, total, total)
        if elsewhere := sum(self.summary.dropped.get(why, 0) for why in _FROM_ELSEWHERE):
            self.summary.notes.append(
                "left out the visits that were synced from other devices or imported "
                f"({elsewhere:,}); to keep them, give --include-synced or include_synced=True"
            )
        if self._zone_is_assumed and tally.zoned_visits:
            self.summary.notes.append(
                f"hours are in this machine's time zone, {self.timezone}; "
                "if the people were elsewhere, give --timezone or timezone="
            )
        tally.close(skipped, self._people.respelled)
        return tally

    def collect(self) -> Visits:
        """Read all the batches into one sorted table."""
        table = pl.concat([SCHEMA.to_frame().select(self.columns), *self])
        # A column that the log lacks would take 16 bytes a row in each copy, so it is set aside.
        absent = [
            name
            for name, nulls in table.null_count().row(0, named=True).items()
            if nulls == len(table)
        ]
        table = table.drop(absent[: table.width - 1]).rechunk()  # One chunk is quick to reorder.
        keys = [table["time"]] if "time" in table else []
        if "user" in table:  # Small numbers sort many times as fast as names.
            names = table["user"].unique(maintain_order=True).sort()
            keys.append(table["user"].cast(pl.Enum(names)))
        if keys:
            table = table[np.lexsort([key.to_physical().to_numpy() for key in keys])]
        table = table.with_columns(pl.lit(None, SCHEMA[name]).alias(name) for name in absent)
        return Visits(table.select(self.columns), self.summary, self.timezone)

    def _stored_zone(self) -> str | None:
        zones = {s.log.timezone: s.log.name for s in self._sources if s.log.timezone}
        if len(zones) > 1:
            found = " and ".join(f"{name} is in {zone}" for zone, name in list(zones.items())[:2])
            raise InputError(f"{found}; choose one zone with --timezone or timezone=")
        return next(iter(zones), None)

    def _batches(self, source: LogSource, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield one source's batches. Worker threads clean them while this thread reads ahead."""
        log, lock = source.log, Lock()

        def written() -> Iterator[pl.Series]:
            return (join_date_and_time(records.collect()) for records in log.batches())

        years = Years(log.name, self._options.year, written)

        @cache
        def surveyed() -> DateOrder:
            return find_date_order(log.name, written(), _ORDER_FIX, self._options.date_order)

        def date_order() -> DateOrder:
            with lock:
                return surveyed()

        context = Context(
            source.owner,
            self._people,
            self.timezone,
            years.dated,
            date_order,
            columns,
            log.is_saved,
        )
        try:
            tasks = with_relays(log.batches())
            for batch in on_threads(partial(to_visits, context=context), tasks, _THREADS):
                yield batch.renamed(self._people.renames(batch.users))
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"cannot read visits from {log.name} ({str(error).splitlines()[0]}); "
                "check that its columns hold plain text, numbers or times"
            ) from error


def scan_visits(
    sources: object = (),
    *,
    timezone: str | None = None,
    progress: Progress = silent,
    columns: Sequence[str] = COLUMNS,
    user: str | None = None,
    user_column: str | None = None,
    time_column: str | None = None,
    date_column: str | None = None,
    url_column: str | None = None,
    host_column: str | None = None,
    title_column: str | None = None,
    category_column: str | None = None,
    date_order: DateOrder | None = None,
    include_synced: bool = False,
    my_browsers: bool = False,
    aliases: Aliases = None,
    encoding: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
    year: int | None = None,
) -> VisitStream:
    """Stream visits a batch at a time, unsorted. The arguments are those of `read_visits`."""
    return _stream(**locals())


def read_visits(
    sources: object = (),
    *,
    timezone: str | None = None,
    progress: Progress = silent,
    columns: Sequence[str] = COLUMNS,
    user: str | None = None,
    user_column: str | None = None,
    time_column: str | None = None,
    date_column: str | None = None,
    url_column: str | None = None,
    host_column: str | None = None,
    title_column: str | None = None,
    category_column: str | None = None,
    date_order: DateOrder | None = None,
    include_synced: bool = False,
    my_browsers: bool = False,
    aliases: Aliases = None,
    encoding: str | None = None,
    column_names: Sequence[str] = (),
    sheet: str | None = None,
    year: int | None = None,
) -> Visits:
    """Read browser histories, proxy logs and tables into one table of visits.

    Args:
        sources: A path, a folder or a data frame, or a list of them.
        timezone: The IANA time zone where the people were. The default is the zone that a source
            states, or else this machine's.
        progress: A function that is called as the reading advances.
        columns: The columns to return.
        user: Keep only this user's visits. If no user has this name, the sources that name no
            users, such as browser histories, are given to it.
        user_column: The name of a table's column of users. By default, it is found automatically.
        time_column: The name of the column of times.
        date_column: The name of the column of dates, if they are apart from the times of day.
        url_column: The name of the column of URLs.
        host_column: The name of the column of hosts.
        title_column: The name of the column of page titles.
        category_column: The name of the column of the log's own categories.
        date_order: "dmy" if 01/02/2024 has the day first, or "mdy" if it has the month first.
        include_synced: Keep visits that were made on another device or imported from a browser.
        my_browsers: Also read the histories of the browsers on this computer.
        aliases: A dict from alias to user, or the path of a table with the columns `alias` and
            `user`. For example, `{"*@corp.example": "*"}` removes that ending from every name.
        encoding: The encoding of text files that are not UTF-8, such as "cp1252".
        column_names: The names of the first columns of a table that has no header.
        sheet: The sheet to read in each Excel workbook.
        year: The year of the first record, for logs such as syslog whose times have no year.
    """
    return _stream(**locals()).collect()


def _stream(
    sources: object,
    timezone: str | None,
    progress: Progress,
    columns: Sequence[str],
    **options: Any,
) -> VisitStream:
    return VisitStream(sources, timezone, progress, columns, LogOptions(**options))
