"""Defines the options for reading logs, and the columns of a table of visits."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from nearveil.errors import InputError
from nearveil.tables.times import DateOrder
from nearveil.visits.people import Aliases

SCHEMA = pl.Schema(
    {
        "user": pl.String(),
        "time": pl.Datetime("us"),
        "host": pl.String(),
        "path": pl.String(),
        "title": pl.String(),
        "category": pl.String(),
        "utc": pl.Datetime("us", "UTC"),
        "client": pl.String(),
        "agent": pl.String(),
    }
)
COLUMNS = ("user", "time", "host", "path", "title", "category")
"""The default columns. `time` is the local time where the person was, with no zone attached."""
ORIGINS = ("client", "agent")
"""The columns for the client's address and user agent. They are read only on request."""

APPLE_EPOCH = 978_307_200
"""The Unix time at the start of 2001, from which Safari counts its seconds."""
VISIT_YEARS = range(1970, 2200)
"""A time outside these years is a placeholder or a mistake, and is dropped as unreadable."""


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The options of `read_visits`, whose docstring explains each one."""

    user_column: str | None = None
    time_column: str | None = None
    date_column: str | None = None
    url_column: str | None = None
    host_column: str | None = None
    title_column: str | None = None
    category_column: str | None = None
    date_order: DateOrder | None = None
    user: str | None = None
    include_synced: bool = False
    my_browsers: bool = False
    aliases: Aliases = None
    encoding: str | None = None
    column_names: Sequence[str] = ()
    sheet: str | None = None
    year: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.column_names, str):
            raise InputError('column_names= takes a list, such as ["time", "user", "url"]')
        if self.year is not None and self.year not in VISIT_YEARS:
            raise InputError(f"the year is {self.year!r}; give one such as 2024")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"the date order is {self.date_order!r}; give 'dmy' or 'mdy'")
        if self.user is not None and not self.user.strip():
            raise InputError("the user's name is empty; give a name, or leave out --user or user=")
