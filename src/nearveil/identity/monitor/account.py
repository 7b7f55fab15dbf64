"""One account's waiting sittings, and the sum of their evidence.

Each day adds the evidence of its worst sitting to a sum that never falls below zero (Page's
cumulative sum). The sum is never stored. It is worked out from the waiting sittings, so the way
in which they arrived cannot matter. Times are seconds from 1970 on the wall clock.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, SITTING_GAP, SITTING_VISITS
from nearveil.identity.monitor.evidence import FLOOD_EVIDENCE
from nearveil.identity.monitor.floods import BURST_VISITS
from nearveil.identity.monitor.incidents import StoredIncident

QUARANTINE_DAYS = 7
QUARANTINE_DAYS_OF_USE = 4
"""Idle days bring no evidence, so quarantine also needs this many later days with visits."""

# Both are multiples of the level that raises an incident. The sum is capped at the first, and
# during an incident it falls by at most the second in a day. So a lapse takes about three days.
_CEILING = 1.5
_STEEPEST_FALL = 0.5


class Sitting(msgspec.Struct, array_like=True):
    first: int
    last: int
    visits: int
    distinct: int
    finished: bool = False
    evidence: float | None = None
    """The evidence for an intruder. It is None until judged, and always if too short to judge."""
    held: bool = False
    """Whether the sitting belongs to a lapsed incident, and so waits for an analyst."""

    @property
    def day(self) -> int:
        return self.first // DAY

    @property
    def is_long_enough(self) -> bool:
        return self.distinct >= SITTING_VISITS or self.visits >= BURST_VISITS

    @property
    def is_due(self) -> bool:
        """Whether the sitting can be judged, and has not been yet."""
        return self.evidence is None and self.finished and self.is_long_enough

    @property
    def is_flood(self) -> bool:
        return self.evidence == FLOOD_EVIDENCE


class SittingVisits(msgspec.Struct, frozen=True, array_like=True):
    data: bytes
    hosts: dict[int, str]
    """The host behind each hash, so that an incident can name it."""


@dataclass
class Rise:
    """A run of days on which the sum of evidence is above zero."""

    start: int
    end: int
    """The last second of the last sitting with positive evidence."""
    raised_by: Sitting | None = None
    """The sitting that took the sum to the level of an incident, if any did."""
    evidence: float = 0.0
    is_over: bool = False


class Account(msgspec.Struct):
    sittings: list[Sitting] = []
    """The sittings that have not trained the template yet, in time order."""
    incidents: list[StoredIncident] = []
    barred: list[tuple[int, int]] = []
    """The first and last second of each erased range. Visits in these ranges are refused."""
    known_origins: list[int] = []
    """Hashes of the client addresses and user agents in the history, oldest first."""
    new_origins: dict[str, int] = {}
    """The addresses and agents that the history lacks, as {"client 10.0.0.7": first second}."""

    @property
    def waiting(self) -> int:
        return sum(sitting.visits for sitting in self.sittings)

    @property
    def is_suspect(self) -> bool:
        return any(incident.status == "open" for incident in self.incidents)

    def between(self, first: int, last: int) -> list[Sitting]:
        """Return the sittings on the days from `first` to `last`, which are given in seconds."""
        return [s for s in self.sittings if first // DAY <= s.day <= last // DAY]

    def origins_between(self, first: int, last: int) -> list[str]:
        return [name for name, second in self.new_origins.items() if first <= second <= last]

    def unfamiliar_origins(self, first: int, last: int) -> list[str]:
        """Return the addresses and agents that were new from the day of `first` up to `last`.

        If the history has none, those of the first day that showed any count as the owner's.
        """
        since = first // DAY * DAY
        if not self.known_origins and self.new_origins:
            earliest = min(self.new_origins.values())
            since = max(since, (earliest // DAY + 1) * DAY)
        return self.origins_between(since, last)

    def around(self, floods: list[Sitting]) -> list[Sitting]:
        """Return these sittings and their neighbours, which may hold a flood's start or end."""
        return [
            s
            for s in self.sittings
            if any(s.first - f.last < SITTING_GAP > f.first - s.last for f in floods)
        ]

    def has_suspects(self, incident: StoredIncident) -> bool:
        """Whether the incident is not closed, and a suspect sitting of it is still waiting."""
        return not incident.is_closed and any(
            first <= sitting.first <= last and (sitting.evidence or 0) > 0
            for first, last in incident.ranges
            for sitting in self.sittings
        )

    def free_unclaimed(self) -> None:
        """Stop holding each sitting that no lapsed incident covers, so that it can be learnt."""
        lapsed = [incident for incident in self.incidents if incident.status == "lapsed"]
        for sitting in self.sittings:
            sitting.held &= any(
                other.spans or other.start // DAY <= sitting.day <= other.end // DAY
                for other in lapsed
            )

    def unbarred(self, visits: NDArray[np.void]) -> NDArray[np.void]:
        for first, last in self.barred:
            visits = visits[(visits["second"] < first) | (visits["second"] > last)]
        return visits

    def rises(self, level: float) -> Iterator[Rise]:
        total, rise = 0.0, None
        judged = [(s, s.evidence) for s in self.sittings if s.evidence is not None and not s.held]
        for day, sittings in groupby(judged, lambda pair: pair[0].day):
            before = total
            worst = -_STEEPEST_FALL * level if rise and rise.raised_by else -math.inf
            for sitting, evidence in sittings:
                worst = max(worst, evidence)
                total = min(max(0.0, before + worst), _CEILING * level)
                if evidence > 0:
                    rise = rise or Rise(sitting.first, sitting.last)
                    rise.end = sitting.last
                    if total >= level and not rise.raised_by:
                        rise.raised_by, rise.evidence = sitting, total
            # The latest day may still get a worse sitting.
            if rise and total < 1e-9 and day < self.sittings[-1].day:
                rise.is_over = True
                yield rise
                rise = None
        if rise:
            yield rise

    def out_of_quarantine(self, level: float) -> list[Sitting]:
        """Return the sittings that are old enough to train on, and under no suspicion."""
        days = sorted({sitting.day for sitting in self.sittings if not sitting.held})
        if len(days) <= QUARANTINE_DAYS_OF_USE or self.is_suspect:
            return []
        suspect = [rise.start // DAY for rise in self.rises(level) if not rise.is_over]
        end = min([days[-1] - QUARANTINE_DAYS + 1, days[-QUARANTINE_DAYS_OF_USE], *suspect])
        return [sitting for sitting in self.sittings if sitting.day < end and not sitting.held]
