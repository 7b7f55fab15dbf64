"""How much evidence of an intruder one sitting gives, and how much raises an incident.

The constants were set on a public proxy log. `benchmarks/takeovers.md` has what they give.
"""

from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, Bags, Integers, visit_keys
from nearveil.identity.models import ProbeScorer, Scores
from nearveil.identity.templates.contrast import ContrastScorer

USUAL_RATE = 0.02
"""The false incidents to expect by default, for each day on which an account is judged."""
FLOOD_EVIDENCE = 100.0
"""The evidence of a flood, which is enough to raise an incident at any level."""

_USUAL_LEVEL = 2.05
_LEVEL_POWER = 0.6
LEAST_FLOOD = 400
_LEAST_ALLOWANCE = -0.5
_LEAST_SPREAD, _MOST_SPREAD = 1.0, 3.0


class Baseline(msgspec.Struct, frozen=True):
    """How suspicious an owner's worst sitting of a day usually is, measured on held-back visits."""

    allowance: float
    """The 65th percentile. Only a worse day adds to the sum of evidence."""
    spread: float
    """The distance from the median to the 90th percentile. It is the unit of evidence."""
    visits_a_day: float
    flood: int
    """The number of visits to one new host that makes a sitting a flood."""

    @classmethod
    def of(cls, worst: Scores, visits: Integers, floods: Integers, is_standard: bool) -> Self:
        """Measure a baseline from arrays with a value for each day of an owner.

        `is_standard` says that the scores are in standard deviations.
        """
        if not len(worst):
            return cls(0.0, _LEAST_SPREAD, 1.0, LEAST_FLOOD)
        median, allowance, high = np.quantile(worst, [0.5, 0.65, 0.9]).tolist()
        spread = max(high - median, 1e-6)
        if is_standard:
            # Where people are easy to tell apart, a day may be among its owner's worst and still
            # be plainly theirs.
            allowance = max(allowance, _LEAST_ALLOWANCE)
            spread = min(max(spread, _LEAST_SPREAD), _MOST_SPREAD)
        flood = max(LEAST_FLOOD, int(1.25 * np.quantile(floods, 0.998)))
        return cls(allowance, spread, float(visits.mean()), flood)

    def evidence(self, suspicions: Scores) -> Scores:
        return (suspicions - self.allowance) / self.spread

    def daily_rate(self, false_alarms: float | None) -> float:
        """Convert false incidents per thousand visits to false incidents per account-day."""
        return USUAL_RATE if false_alarms is None else false_alarms * self.visits_a_day / 1000


def level_for(daily_rate: float) -> float:
    """Return the sum of evidence that owners reach at this rate."""
    return _USUAL_LEVEL * (USUAL_RATE / daily_rate) ** _LEVEL_POWER


def suspicion(
    scorer: ProbeScorer, sittings: Bags, users: Integers, days: Integers, lasts: Integers
) -> Scores:
    """Return how unlike its claimed user each sitting is.

    `days` and `lasts` give the length and the last second of each claimed user's history.
    """
    if not isinstance(scorer, ContrastScorer):
        return -scorer.explain(sittings, users)[0]
    own, rival = scorer.contest(sittings, users)
    age = abs(sittings.last_seconds - lasts) / DAY  # an old log may lie far before the history
    # A low score says less of a short sitting, a short history or an old one.
    return (
        2
        - own
        + 0.2 * (np.minimum(rival, 8) - 3)
        + 0.2 * np.log(np.minimum(sittings.sizes, 300) / 60)
        + 0.4 * np.log(np.minimum(days, 30) / 14)
        - 0.3 * np.log((age + 7) / 14)
    )


def distinct(visits: NDArray[np.void]) -> NDArray[np.void]:
    """Keep only the first visit to each host in each second.

    If two logs split one second's visits, a repeated request looks like an overlap between them.
    The first visits are the same in both cases, so only they are judged.
    """
    firsts = np.unique(visit_keys(visits), return_index=True)[1]
    return visits if len(firsts) == len(visits) else visits[np.sort(firsts)]


def busiest_new_hosts(bags: Bags, histories: Bags) -> Integers:
    """Return each bag's most visits to one host that is not in its owner's history."""
    keys, counts = np.unique(bags.numbers << 32 | bags.visits["host"], return_counts=True)
    known = histories.numbers << 32 | histories.visits["host"]
    counts[np.isin(bags.owners[keys >> 32] << 32 | keys & 0xFFFF_FFFF, known)] = 0
    return np.maximum.reduceat(counts, np.searchsorted(keys >> 32, np.arange(len(bags))))
