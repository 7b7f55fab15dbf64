"""Splits points into clusters of bounded size."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from nearveil.search.fitting.items import chunks
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats, squares

Points = NDArray[np.float32]

ROUNDS = 16
_SLACK = 1.04  # spare room, through which points move between clusters
_NEIGHBOURS = 48
_SHELL_RATIO = 1.2  # of lengths; shells of like lengths would only scatter neighbours
_LEAST_RUN = 2
_SAMPLE = 2048
_OUTLIER_DISTANCE = 8  # times the distance within which nine tenths of the points lie


def tiers(points: Points) -> list[Integers]:
    """Split off outliers, then their outliers. One far point would coarsen its whole cluster."""
    found, rows = [], np.arange(len(points))
    while len(rows):
        middle = np.median(points[rows[:: -(-len(rows) // _SAMPLE)]], axis=0)
        runs = chunks(len(rows), points.shape[1])
        distances = np.concatenate([squares(points[rows[run]] - middle) for run in runs])
        far = distances > _OUTLIER_DISTANCE**2 * np.quantile(distances, 0.9, method="lower")
        found.append(rows[~far])
        rows = rows[far]
    return found


def cluster(
    points: Points, rows: Integers, size: int, report: Callable[[int], None]
) -> list[Integers]:
    """Run k-means on these rows, with at most `size` in a cluster.

    Each cluster's rows are sorted.
    """
    count = 1 if len(rows) <= size else int(np.ceil(len(rows) * _SLACK / size))
    clusters = _bisect(points, rows, count, np.random.default_rng(0))
    sums = _sums(points, clusters)
    for done in range(ROUNDS if count > 1 else 0):
        report(done)
        clusters, sums = _refine(points, clusters, sums, size)
    report(ROUNDS)
    return [np.sort(members) for members in clusters]


def homes_of(clusters: list[Integers]) -> Integers:
    """Return the cluster of each item."""
    sizes = [len(members) for members in clusters]
    homes = np.empty(sum(sizes), np.int64)
    homes[np.concatenate(clusters)] = np.repeat(np.arange(len(sizes)), sizes)
    return homes


def centres_of(points: Points, clusters: list[Integers]) -> Points:
    return _means(_sums(points, clusters), clusters)


def _sums(points: Points, clusters: list[Integers]) -> Floats:
    return np.array([points.take(own, axis=0).sum(axis=0, dtype=np.float64) for own in clusters])


def _means(sums: Floats, clusters: list[Integers]) -> Points:
    return (sums / np.maximum([[len(own)] for own in clusters], 1)).astype(np.float32)


def neighbours(points: Points, most: int) -> tuple[Integers, Floats]:
    """Return each point's nearest points, itself first, and their squared distances."""
    centres = points.astype(np.float64)
    lengths, count = squares(centres), min(most, len(centres))
    nearest, distances = np.empty((len(centres), count), np.int64), np.empty((len(centres), count))
    for run in chunks(len(centres), len(centres)):
        apart = np.maximum(lengths[run, None] + lengths - 2 * centres[run] @ centres.T, 0)
        np.fill_diagonal(apart[:, run], -1)
        near = np.argpartition(apart, count - 1, axis=1)[:, :count]
        nearest[run] = np.take_along_axis(near, np.take_along_axis(apart, near, 1).argsort(1), 1)
        distances[run] = np.take_along_axis(apart, nearest[run], 1)
    return nearest, distances


def shells(points: Points, rows: Integers, size: int) -> list[Integers]:
    """Group rows by length, longest first. Long vectors have the largest dot product most often."""
    lengths = np.concatenate(
        [squares(points[rows[run]]) for run in chunks(len(rows), points.shape[1])]
    )
    order = np.argsort(-lengths, kind="stable")
    cuts, start, end = [], 0, size
    while 2 * end <= len(rows):
        if lengths[order[(start + end) // 2]] > _SHELL_RATIO**2 * lengths[order[2 * end - 1]]:
            cuts.append(start := end)
        end *= 2
    return np.split(rows[order], cuts)


def neighbours_together(points: Points, members: Integers) -> Integers:
    """Order a cluster's members so that a short run of them is close together.

    Every part is halved along the line between two of its far points, all parts at once.
    """
    own = points[members] - points[members[0]]
    bounds = np.array([0, len(members)])
    while np.diff(bounds).max() > _LEAST_RUN:
        parts = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        offsets = own - own[bounds[:-1]][parts]
        farthest = np.lexsort((np.einsum("ij,ij->i", offsets, offsets), parts))[bounds[1:] - 1]
        order = np.lexsort((np.einsum("ij,ij->i", offsets, offsets[farthest][parts]), parts))
        own, members = own[order], members[order]
        bounds = np.union1d(bounds, (bounds[:-1] + bounds[1:]) // 2)
    return members


def _bisect(points: Points, rows: Integers, count: int, rng: np.random.Generator) -> list[Integers]:
    """Split rows into `count` equal parts, by cutting across the line between two means."""
    if count == 1:
        return [rows]
    sample = points[rng.choice(rows, min(len(rows), _SAMPLE), replace=False)]
    middle, left = sample.mean(axis=0), count // 2
    sample -= middle
    direction = rng.standard_normal(len(middle), np.float32)
    cut = max(1, len(sample) * left // count)
    for _ in range(8):
        order = np.argpartition(sample @ direction, cut)
        direction = sample[order[cut:]].mean(axis=0) - sample[order[:cut]].mean(axis=0)
    runs = chunks(len(rows), len(middle))
    places = np.concatenate([(points.take(rows[run], axis=0) - middle) @ direction for run in runs])
    cut = len(rows) * left // count
    low, high = np.split(rows[np.argpartition(places, cut)], [cut])
    return _bisect(points, low, left, rng) + _bisect(points, high, count - left, rng)


def _refine(
    points: Points, clusters: list[Integers], sums: Floats, size: int
) -> tuple[list[Integers], Floats]:
    """Run one round of Lloyd's algorithm among neighbouring clusters, within the size limit.

    `sums` holds the sum of each cluster's points. Few points move, so it is updated from those.
    """
    centres = _means(sums, clusters)
    wishes, gains = [], []
    for members, near in zip(clusters, neighbours(centres, _NEIGHBOURS)[0], strict=True):
        # Measured from the cluster's own centre, float32 suffices however small the cluster is.
        others = centres[near] - centres[near[0]]
        offsets = points.take(members, axis=0)
        offsets -= centres[near[0]]
        gain = offsets @ others.T
        gain -= (squares(others) / 2).astype(np.float32)
        best = gain.argmax(axis=1)
        wishes.append(near[best])
        gains.append(gain[np.arange(len(best)), best])
    homes = np.repeat(np.arange(len(clusters)), [len(members) for members in clusters])
    labels = _admit(homes, np.concatenate(wishes), np.concatenate(gains), size)
    rows, moved, sums = np.concatenate(clusters), np.flatnonzero(labels != homes), sums.copy()
    if len(moved):
        for ends, sign in (homes[moved], -1), (labels[moved], 1):
            sums[np.unique(ends)] += sign * _sums(points, members_by_label(rows[moved], ends))
    return members_by_label(rows, labels), sums[np.bincount(labels, minlength=len(sums)) > 0]


def _admit(homes: Integers, wishes: Integers, gains: Points, size: int) -> Integers:
    """Move each point to its preferred cluster, then undo the least useful moves until all fit."""
    movers = np.flatnonzero(wishes != homes)
    movers = movers[np.lexsort((gains[movers], wishes[movers]))]
    labels, count = wishes.copy(), homes[-1] + 1
    excess = np.bincount(labels, minlength=count) - size
    while excess.max() > 0:
        targets = wishes[movers]
        places = np.arange(len(movers)) - np.searchsorted(targets, np.arange(count))[targets]
        refused = places < excess[targets]
        back, movers = movers[refused], movers[~refused]
        labels[back] = homes[back]
        excess += np.bincount(homes[back], minlength=count)
        excess -= np.bincount(wishes[back], minlength=count)
    return labels


def members_by_label(rows: Integers, labels: Integers) -> list[Integers]:
    """Group rows by label, in the order of the labels. Labels with no rows are left out."""
    counts = np.bincount(labels)
    narrow = labels.astype(np.min_scalar_type(len(counts)))  # NumPy radix-sorts up to 16 bits
    parts = np.split(rows[np.argsort(narrow, kind="stable")], np.cumsum(counts)[:-1])
    return [part for part in parts if len(part)]
