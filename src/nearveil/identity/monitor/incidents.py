"""Incidents in three forms: stored in a gallery, returned to a caller, and sent to a SIEM."""

import hashlib
import ipaddress
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec

from nearveil.identity.bags import DAY

Status = Literal["open", "lapsed", "owner", "intruder"]
Severity = Literal["low", "medium", "high"]

_ECS_VERSION = "8.11.0"
_ECS_SEVERITIES = {"low": 21, "medium": 47, "high": 73}  # the numbers of Elastic's own rules


@dataclass(frozen=True)
class Incident:
    """One possible takeover of one account. If it escalates, it keeps its id and its start."""

    id: str
    user: str
    status: Status
    """An incident lapses when the account looks like its owner's again. It becomes "owner" or
    "intruder" when an analyst closes it."""
    severity: Severity
    start: str
    """When the first suspect sitting began. Times are ISO 8601, with the zone's offset."""
    time: str
    """When the sitting that raised the incident, or last escalated it, ended."""
    end: str
    """When the latest suspect sitting ended."""
    visit: int
    """How many of the account's waiting visits had been judged by `time`."""
    evidence: float
    reasons: list[str]
    new_hosts: list[str]
    new_clients: list[str]
    new_agents: list[str]
    resembles: str | None
    """The enrolled user whom the suspect sittings match, if any."""
    ranges: list[str]
    """The ranges that closing it learns or erases, as FIRST/LAST: whole days, or floods' times."""

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_ecs(self) -> dict[str, Any]:
        """Return an alert in the Elastic Common Schema, with two more fields under `nearveil`."""
        alert = {
            "@timestamp": self.time,
            "ecs": {"version": _ECS_VERSION},
            "message": f"Possible takeover of the account {self.user}",
            "event": {
                "id": self.id,
                "kind": "alert",
                "category": ["intrusion_detection"],
                "type": ["info"],
                "action": "account-takeover",
                "module": "nearveil",
                "dataset": "nearveil.incident",
                "severity": _ECS_SEVERITIES[self.severity],
                "start": self.start,
                "end": self.end,
                "reason": "; ".join(self.reasons),
            },
            "user": {"name": self.user},
            "related": {
                "user": [self.user, *filter(None, [self.resembles])],
                "hosts": self.new_hosts,
                "ip": [client for client in self.new_clients if _is_address(client)],
            },
            "nearveil": {"status": self.status, "evidence": self.evidence},
        }
        return alert | ({"user_agent": {"original": self.new_agents[0]}} if self.new_agents else {})


class StoredIncident(msgspec.Struct):
    start: int
    time: int
    end: int
    visit: int
    evidence: float
    severity: Severity
    reasons: list[str]
    new_hosts: list[str]
    new_clients: list[str]
    new_agents: list[str]
    resembles: str | None
    """This is stored apart from the reasons, so that `forget` can erase that person's name."""
    status: Status = "open"
    delivered: bool = False
    escalated: bool = False
    floods: list[tuple[int, int]] = []
    """The day and the host's hash of each flood that the reasons mention."""
    spans: list[tuple[int, int]] = []
    """If a flood raised the incident, each flood's first and last second. It covers only those."""
    basis: int = 0
    """How many visits the reasons describe. The reasons are rewritten only if this changes."""

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return self.spans or [(self.start // DAY * DAY, self.end // DAY * DAY + DAY - 1)]

    @property
    def is_closed(self) -> bool:
        return self.status in ("owner", "intruder")

    def id(self, user: str) -> str:
        return hashlib.blake2b(f"{self.start} {user}".encode(), digest_size=6).hexdigest()

    def shown(self, user: str, zone: str) -> Incident:
        likeness = [f"resembles the user {self.resembles}"] if self.resembles else []
        start, time, end = (zoned(second, zone) for second in (self.start, self.time, self.end))
        width = None if self.spans else len("2024-01-31")
        return Incident(
            self.id(user),
            user,
            self.status,
            self.severity,
            start,
            time,
            end,
            self.visit,
            self.evidence,
            [*likeness, *self.reasons],
            self.new_hosts,
            self.new_clients,
            self.new_agents,
            self.resembles,
            ["/".join(zoned(second, zone)[:width] for second in pair) for pair in self.ranges],
        )


def zoned(second: int, zone: str) -> str:
    """Format a wall-clock second with its offset. A repeated autumn hour gets the earlier one."""
    return (datetime(1970, 1, 1, tzinfo=ZoneInfo(zone)) + timedelta(seconds=second)).isoformat()


def _is_address(client: str) -> bool:
    """Whether this is a plain IP address. Elasticsearch rejects a document with any other `ip`."""
    try:
        ipaddress.ip_address(client)
    except ValueError:
        return False
    return "%" not in client
