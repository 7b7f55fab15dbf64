"""Checks the names of time zones, and converts between UTC and local time."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
import tzlocal

from nearveil.errors import InputError

_STEADY_SPAN = timedelta(days=3)
"""No zone changes its clocks and changes them back in so short a time."""
_OFFSET = (
    r"(?=.)(?:z|(?:etc/)?(?:utc|gmt)$|utc|gmt)? ?"
    r"(?:(?P<sign>[-+])(?P<hours>0\d|1[0-4]|\d(?!\d))(?::?(?P<minutes>[0-5]\d))?)?"
)


@cache
def _known_zones() -> dict[str, str]:
    return {known.lower(): known for known in available_timezones()}


@cache
def zone_name(name: str) -> str:
    """Return the IANA spelling of a zone's name, which may be typed in any letter case."""
    spelling = name.strip().replace(" ", "_")
    if spelling != "UTC":
        spelling = _known_zones().get(spelling.lower(), "")
    try:
        ZoneInfo(spelling)
        pl.Series([datetime.now(UTC)]).dt.convert_time_zone(spelling)
    except (ValueError, LookupError, OSError, pl.exceptions.PolarsError):
        raise InputError(
            f"{name[:60]!r} is not a time zone; give --timezone or timezone= an IANA name "
            "such as Europe/Paris, America/New_York or UTC"
        ) from None
    return "UTC" if spelling == "Etc/UTC" else spelling


def place_zone(name: str) -> str | None:
    """Return the IANA name of a place's zone, such as Europe/Paris, or None for other text."""
    try:
        return zone_name(name) if "/" in name and not name.lower().startswith("etc/") else None
    except InputError:
        return None


def zone_offsets(clocks: pl.Series, zones: pl.Series) -> pl.Series:
    """Return each time's offset from UTC in seconds, or null if its zone is not recognised."""
    offsets = pl.repeat(None, len(clocks), dtype=pl.Int32, eager=True)
    groups = zones.to_frame("zone").with_row_index().drop_nulls().group_by("zone").agg("index")
    for name, rows in zip(groups["zone"], groups["index"], strict=True):
        if found := re.fullmatch(_OFFSET, name.strip(), re.IGNORECASE):
            seconds = int(found["hours"] or 0) * 3600 + int(found["minutes"] or 0) * 60
            offsets.scatter(rows, -seconds if found["sign"] == "-" else seconds)
        elif zone := place_zone(name):
            shown = clocks.gather(rows)
            # A skipped hour takes the offset of the hours before it.
            earlier = shown.dt.offset_by("-3h")
            ahead = [times - _instants(times, zone) for times in (shown, earlier)]
            offsets.scatter(rows, ahead[0].fill_null(ahead[1]).dt.total_seconds().cast(pl.Int32))
    return offsets


def _instants(clocks: pl.Series, zone: str) -> pl.Series:
    zoned = clocks.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)


def wall_clock(instants: pl.Series, zone: str) -> pl.Series:
    """Convert UTC times to the zone's local times, with no zone attached."""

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
    """Return the time zone that this machine is set to."""
    try:
        return zone_name(tzlocal.get_localzone_name() or "UTC")
    except (ValueError, LookupError, OSError):
        raise InputError(
            "this machine's time zone has no IANA name; give one, "
            "as in --timezone Europe/Paris or timezone='Europe/Paris'"
        ) from None
