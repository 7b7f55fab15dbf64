"""The results that a gallery returns, and the reasons in them."""

from collections.abc import Container
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import hours_of
from nearveil.identity.models import Scores
from nearveil.identity.monitor.incidents import Incident
from nearveil.visits.profiles import WEEKDAYS

Decision = Literal["accept", "challenge", "reject", "insufficient"]

_HOSTS_GIVEN = 3
_HOURS_GIVEN = 1


class _Result:
    def as_dict(self) -> dict[str, Any]:
        return asdict(self)  # type: ignore[call-overload]


@dataclass(frozen=True)
class Candidate:
    user: str
    score: float


@dataclass(frozen=True)
class Identification(_Result):
    probe: str
    match: str | None
    """The best candidate, or None if the probe may be a stranger's."""
    candidates: list[Candidate]
    visits: int
    reasons: list[str]
    """The evidence for and against the best candidate."""
    score: float | None
    """The score that is compared with `needed`. The candidates' own scores only rank them."""
    needed: float | None
    """The lowest `score` that makes a match, or None if no score would."""
    learnt: int
    """How many of the visits trained the best candidate's template. If any did, this is no test."""
    stale: bool
    """Whether that template is too much older than the probe for the stated rate to hold."""
    period: str
    """The probe's day, or its first and last times."""


@dataclass(frozen=True)
class Verification(_Result):
    user: str
    period: str
    score: float | None
    decision: Decision
    visits: int
    reasons: list[str]
    needed: float | None
    """The lowest score that is accepted, or None if no score would be."""
    rejected_below: float | None
    learnt: int
    """How many of the visits trained the user's template. If any did, this is no test."""
    stale: bool
    """Whether the template ends too long before the period for the stated rates to hold."""


@dataclass(frozen=True)
class Timeline:
    """An incident's days beside its owner's usual week."""

    incident: Incident
    days: list[str]
    hours: list[list[int]]
    """The visits in each hour of each day."""
    suspect: list[list[bool]]
    """Whether each of those hours has visits of a suspect sitting."""
    usual_week: list[list[float]]
    """The owner's visits in each hour of an average week, from Monday."""


@dataclass(frozen=True)
class Member(_Result):
    user: str
    visits: int
    days: int
    first: str
    last: str
    ready: bool
    """Whether there is enough history to judge by."""
    waiting: int
    """The visits that are stored, but have not trained the template. The other fields omit them."""


def clock(second: int) -> str:
    return np.datetime64(int(second), "s").astype(datetime).isoformat()


def reasons(
    visits: NDArray[np.void],
    hosts: NDArray[np.object_],
    weights: Scores,
    known: Container[int],
    in_favour: bool,
) -> list[str]:
    """Describe the hosts and hours that weighed most, starting with those behind the result.

    `known` has the hashes of the user's own hosts. One of them may weigh against the user because
    others visit it more, but that tells an analyst nothing, so it is left out.
    """
    hashes, firsts, kinds = np.unique(visits["host"], return_index=True, return_inverse=True)
    by_host = np.bincount(kinds, weights[0])
    against = np.flatnonzero(by_host < 0)
    by_host[[kind for kind in against.tolist() if hashes[kind] in known]] = 0
    by_hour = np.bincount(hours_of(visits), weights[1])
    found = [(by_host[kind], hosts[firsts[kind]]) for kind in _extremes(by_host, _HOSTS_GIVEN)]
    for hour in _extremes(by_hour, _HOURS_GIVEN):
        found.append((by_hour[hour], f"{WEEKDAYS[hour // 24]} {hour % 24:02}:00"))
    found.sort(key=lambda pair: ((pair[0] > 0) != in_favour, -abs(pair[0])))
    return [
        f"{'for' if weight > 0 else 'against'}: {name} ({weight:+.2f})" for weight, name in found
    ]


def _extremes(weights: NDArray[Any], count: int) -> list[int]:
    order = np.argsort(weights).tolist()
    lowest, highest = order[:count], order[-count:]
    return [i for i in lowest if weights[i] < -0.005] + [i for i in highest if weights[i] > 0.005]
