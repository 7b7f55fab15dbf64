"""Read a field's values as numbers, prices or dates, so that filters can ask for ranges."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import polars as pl

from nearveil import limits
from nearveil.catalog.numbers import readings_of
from nearveil.catalog.terms.dates import YEARS, are_dates
from nearveil.catalog.terms.money import split_money
from nearveil.core.currencies import POINT_CURRENCIES
from nearveil.errors import InputError
from nearveil.tables.times import DateOrder, find_date_order, is_number, parse_times

_SAMPLE = 200
_LISTED_NUMBERS = r"^\d+(?:, ?\d+)+$"
_POINT_OR_THOUSANDS = r"^[1-9]\d{0,2}\.\d{3}$"


def read_quantities(values: Sequence[Any], date_unit: str) -> pl.DataFrame | None:
    """Return the `number` and `unit` of each value, or None if fewer than half can be read.

    A unit is "", a currency, or `date_unit` for seconds since 1970. Both columns are null for a
    value that cannot be read. Values that can be read in two ways raise an InputError.
    """
    for read in _amounts, lambda some: _dates(some, date_unit):
        found = read(values)
        if found is not None and 0 < len(values) <= 2 * found["number"].count():
            return found.with_columns(unit=pl.when(pl.col("number").is_not_null()).then("unit"))
    return None


def _texts(values: Sequence[Any]) -> pl.Series:
    texts = pl.Series("cell", [v if isinstance(v, str) else None for v in values], pl.String)
    return texts.str.normalize("NFKC").str.strip_chars().str.replace("\N{MINUS SIGN}", "-")


def _sample(values: Sequence[Any]) -> Sequence[Any]:
    return values[:: len(values) // _SAMPLE + 1]


def _amounts(values: Sequence[Any]) -> pl.DataFrame | None:
    sample = _sample(values)
    if not _money(_texts(sample))["amount"].count() and {int, float}.isdisjoint(map(type, sample)):
        return None
    cells = _texts(values)
    money = _money(cells)
    typed = pl.Series(
        [str(v) if type(v) in (int, float) else None for v in values], dtype=pl.String
    )
    currencies = money["currency"].drop_nulls().unique().to_list()
    if 2 * (money["amount"].count() + typed.count()) < len(values):
        return None
    if len(currencies) > limits.CURRENCIES:  # such as the letters of model numbers
        return None
    written = _numbers(money)
    for cell in cells.filter(written.is_null() & cells.str.contains(_LISTED_NUMBERS)).head(1):
        raise InputError(f"{cell!r:.40} may list several numbers; write a list as [40, 41]")
    # A bare amount is in the field's currency, if there is no doubt which that is.
    bare = None if len(currencies) > 1 else next(iter(currencies), "")
    signed = written * (1 - 2 * money["is_negative"].cast(pl.Float64))
    number = pl.coalesce(typed.cast(pl.Float64, strict=False), signed)
    found = money.select(number=number, unit=pl.coalesce("currency", pl.lit(bare, pl.String)))
    is_read = pl.col("number").is_finite() & pl.col("unit").is_not_null()
    return found.with_columns(number=pl.when(is_read).then("number"))


def _money(cells: pl.Series) -> pl.DataFrame:
    sign = r"^(\p{Sc}?|\p{L}{3} )[-+]"
    is_negative = cells.str.contains(sign.replace("[-+]", "-"))
    return split_money(cells.str.replace(sign, "$1")).with_columns(is_negative=is_negative)


def _numbers(money: pl.DataFrame) -> pl.Series:
    """Parse amounts. The decimal mark is inferred separately for each currency."""
    numbers = pl.repeat(None, money.height, dtype=pl.Float64, eager=True)
    for (currency,), own in money.with_row_index().drop_nulls("amount").group_by("currency"):
        amounts = own["amount"]
        point, comma = (one.to_series() for one in readings_of(amounts.to_frame()))
        if currency not in POINT_CURRENCIES and point.count() == comma.count():
            differing = amounts.filter(point.ne_missing(comma))
            if currency is None:  # A bare "1.299" is what any program writes for a fraction.
                differing = differing.filter(~differing.str.contains(_POINT_OR_THOUSANDS))
            for amount in differing.head(1):
                raise InputError(
                    f"{amount!r:.40} may have a decimal mark or a thousands mark; "
                    "write numbers like 1234.5"
                )
        numbers.scatter(own["index"], comma if comma.count() > point.count() else point)
    return numbers


def _dates(values: Sequence[Any], unit: str) -> pl.DataFrame | None:
    sample = _texts(_sample(values))
    if not sample.str.contains(r"\d").any() or not are_dates(sample):
        return None
    cells = _texts(values)
    order: Callable[[], DateOrder] = cache(
        lambda: find_date_order("it", [cells], "write every date as 2027-12-31")
    )
    clock, offset = parse_times(cells.set(is_number(cells).fill_null(False), None), order, YEARS)
    microseconds = clock.dt.epoch("us") - offset.fill_null(0).cast(pl.Int64) * 10**6
    # Polars multiplies by the reciprocal, which would round unlike a filter's own reading.
    seconds = pl.Series("number", microseconds.to_numpy() / 10**6, nan_to_null=True)
    return seconds.to_frame().with_columns(unit=pl.lit(unit))
