"""Defines the summary of a read, in which every record is either a visit or a counted drop."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

import polars as pl


class Drop(StrEnum):
    """The reasons why a record is not a visit. docs/visits.md explains each one."""

    UNREADABLE = "unreadable"
    NOT_WEB = "not_web"
    NO_HOST = "no_host"
    NO_USER = "no_user"
    OTHER_USER = "other_user"
    REDIRECT = "redirect"
    SUBFRAME = "subframe"
    RELOAD = "reload"
    DOWNLOAD = "download"
    SYNCED = "synced"
    IMPORTED = "imported"
    DUPLICATE = "duplicate"
    PROXY_CHALLENGE = "proxy_challenge"
    REPEATED_LOOKUP = "repeated_lookup"
    OTHER_EVENT = "other_event"

    @cached_property
    def literal(self) -> pl.Expr:
        return pl.lit(self.value, REASONS)


REASONS = pl.Enum([reason.value for reason in Drop])


@dataclass
class Summary:
    """What a read found. `records` equals `visits` plus all the counts in `dropped`."""

    records: int = 0
    visits: int = 0
    users: int = 0
    first: datetime | None = None
    """The time of the earliest visit, in the zone that the visits were read in."""
    last: datetime | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of records that were dropped for each reason."""
    notes: list[str] = field(default_factory=list)
    """Sentences that say what the reader assumed, for the user to check."""
    columns: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each source with named columns, the columns used as the user, the time and so on."""

    def as_dict(self) -> dict[str, Any]:
        """Return the counts in a form that can be written as JSON."""
        return {
            "records": self.records,
            "visits": self.visits,
            "users": self.users,
            "first": self.first and self.first.isoformat(),
            "last": self.last and self.last.isoformat(),
            "dropped": dict(self.dropped),
        }

    def drops(self) -> str:
        """Return the drops as text, commonest first, such as "12 (redirect), 1 (not web)"."""
        counts = sorted(self.dropped.items(), key=lambda drop: -drop[1])
        return ", ".join(f"{count:,} ({reason.replace('_', ' ')})" for reason, count in counts)
