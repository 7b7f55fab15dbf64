"""Whether a file's dates, such as 01/02/2024, have the day or the month first."""

from collections.abc import Iterable

import polars as pl

from nearveil.errors import InputError
from nearveil.visits.options import DateOrder
from nearveil.visits.time_spellings import NUMERIC_DATE

_FIX = "give --date-order dmy if the day is first, or --date-order mdy if the month is"


def find_date_order(name: str, batches: Iterable[pl.Series], stated: DateOrder | None) -> DateOrder:
    """Check every date of a source. A number above 12 shows where the day stands."""
    a, b = (pl.col(part).cast(pl.Int32, strict=False) for part in "ab")
    tests = {
        "dmy": a.is_between(13, 31) & (b <= 12),
        "mdy": b.is_between(13, 31) & (a <= 12),
        # Dates with dots have the day first wherever they are in use.
        "either": (a <= 12) & (b <= 12) & (a != b) & (pl.col("mark") != "."),
    }
    seen: dict[str, str] = {}
    for times in batches:
        dates = times.cast(pl.String).str.extract(f"({NUMERIC_DATE})").unique(maintain_order=True)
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
        raise InputError(f"{name} has the date {seen[shown]!r}, which is not {stated}; {_FIX}")
    if not stated and not shown and "either" in seen:
        raise InputError(f"{name}: the day and month of {seen['either']!r} are ambiguous; {_FIX}")
    return stated or shown or "dmy"
