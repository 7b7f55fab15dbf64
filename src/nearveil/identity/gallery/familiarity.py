"""Judging in a gallery with too few people for a background.

Such a gallery has no data on strangers, many of whom visit the same hosts as its user. So a user's
own days set only the threshold for rejection. The threshold for acceptance comes from strangers in
two public logs. `benchmarks/identity.py` checks the constants on those logs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np
import scipy
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.bags import Bags, Integers, Per, hashed_hosts
from nearveil.identity.gallery.thresholds import FALSE_REJECTS, Lines, by_size, size_class
from nearveil.identity.models import ProbeScorer, Scores, SparseRows, TemplateModel, presence
from nearveil.identity.templates.features import WIDTH
from nearveil.visits.genres.known import KnownSites

_SHARED = 0.25  # what is left of a host's weight when others visit it too
_MANY_DAYS_BONUS = 0.2  # the most that a score gains from being spread over many days
_PADDING_HOSTS = 10  # added to a day's hosts, so that a day of a few cannot score high
_DAY_SIZE_POWER = 0.75  # under 1, so that a day of many familiar hosts beats one of a few
_MARGIN = 1.5
_LEAST_SCORE = 0.01  # a lower score is rejected, however erratic the owner's own days are
_FOLDS = 5
_PROBES: tuple[Per, ...] = ("day", 15, 50)


class OwnLines(msgspec.Struct, frozen=True):
    """One user's thresholds. Acceptance at a rate needs `base + slope * ln(1 / rate)`."""

    base: float
    slope: float
    least: float
    """The lowest score that is accepted at any rate. It is above other members' days."""
    rejects: list[float]
    """The score below which a probe is rejected, for each class of its size."""

    def lines(self, visits: int, false_accepts: float) -> Lines:
        reject = self.rejects[size_class(visits)]
        strangers = self.base + self.slope * math.log(1 / false_accepts)
        return Lines(max(strangers, self.least, reject), reject)


@dataclass(frozen=True)
class Familiarity:
    """Scores a day by how many of a user's habitual hosts it has, and how few others."""

    salt: bytes
    others: Mapping[str, NDArray[np.void]]
    """The histories of the gallery's few people. A host that they share gets less weight."""

    def train(self, histories: Bags, names: Sequence[str]) -> SparseRows:
        rows = [self._habits(histories[number], name) for number, name in enumerate(names)]
        return scipy.sparse.vstack(rows, format="csr")

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> ProbeScorer:
        return _Scorer(templates)

    def _habits(self, visits: NDArray[np.void], name: str) -> SparseRows:
        days = Bags.of_each([visits]).cut("day")
        seen = presence(days.numbers, _columns(visits), (len(days), WIDTH))
        hosts, counts = np.unique(seen.indices, return_counts=True)
        famous = np.isin(visits["host"], self._famous) | np.isin(visits["domain"], self._famous)
        shared = [theirs for other, theirs in self._hosts.items() if other != name]
        is_shared = np.isin(hosts, np.concatenate([_columns(visits[famous]), *shared]))
        habits = counts / len(days)
        weights = np.sqrt(habits) * np.where(is_shared, _SHARED, 1)
        # Someone who visits many hosts has more of them in common with any stranger.
        weights /= np.sqrt(weights @ habits)
        return scipy.sparse.csr_array(
            (weights.astype(np.float32), hosts, [0, len(hosts)]), (1, WIDTH)
        )

    @cached_property
    def _famous(self) -> NDArray[np.uint32]:
        return hashed_hosts(KnownSites().domains, self.salt)

    @cached_property
    def _hosts(self) -> dict[str, Integers]:
        return {name: np.unique(_columns(visits)) for name, visits in self.others.items()}


@dataclass(frozen=True)
class _Scorer(ProbeScorer):
    templates: SparseRows

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        places = probes.numbers, _columns(probes.visits)
        rows = scipy.sparse.csr_array((_shares(probes), places), (len(probes), WIDTH))
        scores = (rows @ self.templates.T).toarray()
        # A probe that is about as familiar to two users is as likely a stranger's.
        runners_up = np.sort(np.hstack([scores, np.zeros((len(scores), 1))]), axis=1)[:, -2:-1]
        return scores, np.where(scores >= _MARGIN * runners_up, scores, 0)

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        known, shares = (
            self.templates[users[probes.numbers], _columns(probes.visits)],
            _shares(probes),
        )
        weights = np.array([(known - _SHARED / 4 * (known == 0)) * shares, np.zeros(len(known))])
        return np.add.reduceat(known * shares, probes.starts[:-1]), weights


def _columns(visits: NDArray[np.void]) -> Integers:
    return visits["host"].astype(np.int64) % WIDTH


def _shares(probes: Bags) -> Scores:
    """Return each visit's share of its probe. A host counts once a day, and days are averaged."""
    days, numbers = probes.cut("day").numbers, probes.numbers
    _, kinds, repeats = np.unique(days * WIDTH + _columns(probes.visits), False, True, True)
    once = 1 / repeats[kinds]
    on_its_day, in_its_probe = (np.bincount(of, once)[of] for of in (days, numbers))
    days_share = on_its_day / in_its_probe
    # Chance lifts the mean of many days less than one day, and a few hosts more than many.
    forfeited = _MANY_DAYS_BONUS * np.bincount(numbers, once * days_share)[numbers] / in_its_probe
    steadiness = 1 + _MANY_DAYS_BONUS - forfeited
    return once / (on_its_day + _PADDING_HOSTS) ** _DAY_SIZE_POWER * days_share * steadiness


def own_lines(
    model: TemplateModel, history: Bags, name: str, others: Sequence[NDArray[np.void]]
) -> OwnLines | None:
    """Set a user's thresholds by scoring each of their days against their other days.

    Return None if they have too few days.
    """
    days = history.cut("day")
    judged = days.sizes >= limits.PROBE_VISITS
    if judged.sum() < limits.OWN_DAYS:
        return None
    folds = np.where(judged, np.cumsum(judged) % _FOLDS, -1)
    rests = [history.where(np.repeat(folds != fold, days.sizes))[0] for fold in range(_FOLDS)]
    names = [name] * _FOLDS
    scorer = model.scorer(model.train(Bags.of_each(rests), names), names)

    def scored(bags: Bags) -> tuple[Integers, Scores]:
        """Return the sizes and scores of the bags that can be judged. Owners are fold numbers."""
        bags = bags.only(bags.sizes >= limits.PROBE_VISITS)
        return bags.sizes, scorer.explain(bags, bags.owners)[0] if len(bags) else np.empty(0)

    held_back = replace(days, owners=folds).only(judged)
    own = by_size([scored(held_back.cut(per)) for per in _PROBES], _FOLDS)
    if not isinstance(model, Familiarity):
        # The paper's scores are negated distances, and anybody's day is about as far as the
        # owner's. Only a probe that is twice as near, or twice as far, says anything.
        scores = np.concatenate(own).tolist()
        return OwnLines(max(scores) / 2, 0.0, max(scores) / 2, [2 * min(scores)] * len(own))

    # The i-th lowest of n scores has i / (n + 1) of later ones below it. A steady owner's all tie.
    lows = (float(np.quantile(scores, FALSE_REJECTS, method="weibull")) - 1e-6 for scores in own)
    theirs = np.empty(0)
    if others:  # too few to measure a rate, but enough to raise a line that they would pass
        their_days = Bags.of_each(others).cut("day")
        theirs = scored(replace(their_days, owners=0 * their_days.owners))[1]
    return OwnLines(
        # Each other person shows more of what is common, which lowers what strangers score.
        base=0.028 + 0.072 / (1 + 2 * len(others)),
        slope=0.0172,
        least=float(np.quantile(theirs, 0.95)) + 1e-6 if len(theirs) else 0.0,
        rejects=[max(low, _LEAST_SCORE) for low in lows],
    )
