"""Parse times as logs, people and spreadsheets write them.

The result has two columns. `clock` is the time as written, or null if it is unreadable. `offset` is
the clock's seconds east of UTC, or null for a wall-clock time with no zone.
"""

from collections.abc import Callable
from datetime import datetime

import polars as pl

from nearveil.tables.table import by_distinct
from nearveil.tables.times.spellings import DateOrder, parse_spellings

_CLOCK = pl.Datetime("us")
_MICROSECONDS_1601_TO_1970 = 11_644_473_600 * 10**6
_SPREADSHEET_DAYS_TO_1970 = 25_569
_EPOCH = datetime(1970, 1, 1)
# Polars turns a time with an offset into UTC.
_QUICK_FORMATS = {
    "%Y-%m-%d %H:%M:%S": None,
    "%Y-%m-%dT%H:%M:%S": None,
    "%Y-%m-%d %H:%M:%SZ": 0,
    "%Y-%m-%dT%H:%M:%SZ": 0,
    "%Y-%m-%d %H:%M:%S%.f": None,
    "%Y-%m-%dT%H:%M:%S%.f": None,
    "%Y-%m-%dT%H:%M:%S%.fZ": 0,
    "%Y-%m-%dT%H:%M:%S%.f%:z": 0,
    "%Y-%m-%d %H:%M:%S%.f%:z": 0,
    "%d/%b/%Y:%H:%M:%S %z": 0,
    "%Y-%m-%d": None,
}
_NUMBER = r"^\+?\d+(?:[.,]\d+)?$"
_TIME_OF_DAY = r"^\s*\d\d?(?:[:h]\d\d|\.\d\d(?:\.\d\d)?(?:\s*[aApP]|\s*$)|\s*[aApP]\.?[mM])"
_DAY_FRACTION = r"^0(?:[.,]\d{3,})?$"


def join_date_and_time(records: pl.DataFrame) -> pl.Series:
    """Return the `time` column, with the `date` before each cell that is only a time of day."""
    time = records["time"]
    is_whole = (
        (time >= 1).any() if time.dtype.is_numeric() else time.dtype in (pl.Datetime, pl.Date)
    )
    if "date" not in records or is_whole:
        return time
    clock = pl.col("time").cast(pl.String)
    day = pl.col("date").cast(pl.String).str.replace(r"(?:[T ]0?0:00(?::00)?)?(?:\.0+)?$", "")
    # A spreadsheet's unformatted cells count days, and hold a time as a fraction of one.
    serial = pl.when(day.str.len_bytes() == 5).then(day.cast(pl.Int32, strict=False))
    day = pl.coalesce((serial - _SPREADSHEET_DAYS_TO_1970).cast(pl.Date).cast(pl.String), day)
    fraction = pl.when(clock.str.contains(_DAY_FRACTION)).then(clock.str.replace(",", "."))
    seconds = (fraction.cast(pl.Float64) * 86_400).round().clip(0, 86_399).cast(pl.Int64)
    clock = pl.coalesce((seconds * 10**9).cast(pl.Time).cast(pl.String), clock)
    joined = pl.when(clock.str.contains(_TIME_OF_DAY)).then(day + " " + clock).otherwise(clock)
    return records.select(joined).to_series()


def is_number(text: pl.Series) -> pl.Series:
    """Whether each cell is a bare number, such as a count of days or seconds."""
    return text.str.contains(_NUMBER)


def parse_times(
    values: pl.Series, date_order: Callable[[], DateOrder], years: range
) -> pl.DataFrame:
    """Parse times of any type. A time outside `years` is unreadable.

    `date_order` is called only if some date is ambiguous.
    """
    if values.dtype.is_numeric():
        times = _from_numbers(values)
    elif isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        utc = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        times = _times(utc.cast(_CLOCK), 0)
    elif values.dtype in (pl.Datetime, pl.Date):
        times = _times(values.cast(_CLOCK), None)
    else:
        times = _from_text(values.cast(pl.String), date_order)
    span = datetime(years[0], 1, 1), datetime.max.replace(year=years[-1])
    return times.with_columns(pl.when(pl.col("clock").is_between(*span)).then("clock"))


def _times(clock: pl.Series, offset: int | None) -> pl.DataFrame:
    return clock.to_frame("clock").with_columns(offset=pl.lit(offset, pl.Int32))


def _from_text(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    """Parse the values that share the first one's format quickly, and the others by pattern."""
    times = _like_the_first(text)
    rest = (times["clock"].is_null() & text.is_not_null()).arg_true()
    if not len(rest):
        return times
    found = by_distinct(text.gather(rest), lambda odd: _from_any_spelling(odd, date_order))
    return pl.DataFrame([times[name].scatter(rest, found[name]) for name in times.columns])


def _like_the_first(text: pl.Series) -> pl.DataFrame:
    first = text.head(100).drop_nulls().head(1)
    if is_number(first).any():
        return _from_number_text(text)
    for spelling, offset in _QUICK_FORMATS.items():
        if _strptime(first, spelling).count():
            return _times(_strptime(text, spelling), offset)
    return _times(pl.repeat(None, len(text), dtype=_CLOCK, eager=True), None)


def _strptime(text: pl.Series, spelling: str) -> pl.Series:
    clock = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    clock = clock.dt.replace_time_zone(None)
    # %Y also takes the "01" of 01-02-24, and UTC can carry the last day of 9999 into the next year.
    return clock.set(~clock.is_between(_EPOCH, datetime.max), None)


def _from_number_text(text: pl.Series) -> pl.DataFrame:
    # A spreadsheet's 1.7E+09 has lost the digits that tell the time.
    rounded = text.str.contains("[eE]")
    return _from_numbers(text.set(rounded, None) if rounded.any() else text)


def _from_numbers(values: pl.Series) -> pl.DataFrame:
    """Infer each number's unit and epoch from its size. No two overlap from 1973 to 2100."""
    number, whole = pl.col("real"), pl.col("value").cast(pl.Int64, strict=False)

    def scaled(microseconds: float) -> pl.Expr:
        return (number * microseconds).round().cast(pl.Int64, strict=False)

    def digits(spelling: str) -> pl.Expr:
        text = exact.cast(pl.String)
        return text.str.to_datetime(spelling, time_unit="us", strict=False).cast(pl.Int64)

    exact = pl.coalesce(whole, scaled(1))
    # A spreadsheet counts days, and keeps about ten digits of a day's fraction.
    serial = ((number - _SPREADSHEET_DAYS_TO_1970) * 86_400).round().cast(pl.Int64, strict=False)
    readings = [
        (1e8, 4.2e9, scaled(1e6), 0),
        (1e11, 4.2e12, scaled(1e3), 0),
        (1e14, 4.2e15, exact, 0),
        (1.17e16, 1.6e16, exact - _MICROSECONDS_1601_TO_1970, 0),
        (1e17, 4.2e18, exact // 1000, 0),
        (27_000, 73_000, serial * 10**6, None),
        (1.97e7, 99_991_231, digits("%Y%m%d"), None),
        (1.97e13, 2.1e13, digits("%Y%m%d%H%M%S"), None),
    ]
    frame = pl.DataFrame({"value": values, "real": values.cast(pl.Float64, strict=False)})
    least, most = frame.select(least=number.min(), most=number.max()).fill_null(0).row(0)
    clock, offset = pl.when(number.is_null()).then(pl.lit(None, pl.Int64)), pl.lit(None, pl.Int32)
    for low, high, microseconds, zone in readings:
        if low <= least and most <= high:
            return _times(frame.select(microseconds.cast(_CLOCK)).to_series(), zone)
        if least <= high and low <= most:
            fits = number.is_between(low, high)
            clock = pl.when(fits).then(microseconds).otherwise(clock)  # type: ignore[assignment]
            offset = pl.when(fits).then(pl.lit(zone, pl.Int32)).otherwise(offset)
    return frame.with_columns(clock=clock.cast(_CLOCK), offset=offset).select("clock", "offset")


def _from_any_spelling(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    numbers = _from_number_text(text.str.strip_chars().str.replace(",", ".", literal=True))
    written, counted = parse_spellings(text, date_order), numbers["clock"].is_not_null()
    return pl.DataFrame([numbers[n].zip_with(counted, written[n]) for n in written.columns])
