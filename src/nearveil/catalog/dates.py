"""The dates on which ads start and end, in any usual spelling. A time with no zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

import polars as pl
from dateutil import parser

from nearveil.errors import InputError

_SAMPLE_CELLS = 200
_DAY_OR_MONTH_FIRST = re.compile(r"\W*(?:[^\W\d]+\W+)?(\d\d?)([-/.]) ?(\d\d?)[-/.] ?\d\d")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
_NAMES_A_DATE = re.compile(r"date|expir|valid", re.IGNORECASE)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
# Two that differ in every part show which parts a text left out.
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1)
_DAY = 86_400


class _Moment(NamedTuple):
    time: datetime
    is_whole_day: bool


def are_dates(cells: pl.Series) -> bool:
    """Whether at least half of a column's filled cells are dates."""
    sample = cells.drop_nulls().head(_SAMPLE_CELLS)
    return 2 * sum(_moment(cell, cells.name, True) is not None for cell in sample) >= len(sample)


def read_seconds(start: pl.Series | None, end: pl.Series | None) -> dict[str, pl.Series]:
    """Seconds since 1970, as text, for the columns given. An end with no time includes its day."""
    columns = {role: cells for role, cells in (("start", start), ("end", end)) if cells is not None}
    day_first = _is_day_first(list(columns.values()))
    return {role: _seconds(cells, day_first, role == "end") for role, cells in columns.items()}


def _seconds(cells: pl.Series, day_first: bool, is_end: bool) -> pl.Series:
    moments = {}
    for cell in _distinct(cells):
        if (moment := _moment(cell, cells.name, day_first)) is None:
            raise InputError(
                f"the catalogue's column {cells.name!r}: {cell!r:.60} is not a date; write it as "
                "2027-12-31 or 2027-12-31T18:00+01:00, or leave the cell blank for no limit"
            )
        moments[cell] = moment
    # Spreadsheets and data frames add a midnight to every plain date.
    all_days = all(one.time.timetz() == time() for one in moments.values())
    seconds = {
        cell: int(one.time.replace(tzinfo=one.time.tzinfo or UTC).timestamp())
        + _DAY * (is_end and (all_days or one.is_whole_day))
        for cell, one in moments.items()
    }
    return cells.replace_strict(seconds, return_dtype=pl.Int64).cast(pl.String)


def _is_day_first(columns: list[pl.Series]) -> bool:
    """A number above 12 shows where the day stands. Dates with dots have the day first."""
    seen: dict[str, str] = {}
    for cells in columns:
        for cell in _distinct(cells):
            if parts := _DAY_OR_MONTH_FIRST.match(cell):
                first, mark, second = int(parts[1]), parts[2], int(parts[3])
                example = f"{cell!r:.60} in the column {cells.name!r}"
                if (first > 12) != (second > 12):
                    seen.setdefault("day" if first > 12 else "month", example)
                elif first != second and mark != "." and first <= 12:
                    seen.setdefault("either", example)
    fix = "write every date as 2027-12-31"
    if "day" in seen and "month" in seen:
        raise InputError(f"{seen['day']} has the day first, and {seen['month']} the month; {fix}")
    if list(seen) == ["either"]:
        raise InputError(f"the day and month of {seen['either']} are ambiguous; {fix}")
    return "month" not in seen


def _distinct(cells: pl.Series) -> list[str]:
    return cells.drop_nulls().unique(maintain_order=True).to_list()


def _moment(cell: str, column: str, day_first: bool) -> _Moment | None:
    with suppress(ValueError, OverflowError):
        if not _NUMBER.fullmatch(cell):
            return _from_text(cell, day_first)
        if _NAMES_A_DATE.search(column):  # a bare `start` may count anything
            return _from_number(float(cell.replace(",", ".")))
    return None


def _from_text(cell: str, day_first: bool) -> _Moment | None:
    with suppress(ValueError):
        return _Moment(datetime.fromisoformat(cell), len(cell) <= len("2027-12-31"))
    day_first &= bool(_DAY_OR_MONTH_FIRST.match(cell))  # or 2027/01/02 would be in February
    cell = re.sub(r"(?i)(?:utc|gmt) ?(?=[-+]\d)", "", cell)  # or GMT+1 would lie to the west
    one, other = (
        parser.parse(cell, default=default, dayfirst=day_first, tzinfos=_offset)
        for default in _DEFAULTS
    )
    return _Moment(one, one.hour != other.hour) if one.date() == other.date() else None


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:
        raise ValueError("a zone's abbreviation is ambiguous")
    return seconds


def _from_number(number: float) -> _Moment | None:
    if 19_700_101 <= number <= 99_991_231:
        return _Moment(datetime.strptime(f"{number:.0f}", "%Y%m%d"), True)
    if 27_000 <= number <= 73_000:
        since = timedelta(seconds=round(number * _DAY))
        return _Moment(_SPREADSHEET_EPOCH + since, number.is_integer())
    for unit in (1, 1_000):
        if 1e8 <= number / unit <= 4.2e9:
            return _Moment(datetime.fromtimestamp(number / unit, UTC), False)
    return None
