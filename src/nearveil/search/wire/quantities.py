"""Parses the numbers, prices and dates in a filter.

A catalogue's cells are read at build time, where a whole column shows its decimal mark and its
order of day and month. A filter has one value, so it takes only spellings that need no context.
"""

import math
import re
from datetime import UTC, datetime
from typing import NamedTuple

from nearveil.core.currencies import POINT_CURRENCIES, SYMBOLS

DATE = "date"
"""The unit of a time, in seconds since 1970. The other units are "" and currencies."""

_DAY = 86_400
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?")
_SYMBOL = r"[A-Z]{0,2}[$¢-¥\u20a0-\u20c0]"
_PRICE = re.compile(
    rf"([-+]?)({_SYMBOL}|[A-Z]{{3}} )? ?([-+]?[.,]?\d[\d.,' ]*?(?:E[-+]?\d+)?) ?"
    rf"({_SYMBOL}|[A-Z]{{3}}|KR\.?|ZŁ)?"
)
_WITH_POINT = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([,' ]\d{3})+)(\.\d*)?(E[-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d*)?")
_CODE = re.compile(r"0\d+|\d+([eE]\d+|[a-zA-Z]{3})")
_LONGEST = 64


class Quantity(NamedTuple):
    number: float
    unit: str = ""
    span: float = 0.0
    """The length of the interval that it covers: a day for a date with no time, and otherwise 0."""


def read_quantity(value: object) -> Quantity | None:
    """Parse a value such as 50, "12,50", "$1,299" or "2027-12-31", or return None."""
    text = " ".join(str(value).upper().replace("\N{MINUS SIGN}", "-").split())
    if len(text) > _LONGEST:
        return None
    try:
        if date := _ISO_DATE.fullmatch(text):
            time = datetime.fromisoformat(text)
            seconds = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
            return Quantity(seconds, DATE, 0 if date[1] else _DAY)
        if not (price := _PRICE.fullmatch(text)) or (price[2] and price[4]):
            return None
        currency = (price[2] or price[4] or "").strip()
        currency = SYMBOLS.get(currency, currency)
        number = _number(price[1] + price[3], currency)
    except ValueError:
        return None
    return Quantity(number, currency) if math.isfinite(number) else None


def bare_quantity(value: object) -> Quantity | None:
    """Return the value's quantity, unless its text matters, as in the codes "007" and "1E5"."""
    text = str(value)
    is_code = isinstance(value, str) and _CODE.fullmatch(text.strip())
    quantity = None if is_code else read_quantity(text)
    return quantity if quantity and abs(quantity.number) < 2**53 else None


def _number(text: str, currency: str) -> float:
    """Return the number, or NaN if there is none or it is ambiguous, as "1,299" is."""
    with_point, with_comma = _WITH_POINT.fullmatch(text), _WITH_COMMA.fullmatch(text)
    if with_point and with_comma and "," in text and currency not in POINT_CURRENCIES:
        return math.nan
    if with_point:
        return float(re.sub("[,' ]", "", text))
    return float(re.sub("[.' ]", "", text).replace(",", ".")) if with_comma else math.nan
