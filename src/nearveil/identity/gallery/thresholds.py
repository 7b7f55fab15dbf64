"""From scores on held-back visits to thresholds that keep a stated error rate."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.work import Mapper
from nearveil.identity.bags import DAY, EARLIER_SHARE, Bags, Integers, Per, midnight_cut
from nearveil.identity.models import Scores, SparseRows, TemplateModel

FALSE_REJECTS = 0.1
"""The share of an owner's held-back probes that fall below the line of rejection."""
WATCH_VISITS = 25

_PROBES: tuple[Per, ...] = ("day", 15, WATCH_VISITS, 50, 200, "all")
_SIZE_EDGES = 30, 120
_RATES = np.geomspace(1, 1e-12, 97)
_EVIDENCE_RATES = 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.005
_ALARM_LEVELS = np.geomspace(1, 300, 60)
_LEAST_SCORES = 300
_ORDINARY_RATE = 0.05
_TAIL = 30

_Fit = Callable[[Bags, Sequence[str]], tuple[TemplateModel, SparseRows]]


class Lines(NamedTuple):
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
    """The alarms in a thousand of the owners' visits, at each of a ladder of evidence levels."""

    def lines(self, visits: int, false_accepts: float) -> Lines:
        size = size_class(visits)
        accept = _at_rate(self.impostors[size], false_accepts) + 1e-6  # strangers may tie on it
        # Where people differ widely, a low score for an owner may still be rare for a stranger.
        ordinary = _at_rate(self.impostors[size], _ORDINARY_RATE) + 1e-6
        return Lines(accept, min(accept, ordinary, self.owners[size]))

    def evidence_of(self, score: float) -> float:
        return self.evidence[np.searchsorted(self.evidence_edges, score)]

    def alarm_level(self, false_alarms: float) -> float:
        calm = np.flatnonzero(np.array(self.false_alarms) <= false_alarms)
        return float(_ALARM_LEVELS[calm[0] if len(calm) else -1])


class _Trial(NamedTuple):
    """The probes of one kind in one fold. Each side is their sizes and their scores."""

    per: Per
    users: Integers
    """The user behind each of the owners' probes."""
    owners: tuple[Integers, Scores]
    strangers: tuple[Integers, Scores]


def calibrate(fit: _Fit, histories: Bags, names: Sequence[str], mapper: Mapper) -> Thresholds:
    """Train on earlier visits and score later ones.

    Each fold of users in turn is kept out of the model and plays the strangers. Impostors whom a
    model has seen as negatives score lower than real strangers do, and would flatter the rate.
    """
    folds = min(len(names), max(2, math.ceil(120 / len(names))))
    knowns = [np.arange(len(names)) % folds != fold for fold in range(folds)]
    trials = [*chain.from_iterable(mapper(partial(_try, fit, histories, names), knowns))]

    impostors = [_ladder(scores) for scores in by_size([trial.strangers for trial in trials])]
    genuine = by_size([trial.owners for trial in trials])
    edges = [_at_rate(impostors[0], rate) for rate in _EVIDENCE_RATES]
    runs = [(trial.users, trial.owners[1]) for trial in trials if trial.per == WATCH_VISITS]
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


def _try(
    fit: _Fit, histories: Bags, names: Sequence[str], known: NDArray[np.bool_]
) -> list[_Trial]:
    """Fit the known users' earlier visits, and score everybody's later ones."""
    earlier, kept = _earlier(histories), [*compress(names, known)]
    model, templates = fit(histories.where(earlier).only(known), kept)
    scorer, later, trials = model.scorer(templates, kept), histories.where(~earlier), []
    for per in _PROBES:
        probes = later.cut(per)
        probes = probes.only(probes.sizes >= limits.PROBE_VISITS)
        scores, mine = scorer.compare(probes)[1], known[probes.owners]
        own = scores[np.flatnonzero(mine), np.cumsum(known)[probes.owners[mine]] - 1]
        strangers = np.repeat(probes.sizes[~mine], len(kept)), scores[~mine].ravel()
        trials.append(_Trial(per, probes.owners[mine], (probes.sizes[mine], own), strangers))
    return trials


def _earlier(histories: Bags) -> NDArray[np.bool_]:
    """Each history up to a midnight, if one leaves enough visits on each side."""
    each = np.split(histories.visits["second"] // DAY, histories.starts[1:-1])
    cuts = [midnight_cut(days, least=WATCH_VISITS) or EARLIER_SHARE * len(days) for days in each]
    return np.concatenate(
        [np.arange(len(days)) < cut for days, cut in zip(each, cuts, strict=True)]
    )


def size_class(visits: Any) -> Any:
    return np.searchsorted(_SIZE_EDGES, visits, side="right")


def by_size(parts: list[tuple[Integers, Scores]], least: int = _LEAST_SCORES) -> list[Scores]:
    """The scores of each class of size; of all classes together for one that has too few."""
    sizes, scores = map(np.concatenate, zip(*parts, strict=True))
    classes = size_class(sizes)
    found = [scores[classes == size] for size in range(len(_SIZE_EDGES) + 1)]
    return [part if len(part) >= least else scores for part in found]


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
