"""The account of a read: every record is a visit or a drop with a reason."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

import polars as pl


class Drop(StrEnum):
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
    records: int = 0
    visits: int = 0
    users: int = 0
    first: datetime | None = None
    """The earliest visit, in the time zone in force."""
    last: datetime | None = None
    dropped: dict[str, int] = field(default_factory=dict)
    """Records by the reason that they are not visits."""
    notes: list[str] = field(default_factory=list)
    """What the reader assumed, for the user to check."""
    columns: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each source that names its columns, those taken as the user, the time and so on."""

    def as_dict(self) -> dict[str, Any]:
        """The counts, ready for JSON."""
        return {
            "records": self.records,
            "visits": self.visits,
            "users": self.users,
            "first": self.first and self.first.isoformat(),
            "last": self.last and self.last.isoformat(),
            "dropped": dict(self.dropped),
        }

    def drops(self) -> str:
        """The drops in words, commonest first."""
        counts = sorted(self.dropped.items(), key=lambda drop: -drop[1])
        return ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in counts)
