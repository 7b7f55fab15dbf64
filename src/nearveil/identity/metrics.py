"""Rates of identification and authentication, with bootstrap intervals.

Scores are shaped (probes, users), and a higher score is a closer match. `truth` holds the column of
each probe's owner. A claim is accepted when its score reaches the threshold, but never at -inf.

One user's probes resemble each other, so an interval resamples whole users and not single probes.
The enrolled users stay fixed. The same seed gives every method the same resamples, so two methods'
resampled rates can be subtracted to get the interval of their difference.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearveil.core.checks import share, whole_number
from nearveil.core.rows import blocks
from nearveil.errors import InputError

RESAMPLES = 1_000
_GRID_STEPS = 250
_SWAPS = 4_000

Floats: TypeAlias = NDArray[np.float64]


class Estimate(NamedTuple):
    """A rate with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, replicates: Floats) -> "Estimate":
        low, high = np.quantile(replicates, [0.025, 0.975])
        return cls(float(value), float(min(low, value)), float(max(high, value)))


class OperatingPoint(NamedTuple):
    threshold: float
    far: float
    """The share of impostors' claims that are accepted."""
    frr: float
    """The share of genuine claims that are rejected."""


@dataclass(frozen=True, eq=False)
class ErrorCurve:
    """The two error rates at each threshold, from the highest, which accepts nothing, down."""

    thresholds: Floats
    far: Floats
    frr: Floats

    @property
    def equal_error_rate(self) -> float:
        """The rate at which the two cross, interpolated between neighbouring thresholds."""
        return _crossing(self.far, self.frr)

    def at_equal_error(self) -> OperatingPoint:
        """Return the threshold at which the two rates are closest."""
        return self._point(int(np.abs(self.far - self.frr).argmin()))

    def at_far(self, far: float) -> OperatingPoint:
        """Return the lowest threshold whose false-accept rate is at most `far`."""
        return self._point(int(np.searchsorted(self.far, share("far", far), "right")) - 1)

    def thinned(self, steps: int = _GRID_STEPS) -> "ErrorCurve":
        """Return a few hundred points that keep the curve's shape, even on a logarithmic axis."""
        evenly, rare = np.linspace(0, 1, steps), np.geomspace(1e-5, 0.1, steps // 2)
        places = np.searchsorted(self.far, np.concatenate([evenly, rare]))
        places = np.concatenate([places, np.searchsorted(1 - self.frr, evenly)])
        places = np.unique(np.minimum(places, len(self.far) - 1))
        return ErrorCurve(self.thresholds[places], self.far[places], self.frr[places])

    def _point(self, place: int) -> OperatingPoint:
        return OperatingPoint(*(float(v[place]) for v in (self.thresholds, self.far, self.frr)))


def top_k_credit(scores: ArrayLike, truth: ArrayLike, k: int = 1) -> Floats:
    """Return the chance that each probe's owner is in the top k, with ties broken at random."""
    table, owners = _checked(scores, truth)
    own = table[np.arange(len(table)), owners][:, None]
    room = whole_number("k", k) - (table > own).sum(axis=1)
    return np.clip(room / (table == own).sum(axis=1), 0, 1)


def user_means(values: ArrayLike, truth: ArrayLike) -> Floats:
    """Return the mean value of each user who has a probe, in the order of their columns."""
    owners = np.unique(truth, return_inverse=True)[1]
    return np.bincount(owners, np.asarray(values, np.float64)) / np.bincount(owners)


def mean_over_users(
    values: ArrayLike, truth: ArrayLike, *, resamples: int = RESAMPLES, seed: int = 0
) -> Estimate:
    """Return the mean of `user_means`, in which a user with many probes counts only once."""
    means = user_means(values, truth)
    return Estimate.of(means.mean(), resampled_means(means, resamples=resamples, seed=seed))


def resampled_means(means: Floats, *, resamples: int = RESAMPLES, seed: int = 0) -> Floats:
    """Return the mean of `user_means` in each bootstrap resample of the users."""
    draws = _draws(len(means), resamples, seed)
    return np.concatenate([counts @ means for counts in draws]) / len(means)


def lead_by_luck(first: Floats, second: Floats, *, seed: int = 0) -> float:
    """Return the chance that two equally good methods would differ as much as these two do.

    The arguments are each method's `user_means`. This is a paired, two-sided permutation test: it
    swaps the two results of users at random. Unlike an interval, it is valid for very few users.
    """
    gaps, rng, as_large = first - second, np.random.default_rng(seed), 0
    gaps = gaps[gaps != 0]
    for block in blocks(_SWAPS, len(gaps)):
        signs = 1 - 2 * rng.integers(0, 2, (block.stop - block.start, len(gaps)), np.int8)
        as_large += int(np.count_nonzero(np.abs(signs @ gaps) >= abs(gaps.sum()) - 1e-9))
    return (as_large + 1) / (_SWAPS + 1)


def genuine_and_impostor(scores: ArrayLike, truth: ArrayLike) -> tuple[Floats, Floats]:
    """Return each probe's score for its owner, and a row of its scores for everybody else."""
    table, owners = _checked(scores, truth)
    is_own = np.arange(table.shape[1]) == owners[:, None]
    return table[is_own], table[~is_own].reshape(len(table), table.shape[1] - 1)


def error_curve(genuine: ArrayLike, impostor: ArrayLike) -> ErrorCurve:
    """Return the ROC curve, with one threshold for all users."""
    own, others = (np.sort(np.asarray(s, np.float64), axis=None) for s in (genuine, impostor))
    if not (len(own) and len(others) and own[-1] < np.inf and others[-1] < np.inf):
        raise InputError("error rates need genuine and impostor scores, none of them NaN or +inf")
    values = np.unique(np.concatenate([own, others, [np.inf]]))
    thresholds = values[values > -np.inf]
    far = (len(others) - np.searchsorted(others, thresholds)) / len(others)
    return ErrorCurve(
        thresholds[::-1], far[::-1], np.searchsorted(own, thresholds)[::-1] / len(own)
    )


def resampled_errors(
    scores: ArrayLike,
    truth: ArrayLike,
    curve: ErrorCurve,
    point: OperatingPoint,
    *,
    resamples: int = RESAMPLES,
    seed: int = 0,
) -> tuple[Floats, Floats, Floats]:
    """Return the equal error rate, FAR and FRR in each bootstrap resample of the users.

    `curve` is the `error_curve` of these scores. FAR and FRR are taken at the point's threshold.
    """
    grid = np.unique([*curve.thinned().thresholds, point.threshold])
    owners = np.unique(truth, return_inverse=True)[1]
    own, others = (_accepted(some, owners, grid) for some in genuine_and_impostor(scores, truth))
    place, found = len(grid) - 1 - np.searchsorted(grid, point.threshold), []
    for counts in _draws(len(own), resamples, seed):
        genuine, impostor = counts @ own, counts @ others
        far, frr = impostor[:, :-1] / impostor[:, -1:], 1 - genuine[:, :-1] / genuine[:, -1:]
        found.append(np.array([list(map(_crossing, far, frr)), far[:, place], frr[:, place]]))
    equal, far, frr = np.concatenate(found, axis=1)
    return equal, far, frr


def _accepted(scores: Floats, owners: NDArray[np.int64], grid: Floats) -> Floats:
    """Count each owner's scores that reach each threshold. The last column counts them all."""
    width = len(grid) + 1
    missed = len(grid) - np.searchsorted(grid, scores.reshape(len(owners), -1), "right")
    cells = (missed + owners[:, None] * width).ravel()
    counts = np.bincount(cells, minlength=(owners.max() + 1) * width)
    return counts.reshape(-1, width).cumsum(axis=1, dtype=np.float64)


def _crossing(far: Floats, frr: Floats) -> float:
    # If scores of -inf keep the rates from crossing, this gives the lowest false-reject rate.
    return float(np.interp(0, far - frr, frr))


def _draws(users: int, resamples: int, seed: int) -> Iterator[Floats]:
    """Yield how often each user is drawn in each resample, for a block of resamples at a time."""
    counts = _all_draws(users, whole_number("resamples", resamples), seed)
    for block in blocks(resamples, users + 4 * _GRID_STEPS):
        yield counts[block].astype(np.float64)


@lru_cache(8)  # Every method and every rate uses the same draws.
def _all_draws(users: int, resamples: int, seed: int) -> NDArray[np.uint8]:
    rng, evenly = np.random.default_rng(seed), np.full(users, 1 / users)
    counts = np.empty((resamples, users), np.uint8)
    for block in blocks(resamples, users):
        counts[block] = rng.multinomial(users, evenly, block.stop - block.start)
    return counts


def _checked(scores: ArrayLike, truth: ArrayLike) -> tuple[Floats, NDArray[Any]]:
    table, owners = np.asarray(scores, np.float64), np.asarray(truth)
    if table.ndim != 2 or owners.shape != table.shape[:1] or owners.dtype.kind not in "iu":
        raise InputError(
            f"scores are shaped {table.shape} and truth {owners.shape}; "
            "give a row of scores and a column number for each probe"
        )
    if np.isnan(table).any() or ((owners < 0) | (owners >= table.shape[1])).any():
        raise InputError("a score is NaN, or a probe's owner has no column; leave such probes out")
    return table, owners
