"""Finds the fewest bands, and the fewest vectors and fetches for each k, that reach the recall.

A band costs the broker memory and time, and the client little. A vector costs a whole upload. So
the usual searches get enough bands for one vector, and only larger ones send more.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.work import Progress
from nearveil.search.fitting.calibration import Calibration, lower_bound
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.promise import KS, USUAL_K, Trial
from nearveil.search.routes.clusters.codebook import Steering
from nearveil.search.routes.clusters.find import Effort
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.routes.clusters.rehearsal import Rehearsal, promise_for
from nearveil.search.routes.clusters.wiring import Tier, Wiring
from nearveil.search.wire.space import Floats

LEAST_CANDIDATES = 4096  # scoring fewer would save less than a millisecond
MOST_CANDIDATES = 262_144  # 2 GB of fold
_FILTER_CANDIDATES = 65_536  # filters may add this many, or as many again; then they add vectors
_NEARLY_ALL = 0.85  # of the clusters; the rest then add little
_OPTIMISMS = 0.0, -0.1, -0.05, 0.05, 0.1, 0.2, 0.4, 0.8
_CROWDINGS = 0.0, 0.01, 0.02, 0.04, 0.08, 0.16
_NOTHING_LEFT = 0.1  # of the loss that a trial allows; once probing loses less, more cannot help
_AD_RECALL = 0.93  # of each interest's best ad
_FETCH_GAIN = 0.002


@dataclass(frozen=True)
class Tuned:
    rehearsal: Rehearsal
    efforts: tuple[Effort, ...]
    findings: list[Finding]

    @property
    def shortfall(self) -> float:
        """The amount by which the worst finding misses its target, or 0."""
        return max(0.0, *(one.target - one.recall for one in self.findings))


def steer(quantised: Quantised, trials: Sequence[Trial]) -> Steering:
    """Choose the steering whose top-ranked clusters hold the most of the true best items."""
    probes = max(1, len(quantised.sizes) // 16)

    def held(steering: Steering, parts: list[Calibration]) -> float:
        total = 0.0
        for searches in parts:
            promise = promise_for(quantised, steering, searches)
            reached = promise >= np.partition(promise, -probes, axis=1)[:, [-probes]]
            total += sum(_reach(quantised, searches, reached, k).mean() for k in (USUAL_K, KS[-1]))
        return total

    parts = [searches for trial in trials if trial.ks == KS for searches in trial.parts]
    plain, filtered = ([s for s in parts if (s.passing is None) == is_plain] for is_plain in (1, 0))
    best = max((Steering(optimism) for optimism in _OPTIMISMS), key=lambda one: held(one, plain))
    crowded = (Steering(best.optimism, crowding) for crowding in _CROWDINGS)
    return max(crowded, key=lambda one: held(one, filtered))


def fewest_bands(
    start: Rehearsal, tiers: Sequence[Tier], trials: Sequence[Trial], progress: Progress
) -> Rehearsal:
    """Return the rehearsal with the fewest bands on which one vector serves k up to 10."""
    clusters, height = tiers[0].rivals.shape[0], tiers[0].height
    most = max(1, min(clusters, MOST_CANDIDATES // height))

    @lru_cache(maxsize=4)
    def with_bands(bands: int) -> Rehearsal:
        return replace(start, wiring=Wiring.of(tiers, bands))

    def enough_for(some: list[Trial], bands: int, most: int) -> int:
        for test in _could_keep, _keeps:  # the first is quick, and leaves the second little to do
            for done, trial in enumerate(some):
                progress("Measuring recall", done, len(some))
                ks = [k for k in trial.ks if k <= USUAL_K]
                bands = _least(
                    lambda n: all(test(with_bands(n), trial, k, 1) for k in ks),  # noqa: B023
                    bands,
                    most,
                )
        return bands

    bands = min(-(-LEAST_CANDIDATES // height), most)
    bands = enough_for([trial for trial in trials if not trial.has_rules], bands, most)
    room = min(most, bands + max(bands, _FILTER_CANDIDATES // height))
    bands = enough_for([trial for trial in trials if trial.has_rules], bands, room)
    return with_bands(clusters if clusters == most and bands >= _NEARLY_ALL * most else bands)


def tune(rehearsal: Rehearsal, trials: Sequence[Trial]) -> Tuned:
    """Give each k the fewest vectors and fetches that reach the target, or that still help."""
    wiring, efforts, vectors = rehearsal.wiring, [], 1
    bands, clusters = len(wiring.heights), len(rehearsal.quantised.sizes)
    room = limits.CANDIDATES // (bands * max(wiring.heights))
    room = min(room, limits.MESSAGE_BYTES // (8 * clusters * rehearsal.quantised.rows[0].shape[1]))
    most = max(1, min(limits.RANK_VECTORS, room, 2 * clusters // bands - 1))
    for k in KS:
        own = [trial for trial in trials if k in trial.ks]
        for test in _could_keep, _keeps:
            for trial in own:
                vectors = _least(lambda n: test(rehearsal, trial, k, n), vectors, most)  # noqa: B023
        fetches = max(fewest_fetches(rehearsal, trial, k, vectors) for trial in own)
        efforts.append(Effort(k, vectors, fetches - k))
    return Tuned(rehearsal, tuple(efforts), [*measure(rehearsal, efforts, trials)])


def measure(
    rehearsal: Rehearsal, efforts: Sequence[Effort], trials: Sequence[Trial]
) -> Iterator[Finding]:
    """Yield the recall of each trial for each k, with these efforts."""
    for effort in efforts:
        for trial in (trial for trial in trials if effort.k in trial.ks):
            fetches = effort.k + effort.spare_fetches
            recalls = _recalls(rehearsal, trial, effort.k, effort.vectors, fetches)
            yield trial.finding(effort.k, float(recalls.mean()))


def fewest_ad_vectors(rehearsal: Rehearsal, searches: Calibration, interests: int) -> int:
    """Return the fewest vectors that several interests can share and still find their best ads."""
    count = len(searches.queries) // interests
    if not count:
        return interests
    # A profile makes one interest of pages that are alike, so the less alike half is judged.
    points = searches.queries.points[: count * interests].reshape(count, interests, -1)
    likeness = np.triu(points @ points.swapaxes(1, 2), 1).max(axis=(1, 2))

    def suffice(vectors: int) -> bool:
        reached = rehearsal.reached_together(searches, interests, vectors)
        recalls = _reach(rehearsal.quantised, searches, reached, 1).reshape(count, interests)
        return bool(recalls[likeness <= np.median(likeness)].mean() >= _AD_RECALL)

    return _least(suffice, 1, interests)


def _could_keep(rehearsal: Rehearsal, trial: Trial, k: int, vectors: int) -> bool:
    """Tell whether the trial would pass if scores had no noise and every tie were found."""
    recalls = _probing_recalls(rehearsal, trial, k, vectors, forgive_ties=True)
    is_full = all(rehearsal.is_full(searches, k, vectors) for searches in trial.parts)
    return is_full and lower_bound(recalls) >= trial.target


def _keeps(rehearsal: Rehearsal, trial: Trial, k: int, vectors: int) -> bool:
    """Tell whether the trial reaches its target, or more probes could no longer help it."""
    loss = 1 - _probing_recalls(rehearsal, trial, k, vectors).mean()
    if loss <= _NOTHING_LEFT * (1 - trial.target):
        return True
    return lower_bound(_recalls(rehearsal, trial, k, vectors, k)) >= trial.target


def fewest_fetches(rehearsal: Rehearsal, trial: Trial, k: int, vectors: int) -> int:
    """Return how many columns of records a search for k hits must fetch to pass the trial."""
    if rehearsal.columns is None:
        return k

    def assured(fetches: int) -> float:
        return lower_bound(_recalls(rehearsal, trial, k, vectors, fetches))

    attainable = assured(limits.FETCHES)
    wanted = attainable if trial.is_strict else min(trial.target, attainable - _FETCH_GAIN)
    fetches = _least(lambda count: assured(count) >= wanted, k, limits.FETCHES)
    # A sample's worst search is a little easier than the worst of all.
    return min(fetches + trial.is_strict * (fetches // 2), limits.FETCHES)


def _recalls(rehearsal: Rehearsal, trial: Trial, k: int, vectors: int, fetches: int) -> Floats:
    return np.concatenate([rehearsal.recalls(part, k, vectors, fetches) for part in trial.parts])


def _probing_recalls(
    rehearsal: Rehearsal, trial: Trial, k: int, vectors: int, forgive_ties: bool = False
) -> Floats:
    quantised = rehearsal.quantised
    reached = ((part, rehearsal.reached(part, vectors)) for part in trial.parts)
    return np.concatenate([_reach(quantised, *pair, k, forgive_ties) for pair in reached])


def _reach(
    quantised: Quantised,
    searches: Calibration,
    reached: NDArray[np.bool_],
    k: int,
    forgive_ties: bool = False,
) -> Floats:
    """Return the share of each search's true best k that lies in the clusters that it probed."""
    best, exact = searches.best[: len(reached)], searches.best_similarities[: len(reached)]
    right = searches.is_right(exact, k)
    is_held = np.take_along_axis(reached, quantised.homes[best], 1)
    if forgive_ties and searches.depth > 1:  # past the list, any number may tie with its last
        is_held |= (exact == exact[:, -1:]) & (exact[:, -2:-1] == exact[:, -1:])
    return searches.shares((right & is_held).sum(axis=1), k)


def _least(suffices: Callable[[int], bool], low: int, most: int) -> int:
    """Return about the least sufficient number from `low` up, or `most` if none suffices."""
    high, step = low, 1 + low // 16
    while high < most and not suffices(high):
        low, high, step = high + 1, min(high + step, most), 2 * step
    while high - low > high // 32:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(middle) else (middle + 1, high)
    return high
