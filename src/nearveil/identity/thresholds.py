"""From scores on held-back visits to thresholds that keep a stated error rate."""

import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.bags import DAY, Bags, Integers
from nearveil.identity.models import Model, Rows, Scores
from nearveil.identity.protocol import Per

FALSE_REJECTS = 0.1
"""The share of an owner's held-back probes that fall below the line of rejection."""
OWN_DAYS_CHALLENGED = 0.3
"""With no background, the share of an owner's days that fall short of acceptance."""
WATCH_VISITS = 25

_PROBES: tuple[Per, ...] = ("day", 15, WATCH_VISITS, 50, 200, "all")
_SIZE_EDGES = 30, 120
_RATES = np.geomspace(1, 1e-12, 97)
_EVIDENCE_RATES = 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.005
_ALARM_LEVELS = np.geomspace(1, 300, 60)
_LEAST_SCORES = 300
_TAIL = 30
_OWN_FOLDS = 5


class Lines(msgspec.Struct, frozen=True):
    accept: float
    reject: float


class Thresholds(msgspec.Struct, frozen=True):
    """Calibrated with a background. Probes fall into three classes by their number of visits."""

    impostors: list[list[float]]
    """For each class, the score that strangers pass at each of a ladder of rates."""
    owners: list[float]
    """For each class, the score that owners fall below at the rate `FALSE_REJECTS`."""
    evidence_edges: list[float]
    evidence: list[float]
    """For each range of scores of one run of visits, the log odds that a stranger made them."""
    false_alarms: list[float]
    """In a thousand of the owners' visits, at each of a ladder of levels of evidence."""

    def lines(self, visits: int, false_accepts: float) -> Lines:
        size = int(np.searchsorted(_SIZE_EDGES, visits, side="right"))
        accept = _at_rate(self.impostors[size], false_accepts) + 1e-6  # strangers may tie on it
        return Lines(accept, min(accept, self.owners[size]))

    def evidence_of(self, score: float) -> float:
        return self.evidence[np.searchsorted(self.evidence_edges, score)]

    def alarm_level(self, false_alarms: float) -> float:
        calm = np.flatnonzero(np.array(self.false_alarms) <= false_alarms)
        return float(_ALARM_LEVELS[calm[0] if len(calm) else -1])


def calibrate(
    fit: Callable[[Bags, Sequence[str]], tuple[Model, Rows]], histories: Bags, names: Sequence[str]
) -> Thresholds:
    """Train on earlier visits and score later ones.

    Each fold of users in turn is kept out of the model and plays the strangers. Impostors whom a
    model has seen as negatives score lower than real strangers do, and would flatter the rate.
    """
    earlier = _earlier(histories)
    later, folds = histories.where(~earlier), min(len(names), max(2, math.ceil(120 / len(names))))
    owners: list[tuple[int, Per, Integers, Integers, Scores]] = []
    strangers: list[tuple[Integers, Scores]] = []
    for fold in range(folds):
        known = np.arange(len(names)) % folds != fold
        kept = [name for name, is_known in zip(names, known, strict=True) if is_known]
        training = histories.where(earlier).only(known)
        model, templates = fit(training, kept)
        scorer = model.scorer(templates, kept)
        for per in _PROBES:
            probes = later.cut(per)
            probes = probes.only(probes.sizes >= limits.PROBE_VISITS)
            scores, mine = scorer.compare(probes)[1], known[probes.owners]
            columns = np.cumsum(known)[probes.owners[mine]] - 1
            own = scores[np.flatnonzero(mine), columns]
            owners.append((fold, per, probes.owners[mine], probes.sizes[mine], own))
            strangers.append((np.repeat(probes.sizes[~mine], len(kept)), scores[~mine].ravel()))

    impostors = [_ladder(scores) for scores in _by_size(strangers)]
    genuine = _by_size([(sizes, scores) for *_, sizes, scores in owners])
    edges = [_at_rate(impostors[0], rate) for rate in _EVIDENCE_RATES]
    runs = [(users, scores) for _, per, users, _, scores in owners if per == WATCH_VISITS]
    streams = [scores[users == user] for users, scores in runs for user in np.unique(users)]
    evidence = _log_odds(np.searchsorted(edges, np.concatenate(streams)))
    alarms = sum(_count_alarms(evidence[np.searchsorted(edges, stream)]) for stream in streams)
    watched = WATCH_VISITS * sum(map(len, streams))
    return Thresholds(
        impostors,
        [float(np.quantile(scores, FALSE_REJECTS)) for scores in genuine],
        edges,
        evidence.tolist(),
        (1000 * _cautious(np.asarray(alarms)) / watched).tolist(),
    )


def own_lines(
    model: Model, history: Bags, name: str, others: Sequence[NDArray[np.void]]
) -> Lines | None:
    """Judge each of one user's days by their other days. None if they have too few."""
    days = history.cut("day")
    judged = days.sizes >= limits.PROBE_VISITS
    if judged.sum() < limits.OWN_DAYS:
        return None
    folds = np.where(judged, np.cumsum(judged) % _OWN_FOLDS, -1)
    rests = [history.where(np.repeat(folds != fold, days.sizes))[0] for fold in range(_OWN_FOLDS)]
    names = [name] * _OWN_FOLDS
    scorer = model.scorer(model.train(Bags.of_each(rests), names), names)
    scores = scorer.explain(days.only(judged), folds[judged])[0]
    # The i-th lowest of n scores has i / (n + 1) of later days below it.
    accept, reject = np.quantile(scores, [OWN_DAYS_CHALLENGED, FALSE_REJECTS], method="weibull")
    if others:  # too few to promise a rate, but enough to raise a line that they would pass
        theirs = Bags.of_each(others).cut("day")
        theirs = theirs.only(theirs.sizes >= limits.PROBE_VISITS)
        if len(theirs):
            accept = max(
                accept, np.quantile(scorer.explain(theirs, 0 * theirs.owners)[0], 0.95) + 2e-6
            )
    return Lines(float(accept) - 1e-6, float(reject) - 1e-6)  # a steady owner's days all tie


def _earlier(histories: Bags) -> NDArray[np.bool_]:
    """About the first 70% of each history, up to a midnight if that leaves enough on each side."""
    parts = []
    for user in range(len(histories)):
        days = histories[user]["second"] // DAY
        midnights = np.flatnonzero(np.diff(days)) + 1
        usable = midnights[np.minimum(midnights, len(days) - midnights) >= WATCH_VISITS]
        cut = usable[abs(usable - 0.7 * len(days)).argmin()] if len(usable) else 0.7 * len(days)
        parts.append(np.arange(len(days)) < cut)
    return np.concatenate(parts)


def _by_size(parts: list[tuple[Integers, Scores]]) -> list[Scores]:
    """The scores of each class of size; of all classes together for one that has too few."""
    sizes, scores = map(np.concatenate, zip(*parts, strict=True))
    classes = np.searchsorted(_SIZE_EDGES, sizes, side="right")
    found = [scores[classes == size] for size in range(len(_SIZE_EDGES) + 1)]
    return [part if len(part) >= _LEAST_SCORES else scores for part in found]


def _ladder(scores: Scores) -> list[float]:
    """Quantiles as far as the scores reach, and an exponential tail beyond."""
    top = np.sort(scores)[-max(_TAIL, len(scores) // 1000) :]
    last = len(top) / len(scores)
    beyond = top[0] + (top.mean() - top[0]) * np.log(last / _RATES)
    return np.where(last <= _RATES, np.quantile(scores, 1 - _RATES), beyond).tolist()


def _at_rate(ladder: list[float], rate: float) -> float:
    return float(np.interp(-math.log(rate), -np.log(_RATES), ladder))


def _log_odds(ranges: Integers) -> Scores:
    strangers = -np.diff([1, *_EVIDENCE_RATES, 0])
    owners = (np.bincount(ranges, minlength=len(strangers)) + 10 * strangers) / (len(ranges) + 10)
    return np.minimum.accumulate(np.log(strangers / owners))


def _cautious(alarms: Integers) -> Scores:
    """Counts with one more for doubt, which shrinks as the level rises past the last alarm."""
    quiet = _ALARM_LEVELS.take(np.count_nonzero(alarms), mode="clip")
    return alarms + np.minimum(1, quiet / _ALARM_LEVELS) ** 2


def _count_alarms(evidence: Scores) -> Integers:
    """Run the watch over one stream at every level at once."""
    sums, alarms = np.zeros(len(_ALARM_LEVELS)), np.zeros(len(_ALARM_LEVELS), np.int64)
    for step in evidence:
        sums = np.maximum(sums + step, 0)
        alarms += (raised := sums >= _ALARM_LEVELS)
        sums[raised] = 0
    return alarms
