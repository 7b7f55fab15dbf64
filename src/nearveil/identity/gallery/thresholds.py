"""Calibration: turning scores on held-back visits into thresholds that keep a stated error rate."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress, takewhile
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.work import Mapper
from nearveil.identity.bags import (
    DAY,
    EARLIER_SHARE,
    SITTING_VISITS,
    Bags,
    Integers,
    Per,
    day_count,
    midnight_cut,
)
from nearveil.identity.models import ProbeScorer, Scores, SparseRows, TemplateModel
from nearveil.identity.monitor.evidence import Baseline, busiest_new_hosts, distinct, suspicion
from nearveil.identity.templates.contrast import ContrastScorer

FALSE_REJECTS = 0.1
"""The share of owners' held-back probes that score below the threshold for rejection."""

_PROBES: tuple[Per, ...] = ("day", 15, 25, 50, 200, "all")
_DAY_RUNS = 2, 3, 5, 10
_MOST_RUN_DAYS = 30
_SIZE_EDGES = 30, 120
_RATES = np.geomspace(1, 1e-12, 97)
_FOLDS_TIMES_USERS = 120  # a small background needs more folds, to keep most users in each model
_LEAST_HELD_BACK = 25
_LEAST_SCORES = 300
_ORDINARY_RATE = 0.05
_TAIL = 30

_Fit = Callable[[Bags, Sequence[str]], tuple[TemplateModel, SparseRows]]


class Lines(NamedTuple):
    accept: float
    reject: float


class Thresholds(msgspec.Struct, frozen=True):
    """The thresholds of a gallery with a background. Probes have three classes, by size."""

    impostors: list[list[float]]
    """For each class, the score that strangers exceed at each of the rates in `_RATES`."""
    owners: list[float]
    """For each class, the score that owners fall below at the rate `FALSE_REJECTS`."""
    baseline: Baseline | None = None
    """What the monitor compares sittings with. A gallery of format 1 has none."""

    habits: list[list[float]] = []
    """The same as `impostors`, for probes of at least each number of days in `_DAY_RUNS`."""

    def lines(self, visits: int, false_accepts: float, days: int = 1) -> Lines:
        """Return the thresholds for a probe of this many visits and days.

        A stranger is less likely to score well by chance over several days, so those need less.
        """
        size = size_class(visits)
        ladders = [self.impostors[size], *self.habits[: bisect(_DAY_RUNS, days)]]
        accept = _at_rate(ladders[-1], false_accepts) + 1e-6  # strangers may tie on it
        # Where people differ widely, a low score for an owner may still be rare for a stranger.
        ordinary = _at_rate(self.impostors[size], _ORDINARY_RATE) + 1e-6
        return Lines(accept, min(accept, ordinary, self.owners[size]))


class _Trial(NamedTuple):
    """The results for one kind of probe in one fold, as pairs of sizes and scores."""

    owners: tuple[Integers, Scores]
    strangers: tuple[Integers, Scores]


class _Fold(NamedTuple):
    trials: list[_Trial]
    days: tuple[Scores, Integers, Integers]
    """For each owner's day: its worst sitting, its visits, and its most to one new host."""
    is_standard: bool
    runs: list[Scores]
    """The strangers' scores for runs of each number of days."""


def calibrate(fit: _Fit, histories: Bags, names: Sequence[str], mapper: Mapper) -> Thresholds:
    """Train on earlier visits and score later ones.

    Each fold of users in turn is kept out of the model and plays the strangers. Impostors whom a
    model has seen as negatives score lower than real strangers do, and would flatter the rate.
    """
    folds = min(len(names), max(2, math.ceil(_FOLDS_TIMES_USERS / len(names))))
    knowns = [np.arange(len(names)) % folds != fold for fold in range(folds)]
    tried = [*mapper(partial(_try, fit, histories, names), knowns)]
    trials = [trial for fold in tried for trial in fold.trials]
    impostors = [_ladder(scores) for scores in by_size([trial.strangers for trial in trials])]
    genuine = by_size([trial.owners for trial in trials])
    days = map(np.concatenate, zip(*(fold.days for fold in tried), strict=True))
    worst, visits, floods = days
    runs = map(np.concatenate, zip(*(fold.runs for fold in tried), strict=True))
    return Thresholds(
        impostors,
        [float(np.quantile(scores, FALSE_REJECTS)) for scores in genuine],
        Baseline.of(worst, visits, floods, tried[0].is_standard),
        [_ladder(scores) for scores in takewhile(lambda run: len(run) >= _LEAST_SCORES, runs)],
    )


def _try(fit: _Fit, histories: Bags, names: Sequence[str], known: NDArray[np.bool_]) -> _Fold:
    """Fit the known users' earlier visits, and score everybody's later ones."""
    earlier, kept = _earlier(histories), [*compress(names, known)]
    learnt = histories.where(earlier).only(known)
    model, templates = fit(learnt, kept)
    scorer, later, trials = model.scorer(templates, kept), histories.where(~earlier), []
    for per in _PROBES:
        probes = later.cut(per)
        probes = probes.only(probes.sizes >= limits.PROBE_VISITS)
        scores, mine = scorer.threshold_scores(probes), known[probes.owners]
        own = scores[np.flatnonzero(mine), np.cumsum(known)[probes.owners[mine]] - 1]
        strangers = np.repeat(probes.sizes[~mine], len(kept)), scores[~mine].ravel()
        trials.append(_Trial((probes.sizes[mine], own), strangers))
    days = _owners_days(scorer, learnt, later.only(known))
    if not isinstance(scorer, ContrastScorer):
        return _Fold(trials, days, False, [])
    return _Fold(
        trials, days, True, _strangers_runs(scorer, histories.only(~known), learnt.last_seconds)
    )


def _strangers_runs(scorer: ContrastScorer, strangers: Bags, ends: Integers) -> list[Scores]:
    """Score runs of strangers' days, for each length in `_DAY_RUNS`.

    A run is scored only by templates that end before it, as a real probe is. People are more alike
    within the same weeks, when they share news and tasks.
    """
    days = strangers.cut("day")
    days = days.only(days.sizes >= limits.PROBE_VISITS)
    from_last = np.searchsorted(days.owners, days.owners, side="right") - 1 - np.arange(len(days))
    found = []
    for length in _DAY_RUNS:
        whole = np.bincount(days.owners)[days.owners] // length * length
        kept = days.only(from_last < np.minimum(whole, _MOST_RUN_DAYS))
        runs = Bags(kept.visits, kept.starts[::length], kept.owners[::length])
        is_later = runs.visits["second"][runs.starts[:-1], None] > ends
        found.append(scorer.compare_habits(runs)[is_later] if len(runs) else np.empty(0))
    return found


def _owners_days(
    scorer: ProbeScorer, learnt: Bags, later: Bags
) -> tuple[Scores, Integers, Integers]:
    """Judge each user's later visits as the monitor would."""
    sittings = Bags.of_each([distinct(later[user]) for user in range(len(later))]).sittings()
    sittings = sittings.only(sittings.sizes >= SITTING_VISITS)
    if not len(sittings):
        return np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64)
    users = sittings.owners
    lengths = np.array([day_count(learnt[user]) for user in range(len(learnt))])
    found = suspicion(scorer, sittings, users, lengths[users], learnt.last_seconds[users])
    floods = busiest_new_hosts(sittings, learnt)
    firsts = np.flatnonzero(
        np.diff(users, prepend=-1) | np.diff(sittings.last_seconds // DAY, prepend=0)
    )
    return (
        np.maximum.reduceat(found, firsts),
        np.add.reduceat(sittings.sizes, firsts),
        np.maximum.reduceat(floods, firsts),
    )


def _earlier(histories: Bags) -> NDArray[np.bool_]:
    """Mark the visits to train on: those up to a midnight, if one leaves enough on each side."""
    each = np.split(histories.visits["second"] // DAY, histories.starts[1:-1])
    cuts = [
        midnight_cut(days, least=_LEAST_HELD_BACK) or EARLIER_SHARE * len(days) for days in each
    ]
    return np.concatenate(
        [np.arange(len(days)) < cut for days, cut in zip(each, cuts, strict=True)]
    )


def size_class(visits: Any) -> Any:
    return np.searchsorted(_SIZE_EDGES, visits, side="right")


def by_size(parts: list[tuple[Integers, Scores]], least: int = _LEAST_SCORES) -> list[Scores]:
    """Return the scores of each size class. A class that has too few gets all the scores."""
    sizes, scores = map(np.concatenate, zip(*parts, strict=True))
    classes = size_class(sizes)
    found = [scores[classes == size] for size in range(len(_SIZE_EDGES) + 1)]
    return [part if len(part) >= least else scores for part in found]


def _ladder(scores: Scores) -> list[float]:
    """Return the score at each rate, from quantiles and then from an exponential tail."""
    top = np.sort(scores)[-max(_TAIL, len(scores) // 1000) :]
    last = len(top) / len(scores)
    beyond = top[0] + (top.mean() - top[0]) * np.log(last / _RATES)
    return np.where(last <= _RATES, np.quantile(scores, 1 - _RATES), beyond).tolist()


def _at_rate(ladder: list[float], rate: float) -> float:
    return float(np.interp(-math.log(rate), -np.log(_RATES), ladder))
