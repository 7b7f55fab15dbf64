"""Times as logs, people and spreadsheets write them.

Every function gives two columns. `clock` is the time as written, or null if it is unreadable.
`offset` is the clock's seconds east of UTC, or null for a wall-clock time with no zone.
"""

from collections.abc import Callable
from datetime import datetime

import polars as pl

from nearveil.visits.options import DateOrder

NUMERIC_DATE = (
    r"^\W*(?:\p{L}+\W+)?(?<a>\d\d?)(?<mark>[-/.]) ?(?<b>\d\d?)[-/.] ?(?:\d{4}|\d\d)(?:\D|$)"
)
"""A date that does not say whether its day or its month is first."""

_CLOCK = pl.Datetime("us")
_MICROSECONDS_1601_TO_1970 = 11_644_473_600 * 10**6
_SPREADSHEET_DAYS_TO_1970 = 25_569
_YEARS = datetime(1970, 1, 1), datetime(2200, 1, 1)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_QUICK_FORMATS = {
    "%Y-%m-%d %H:%M:%S": None,
    "%Y-%m-%dT%H:%M:%S": None,
    "%Y-%m-%d %H:%M:%SZ": 0,
    "%Y-%m-%dT%H:%M:%SZ": 0,
    "%Y-%m-%d %H:%M:%S%.f": None,
    "%Y-%m-%dT%H:%M:%S%.f": None,
    "%Y-%m-%dT%H:%M:%S%.fZ": 0,
}
_NUMBER = r"^\d+(?:[.,]\d+)?$"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_TIME_OF_DAY = (
    r"(?:,? |t|:|_|,? at )(?<hour>\d\d?)(?:[:.h]?(?<minute>\d\d)(?:[:.]?(?<second>\d\d)"
    r"(?:[.,](?<fraction>\d+))?)?)? ?(?:(?<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?<utc>z|utc|gmt)? ?(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?"
_PARTS = (
    r"^(?<a>\d+|[a-z]+)(?:st|nd|rd|th)?[-/. ] ?(?<b>\d+|[a-z]+)(?:st|nd|rd|th)?"
    rf"[-/., ]{{1,2}}(?<c>\d+)(?:{_TIME_OF_DAY}{_ZONE})?(?: ?\(.*\)|\[.*\])?$"
)


def parse_times(values: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    """Read times of any type. `date_order` is asked only if some date needs it."""
    if values.dtype.is_numeric():
        times = _from_numbers(values.cast(pl.Int64, strict=False), values.cast(pl.Float64))
    elif isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        utc = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        times = _times(utc.cast(_CLOCK), 0)
    elif values.dtype in (pl.Datetime, pl.Date):
        times = _times(values.cast(_CLOCK), None)
    else:
        times = _from_text(values.cast(pl.String), date_order)
    return times.with_columns(pl.when(pl.col("clock").is_between(*_YEARS)).then("clock"))


def _times(clock: pl.Series, offset: int | None) -> pl.DataFrame:
    return clock.to_frame("clock").with_columns(offset=pl.lit(offset, pl.Int32))


def _from_text(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    """Read at speed what is spelled like the first value, and the rest one spelling at a time."""
    times = _like_the_first(text)
    rest = (times["clock"].is_null() & text.is_not_null()).arg_true()
    if not len(rest):
        return times
    spelled = text.gather(rest).to_frame("text")
    distinct = spelled.unique()
    read = distinct.hstack(_from_any_spelling(distinct["text"], date_order))
    found = spelled.join(read, on="text", how="left", maintain_order="left")
    return pl.DataFrame([times[name].scatter(rest, found[name]) for name in times.columns])


def _like_the_first(text: pl.Series) -> pl.DataFrame:
    first = text.head(100).drop_nulls().head(1)
    if first.str.contains(_NUMBER).any():
        return _from_number_text(text)
    for spelling, offset in _QUICK_FORMATS.items():
        if _strptime(first, spelling).count():
            return _times(_strptime(text, spelling), offset)
    return _times(pl.repeat(None, len(text), dtype=_CLOCK, eager=True), None)


def _strptime(text: pl.Series, spelling: str) -> pl.Series:
    clock = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    # %Y also takes the "01" of 01-02-24.
    return clock.set(clock < _YEARS[0], None)


def _from_number_text(text: pl.Series) -> pl.DataFrame:
    # A spreadsheet's 1.7E+09 has lost the digits that tell the time.
    digits = text.set(~text.str.contains(r"^[\d.]+$"), None)
    return _from_numbers(digits.cast(pl.Int64, strict=False), digits.cast(pl.Float64, strict=False))


def _from_numbers(whole: pl.Series, real: pl.Series) -> pl.DataFrame:
    """The unit and the epoch show in the size: no two of them overlap from 1973 to 2100."""
    number = pl.col("real")

    def scaled(microseconds: float) -> pl.Expr:
        return (number * microseconds).round().cast(pl.Int64, strict=False)

    def digits(spelling: str) -> pl.Expr:
        text = pl.col("whole").cast(pl.String)
        return text.str.to_datetime(spelling, time_unit="us", strict=False).cast(pl.Int64)

    exact = pl.coalesce("whole", scaled(1))
    # A spreadsheet counts days, and keeps about ten digits of a day's fraction.
    serial = ((number - _SPREADSHEET_DAYS_TO_1970) * 86_400).round().cast(pl.Int64, strict=False)
    readings = [
        (1e8, 4.2e9, scaled(1e6), 0),
        (1e11, 4.2e12, scaled(1e3), 0),
        (1e14, 4.2e15, exact, 0),
        (1.17e16, 1.6e16, exact - _MICROSECONDS_1601_TO_1970, 0),
        (1e17, 4.2e18, exact // 1000, 0),
        (27_000, 73_000, serial * 10**6, None),
        (1.97e7, 2.1e7, digits("%Y%m%d"), None),
        (1.97e13, 2.1e13, digits("%Y%m%d%H%M%S"), None),
    ]
    frame = pl.DataFrame({"whole": whole, "real": real.fill_nan(None)})
    least, most = frame.select(least=number.min(), most=number.max()).fill_null(0).row(0)
    clock, offset = pl.when(number.is_null()).then(pl.lit(None, pl.Int64)), pl.lit(None, pl.Int32)
    for low, high, microseconds, zone in readings:
        if least <= high and low <= most:
            fits = number.is_between(low, high)
            clock = pl.when(fits).then(microseconds).otherwise(clock)  # type: ignore[assignment]
            offset = pl.when(fits).then(pl.lit(zone, pl.Int32)).otherwise(offset)
    return frame.with_columns(clock=clock.cast(_CLOCK), offset=offset).select("clock", "offset")


def _from_any_spelling(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    tidy = (
        text.str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.strip_chars(" '\"")
        .str.replace(r"^\[(.*)\]$", "$1")
        .str.replace(_WEEKDAY, "")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)([t _])", "$1-$2-$3$4")
        .str.replace(r"^([a-z]+ \d+) (\d+:[\d:.]+(?: utc| gmt| [-+]\d+)?) (\d{4})$", "$1 $3 $2")
    )
    numbers = _from_number_text(tidy.str.replace(",", ".", literal=True))
    parts = tidy.str.extract_groups(_PARTS).struct.unnest()
    day_first = tidy.str.contains(NUMERIC_DATE).any() and date_order() == "dmy"
    written = parts.select(clock=_clock(day_first), offset=_offset())
    is_number = numbers["clock"].is_not_null()
    return pl.DataFrame([numbers[n].zip_with(is_number, written[n]) for n in written.columns])


def _clock(day_first: bool) -> pl.Expr:
    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains(r"^\d{4}$")
    month_first = a.str.contains("^[a-z]") | (~b.str.contains("^[a-z]") & (not day_first))
    year = pl.when(year_first).then(a).otherwise(c).cast(pl.Int32, strict=False)
    century = pl.when(year < 70).then(2000).when(year < 100).then(1900).otherwise(0)
    month = pl.when(month_first & ~year_first).then(a).otherwise(b)
    names = {name: str(number) for number, name in enumerate(_MONTHS.split(), 1)}
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    hour, half = pl.col("hour").cast(pl.Int32, strict=False), pl.col("half")
    hour = (
        pl.when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * (half == "p"))
        .otherwise(hour.fill_null(0))
    )
    return pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        year + century,
        month.str.head(3).replace(names),
        day,
        hour,
        *(pl.col(name).fill_null("00").str.head(6) for name in ("minute", "second", "fraction")),
    ).str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)


def _offset() -> pl.Expr:
    hours, minutes = (pl.col(name).cast(pl.Int32, strict=False) for name in ("hours", "minutes"))
    seconds = hours * 3600 + minutes.fill_null(0) * 60
    return (
        pl.when(pl.col("sign") == "-")
        .then(-seconds)
        .when(pl.col("sign") == "+")
        .then(seconds)
        .when(pl.col("utc").is_not_null())
        .then(0)
    )
