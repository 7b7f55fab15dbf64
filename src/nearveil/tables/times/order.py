"""Decide whether a file's dates, such as 01/02/2024, have the day or the month first."""

import re
from collections.abc import Iterable

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.times.spellings import NUMERIC_DATE, DateOrder

_WHOLE_DATE = re.sub(r"\?<\w+>", "?:", NUMERIC_DATE)  # Groups are slow, and every row is searched.


class AmbiguousDatesError(InputError):
    """The dates are valid in either order, so only the user can say how to read them."""


def find_date_order(
    name: str, batches: Iterable[pl.Series], fix: str, stated: DateOrder | None = None
) -> DateOrder:
    """Return the order of all a source's dates. A number above 12 shows which part is the day.

    Errors call the source `name`, and end with the advice in `fix`. `stated` is the user's choice.
    """
    a, b = (pl.col(part).cast(pl.Int32, strict=False) for part in "ab")
    tests = {
        "dmy": a.is_between(13, 31) & (b <= 12),
        "mdy": b.is_between(13, 31) & (a <= 12),
        # Dates with dots have the day first wherever they are in use.
        "either": (a <= 12) & (b <= 12) & (a != b) & (pl.col("mark") != "."),
    }
    seen: dict[str, str] = {}
    for times in batches:
        dates = times.cast(pl.String).str.extract(_WHOLE_DATE, 0).unique(maintain_order=True)
        parts = dates.str.extract_groups(NUMERIC_DATE).struct.unnest().with_columns(date=dates)
        for order, test in tests.items():
            for example in parts.filter(test)["date"].head(1):
                seen.setdefault(order, example.strip())
    if "dmy" in seen and "mdy" in seen:
        raise InputError(
            f"{name} has the day first in {seen['dmy']!r} and the month first in {seen['mdy']!r}; "
            "write every date one way, best as 2024-12-31"
        )
    shown: DateOrder | None = "dmy" if "dmy" in seen else "mdy" if "mdy" in seen else None
    if stated and shown and stated != shown:
        raise InputError(f"{name} has the date {seen[shown]!r}, which is not {stated}; {fix}")
    if not stated and not shown and "either" in seen:
        raise AmbiguousDatesError(
            f"{name}: the day and month of {seen['either']!r} are ambiguous; {fix}"
        )
    return stated or shown or "dmy"
