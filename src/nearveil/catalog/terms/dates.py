"""Read the dates on which an ad starts and ends."""

import re
from collections.abc import Callable
from functools import cache

import polars as pl

from nearveil.catalog.terms.columns import refuse_any, spellings
from nearveil.tables.times import DateOrder, find_date_order, is_number, parse_times, written_parts

_WHEN = "date|at|on|time|datetime|date time|"
DATE_NAMES = {
    "start": spellings("start|starts|begin|begins|campaign start|valid from|active from", _WHEN),
    "end": spellings(
        "end|ends|expiration|expiry|expires|campaign end|valid until|valid to|active until", _WHEN
    ),
}
_NAMES_A_DATE = re.compile(r"date|expir|valid", re.IGNORECASE)
YEARS = range(1, 10_000)  # Databases write "always" as 0001-01-01 to 9999-12-31.
_SAMPLE_CELLS = 200
_DAY = 86_400


def are_dates(cells: pl.Series) -> bool:
    """Whether at least half of a column's filled cells are dates, with the day or month first."""
    sample = cells.drop_nulls().head(_SAMPLE_CELLS)
    unread = sample.filter(_times(sample, lambda: "dmy")["clock"].is_null())
    if len(unread):
        unread = unread.filter(_times(unread, lambda: "mdy")["clock"].is_null())
    return 2 * len(unread) <= len(sample)


def _times(cells: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    if not _NAMES_A_DATE.search(cells.name):  # A bare `start` may count anything.
        cells = cells.set(is_number(cells).fill_null(False), None)
    return parse_times(cells, date_order, YEARS)


def read_dates(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
    """Return the dates as seconds since 1970, in text. Both columns share one day-month order."""

    @cache
    def date_order() -> DateOrder:
        names = " and ".join(repr(cells.name) for cells in columns.values())
        source = f"the catalogue (under {names})"
        return find_date_order(source, columns.values(), "write every date as 2027-12-31")

    return {role: _seconds(cells, date_order, role == "end") for role, cells in columns.items()}


def _seconds(cells: pl.Series, date_order: Callable[[], DateOrder], is_end: bool) -> pl.Series:
    """Parse one column. A time with no zone is UTC, and an end with no time includes its day."""
    clock, offset = _times(cells, date_order)
    refuse_any(
        cells,
        clock.is_null(),
        "is not a date; write it as 2027-12-31 or 2027-12-31T18:00+01:00, "
        "or leave the cell blank for no limit",
    )
    seconds = clock.dt.epoch("s") - offset.fill_null(0)
    if is_end:
        _refuse_short_years(cells.filter(clock.dt.year() < 2000))
        is_midnight = offset.is_null() & (clock == clock.dt.truncate("1d"))
        seconds += _DAY * _are_whole_days(cells, is_midnight).cast(pl.Int64)
    return seconds.cast(pl.String)


def _refuse_short_years(old_ends: pl.Series) -> None:
    """Refuse an end such as 31/12/99, which reads as 1999 but may mean 2099."""
    if len(old_ends):
        refuse_any(
            old_ends,
            written_parts(old_ends)["year"].str.len_bytes() <= 2,
            "has an ambiguous century; write the year in four digits, "
            "or leave the cell blank for no limit",
        )


def _are_whole_days(cells: pl.Series, is_midnight: pl.Series) -> pl.Series:
    # Spreadsheets and data frames add a midnight to every plain date.
    if is_midnight.all() or not is_midnight.any():
        return is_midnight
    return is_midnight & written_parts(cells)["hour"].is_null()
