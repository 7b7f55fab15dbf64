"""Parse dates and times in words and figures, in any order that people and programs write them."""

from collections.abc import Callable
from typing import Literal

import polars as pl

DateOrder = Literal["dmy", "mdy"]

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = rf"(?:{_MONTHS.replace(' ', '|')})[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_LEADING_TIME = (
    r"\d\d?(?:(?::\d\d){1,2}(?: ?[ap]\.?m\.?)?| ?[ap]\.?m\.?)(?: ?(?:z|utc|gmt))?(?: ?[-+][\d:]+)?"
)
NUMERIC_DATE = (
    rf"^\W*(?i:{_LEADING_TIME},? (?:on |- )?)?(?i:{_WEEKDAY}\W+)?"
    r"(?<a>\d\d?)(?<mark> ?[-/.,]| ) ?(?<b>\d\d?)[-/., ]{1,3}'?(?:\d{4}|\d\d)(?:\D|$)"
)
"""Matches a date such as 01/02/2024, which does not say whether its day or month is first."""

_TIME_OF_DAY = (
    r"(?:,? |t|:|_|,? at | @ )(?<hour>\d\d?)(?:[:.h]?(?<minute>\d\d)(?:[:.]?(?<second>\d\d)"
    r"(?:[.,](?<fraction>\d+))?)?)? ?(?:(?<half>[ap])\.?m\.?)?"
)
_ZONE = r" ?(?<utc>z|utc|gmt)? ?(?:(?<sign>[-+])(?<hours>\d\d?):?(?<minutes>\d\d)?)?"
_PARTS = (
    r"^(?<a>\d+|[a-z]+)(?:st|nd|rd|th)?[-/. ] ?(?<b>\d\d?|[a-z]+)(?:st|nd|rd|th)?"
    rf"[-/., ]{{1,2}}(?<c>\d+)(?:{_TIME_OF_DAY}{_ZONE})?(?: ?\(.*\)|\[.*\])?$"
)
_USUAL_REWRITES = {
    r"^\[(.*)\]$": "$1",
    rf"^{_WEEKDAY},? ": "",
    r"^(\d{4})(\d\d)(\d\d)([t _])": "$1-$2-$3$4",
    r"^([a-z]+ \d+) (\d+:[\d:.]+(?: ?[ap]m)?(?: utc| gmt| [-+]\d+)?) (\d{4})$": "$1 $3 $2",
}
_RARE_REWRITES = {
    r"^(\d{4}):(\d\d):(\d\d)[- ]": "$1-$2-$3 ",
    rf"^({_LEADING_TIME}),? (?:on |- )?(.+)$": "$2 $1",  # 5pm on 1 Feb 2027
    rf"(?:^|,? )\(?{_WEEKDAY}\)?(?:, ?| |$)": " ",  # 2027-02-01 Mon
    r"(\d)(?:st|nd|rd|th)\b": "$1",
    r" of | - | / |[;,] '?| '": " ",  # 1st of Feb '27
    rf"^(\d+)({_MONTH}),? ?(\d)": "$1 $2 $3",  # 01FEB2027
    rf"^({_MONTH})(\d)": "$1 $2",
    rf"^({_MONTH}) (\d{{4}}) (\d\d?)( |$)": "$2 $1 $3$4",
    r"^(\d{4})(\d\d)(\d\d) ": "$1-$2-$3 ",
    r"(\d)\.( |$)": "$1$2",  # 2027. 2. 1.
    r"( \d\d?)h$": "$1:00",
    r"(\d ?[ap])$": "${1}m",
    r"^([^:]+\d) ?(?:z|utc|gmt)$": "$1",  # A day has no use for a zone of no offset.
    r"([-+]\d\d:\d\d):00$": "$1",
}
_WEEK_DATE = r"^(\d{4})-?w(\d\d)-?([1-7])?"
_FIRST_SHORT_YEAR = 1970
"""A year of two digits is taken from the hundred years that start here."""


def parse_spellings(text: pl.Series, date_order: Callable[[], DateOrder]) -> pl.DataFrame:
    """Return each cell's `clock` and `offset`.

    A zone such as CST is ambiguous, so it gives null.
    """
    parts = written_parts(text)
    is_open = pl.col("a").str.contains(r"^\d\d?$") & pl.col("b").str.contains(r"^\d")
    day_first = parts.select(is_open.any()).item() and date_order() == "dmy"
    is_possible = _offset().fill_null(0).abs() < 24 * 3600
    return parts.select(clock=pl.when(is_possible).then(_clock(day_first)), offset=_offset())


def written_parts(text: pl.Series) -> pl.DataFrame:
    """Split each cell into parts such as `year` and `hour`, as text, and null where not written.

    `a`, `b` and `c` are the date's three parts in the order of the cell.
    """
    tidy = text.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars(" '\"")
    for pattern, replacement in _USUAL_REWRITES.items():
        tidy = tidy.str.replace(pattern, replacement)
    parts = tidy.str.extract_groups(_PARTS).struct.unnest()
    if len(rest := (parts["a"].is_null() & tidy.is_not_null()).arg_true()):
        rare = _in_usual_spelling(tidy.gather(rest)).str.extract_groups(_PARTS).struct.unnest()
        parts = pl.DataFrame([part.scatter(rest, rare[part.name]) for part in parts])
    return parts.with_columns(year=pl.when(_is_year_first()).then("a").otherwise("c"))


def _in_usual_spelling(text: pl.Series) -> pl.Series:
    for pattern, replacement in _RARE_REWRITES.items():
        text = text.str.replace_all(pattern, replacement).str.strip_chars()
    week = text.str.extract_groups(_WEEK_DATE).struct.unnest()
    day = pl.format("{} {} {}", pl.col("1"), pl.col("2"), pl.col("3").fill_null("1"))
    day = day.str.to_date("%G %V %u", strict=False).cast(pl.String)
    return week.select(pl.coalesce(day + text.str.replace(_WEEK_DATE, ""), text)).to_series()


def _is_year_first() -> pl.Expr:
    return pl.col("a").str.contains(r"^\d{4}$")


def _clock(day_first: bool) -> pl.Expr:
    a, b, c, year_first = pl.col("a"), pl.col("b"), pl.col("c"), _is_year_first()
    month_first = a.str.contains("^[a-z]") | (~b.str.contains("^[a-z]") & (not day_first))
    year = pl.col("year").cast(pl.Int32, strict=False)
    in_full = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
    month = pl.when(month_first & ~year_first).then(a).otherwise(b)
    names = {name: str(number) for number, name in enumerate(_MONTHS.split(), 1)}
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)
    hour, half = pl.col("hour").cast(pl.Int32, strict=False), pl.col("half")
    hour = (
        pl.when(half.is_not_null() & (hour <= 12))
        .then(hour % 12 + 12 * (half == "p"))
        .otherwise(hour.fill_null(0))
    )
    digits = pl.col("year").str.len_bytes()
    return pl.format(
        "{}-{}-{} {}:{}:{}.{}",
        pl.when(digits <= 2).then(in_full).when(digits == 4).then(year),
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
