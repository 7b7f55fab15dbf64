"""The time zone in which visits get their hour and weekday."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
import tzlocal

from nearveil.errors import InputError

_STEADY_SPAN = timedelta(days=3)
"""No zone changes its clocks and changes them back in so short a time."""


@cache
def zone_name(name: str) -> str:
    """The IANA spelling of a zone's name, which may be typed in any letter case."""
    spelling = name.strip().replace(" ", "_")
    if spelling != "UTC":
        names = {known.lower(): known for known in available_timezones()}
        spelling = names.get(spelling.lower(), "")
    try:
        ZoneInfo(spelling)
        pl.Series([datetime.now(UTC)]).dt.convert_time_zone(spelling)
    except (ValueError, LookupError, OSError, pl.exceptions.PolarsError):
        raise InputError(
            f"{name[:60]!r} is not a time zone; give --timezone or timezone= an IANA name "
            "such as Europe/Paris, America/New_York or UTC"
        ) from None
    return "UTC" if spelling == "Etc/UTC" else spelling


def wall_clock(instants: pl.Series, zone: str) -> pl.Series:
    """What the zone's clocks showed at each instant."""

    def by_the_rules(times: pl.Series) -> pl.Series:
        return times.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    ends = instants.to_frame("at").select(pl.col("at").min().append(pl.col("at").max()))["at"]
    if ends.count() and ends[1] - ends[0] < _STEADY_SPAN:
        # Applying the rules to every row is slow, and a batch of a busy log is short.
        offsets = by_the_rules(ends) - ends.dt.replace_time_zone(None)
        if offsets[0] == offsets[1]:
            return instants.dt.replace_time_zone(None) + offsets[0]
    return by_the_rules(instants)


def machine_zone() -> str:
    """The zone that this machine's clock is set to."""
    try:
        return zone_name(tzlocal.get_localzone_name() or "UTC")
    except (ValueError, LookupError, OSError):
        raise InputError(
            "this machine's time zone has no IANA name; give one, "
            "as in --timezone Europe/Paris or timezone='Europe/Paris'"
        ) from None
