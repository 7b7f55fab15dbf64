"""The time zone in which visits get their hour and weekday."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
import tzlocal

from nearveil.errors import InputError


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
            f"{name[:60]!r} is not a time zone; give --timezone an IANA name "
            "such as Europe/Paris, America/New_York or UTC"
        ) from None
    return "UTC" if spelling == "Etc/UTC" else spelling


def machine_zone() -> str:
    """The zone that this machine's clock is set to."""
    try:
        return zone_name(tzlocal.get_localzone_name() or "UTC")
    except (ValueError, LookupError, OSError):
        raise InputError(
            "this machine's time zone has no IANA name; give one, as in --timezone Europe/Paris"
        ) from None
