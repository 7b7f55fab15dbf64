"""Syslog's times, such as `Jan 15 09:00:01`, which leave out the year."""

from collections.abc import Callable, Iterator
from functools import cached_property

import polars as pl

from nearveil.errors import InputError

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_YEARLESS = rf"^(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) (?P<clock>\d\d:\d\d:\d\d[.\d]*)$"


class Years:
    """Counts on from the year of a source's first record. `written` reads all its times."""

    def __init__(
        self, source: str, first: int | None, written: Callable[[], Iterator[pl.Series]]
    ) -> None:
        self._source, self._first, self._written = source, first, written

    def dated(self, times: pl.Series) -> pl.Series:
        if times.dtype != pl.String or not times.head(100).str.contains(_YEARLESS).any():
            return times
        if self._first is None:
            raise InputError(
                f"the times in {self._source} have no year, and so no weekday; "
                "give that of its first record with --year or year="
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
        """Every month in the source. It costs a pass, which only a doubtful month calls for."""
        return {one for times in self._written() for one in times.str.extract(_YEARLESS).unique()}

    @cached_property
    def _months(self) -> dict[str, str]:
        """The year and number of each month. A line from the month before is only out of order."""
        found = (times.str.extract(_YEARLESS).drop_nulls() for times in self._written())
        start = _MONTHS.index(next(months[0] for months in found if len(months)))
        counts = (12 * (self._first or 0) + start + step for step in range(-1, 11))
        return {_MONTHS[count % 12]: f"{count // 12}-{count % 12 + 1:02}" for count in counts}
