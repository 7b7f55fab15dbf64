"""Adds the year to syslog's times, such as `Jan 15 09:00:01`."""

from collections.abc import Callable, Iterator
from functools import cached_property

import polars as pl

from nearveil.errors import InputError

MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_YEARLESS = rf"^(?P<month>{'|'.join(MONTHS)}) +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d[.\d]*)$"


class Years:
    """Works out each time's year from `first`, the year of the source's first record.

    `written` is a function that reads all the source's times.
    """

    def __init__(
        self, source: str, first: int | None, written: Callable[[], Iterator[pl.Series]]
    ) -> None:
        self._source, self._first, self._written = source, first, written

    def dated(self, times: pl.Series) -> pl.Series:
        """Return the times with their years added. Other times are left as they are."""
        if times.dtype != pl.String or not times.head(100).str.contains(_YEARLESS).any():
            return times
        if self._first is None:
            raise InputError(
                f"the times in {self._source} have no year, so their weekdays are unknown; "
                "give the year of the first record with --year or year="
            )
        parts = times.str.extract_groups(_YEARLESS).struct.unnest()
        before, *later = self._months
        if (parts["month"] == before).any() and not self._seen.isdisjoint(later[6:]):
            raise InputError(
                f"{self._source} has no years and runs for over eleven months, so {before} could "
                "be in either of two; split it, and read each part with its own --year or year="
            )
        months = pl.col("month").replace_strict(self._months)
        dated = parts.select(pl.format("{}-{} {}", months, pl.col("day").str.zfill(2), "clock"))
        return dated.to_series().fill_null(times)

    @cached_property
    def _seen(self) -> set[str]:
        """Every month in the source. Finding them reads it all, so only an ambiguous month does."""
        return {one for times in self._written() for one in times.str.extract(_YEARLESS).unique()}

    @cached_property
    def _months(self) -> dict[str, str]:
        """Map "Jan" to "2024-01" and so on.

        The twelve months start one before the first record's, since a line may be logged late.
        """
        found = (times.str.extract(_YEARLESS).drop_nulls() for times in self._written())
        start = MONTHS.index(next(months[0] for months in found if len(months)))
        counts = (12 * (self._first or 0) + start + step for step in range(-1, 11))
        return {MONTHS[count % 12]: f"{count // 12}-{count % 12 + 1:02}" for count in counts}
