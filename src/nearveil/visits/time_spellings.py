"""Dates and times in words and figures, in any order that people and programs write them."""

from collections.abc import Callable

import polars as pl

from nearveil.visits.options import DateOrder

NUMERIC_DATE = (
    r"^\W*(?:\p{L}+\W+)?(?<a>\d\d?)(?<mark>[-/.]) ?(?<b>\d\d?)[-/.] ?(?:\d{4}|\d\d)(?:\D|$)"
)
"""A date that does not say whether its day or its month is first."""

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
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


def parse_spellings(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    """`clock` and `offset`, as in `times.py`. A zone's abbreviation is ambiguous, so unreadable."""
    tidy = (
        text.str.to_lowercase()
        .str.replace_all(r"\s+", " ")
        .str.strip_chars(" '\"")
        .str.replace(r"^\[(.*)\]$", "$1")
        .str.replace(_WEEKDAY, "")
        .str.replace(r"^(\d{4})(\d\d)(\d\d)([t _])", "$1-$2-$3$4")
        .str.replace(r"^([a-z]+ \d+) (\d+:[\d:.]+(?: utc| gmt| [-+]\d+)?) (\d{4})$", "$1 $3 $2")
    )
    parts = tidy.str.extract_groups(_PARTS).struct.unnest()
    day_first = tidy.str.contains(NUMERIC_DATE).any() and date_order() == "dmy"
    return parts.select(clock=_clock(day_first), offset=_offset())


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
