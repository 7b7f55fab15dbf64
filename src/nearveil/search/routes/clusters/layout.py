"""Choosing and building the layout of the `clusters` route.

Smaller clusters cost upload, since every cluster has columns in the query. More probes cost the
broker's time, since every candidate is a row of the fold. The size follows from a cost model, and
the number of probes is the least that reaches the recall when measured.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from nearveil.core.work import Progress, Work
from nearveil.lattice.matrix import Matrix
from nearveil.lattice.panels import Kept, Panel, Place
from nearveil.lattice.product import TILE_ROWS, QueryBits, padded
from nearveil.lattice.ring import N
from nearveil.search.fitting.calibration import Calibration, Verdict
from nearveil.search.fitting.goal import Goal, Routed
from nearveil.search.fitting.items import Items
from nearveil.search.routes.clusters import partition
from nearveil.search.routes.clusters.find import BIAS_COLUMNS, RANK, Clusters, Codebook
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.wire.arrays import Integers

LEAST_CANDIDATES = 4096  # scoring fewer would save less than a millisecond
MOST_CANDIDATES = 262_144  # 2 GB of fold
_COLUMNS_PER_ROW = 36  # of a cluster, where upload and candidates cost about the same
_TEXT_WEIGHT = 1.5  # of upload: a request for ads sends each interest, but they share one pass
_NARROW_RECALL = 0.003
_NARROW_ERROR = 1.25
_ALIGNING = 0.1
_LEAST_SIZE = 16
_MOST_COLUMNS = 1 << 21


@dataclass(frozen=True)
class Layout:
    quantised: Quantised
    groups: list[Integers]
    """The clusters of each group."""
    bits: QueryBits
    verdict: Verdict

    def narrowed(self, calibration: Calibration, target: float) -> "Layout":
        """With 22-bit queries, if their noise costs next to nothing."""
        if self.bits != 24:
            return self
        wide, narrow = self.verdict, self.quantised.rehearse(self.groups, calibration, 22)
        keeps_recall = narrow.recall >= max(target, wide.recall - _NARROW_RECALL)
        keeps_scores = narrow.score_error <= _NARROW_ERROR * wide.score_error
        return replace(self, bits=22, verdict=narrow) if keeps_recall and keeps_scores else self

    def build(self, work: Work) -> Routed:
        quantised = self.quantised
        bands = [quantised.band(group) for group in self.groups]
        panels, rows = diagonal(bands)
        matrix = Matrix.prepare(panels, rows, self.bits, 1, work.called("Preparing the scan"))
        groups = [[quantised.clusters[number] for number in group] for group in self.groups]
        slots = np.concatenate([members for clusters in groups for members in clusters])
        set_sizes = None if quantised.set_sizes is None else quantised.set_sizes[slots]
        codebook = quantised.codebook.of(np.concatenate(self.groups))
        route = route_of(groups, codebook, matrix, set_sizes)
        return Routed(route, {RANK: matrix}, slots, describe(groups), self.verdict)


def diagonal(bands: Sequence[Any], old: Sequence[Place] = ()) -> tuple[list[Any], int]:
    """Panels along a diagonal, and their rows. A number stands for that panel of an old matrix."""
    panels: list[Panel | Kept] = []
    row = column = 0
    for band in bands:
        is_kept = isinstance(band, int)
        panels.append(Kept(band, column, row) if is_kept else Panel(band, column, row))
        rows, columns = old[band][:2] if is_kept else band.shape
        row, column = row + padded(rows, columns)[0], column + columns
    return panels, row


def route_of(
    groups: list[list[Integers]], codebook: Codebook, matrix: Matrix, set_sizes: Integers | None
) -> Clusters:
    """From the items of each cluster of each group. The codebook and sizes are in that order."""
    return Clusters(
        groups=tuple(map(len, groups)),
        heights=tuple(place.rows for place in matrix.places),
        sizes=np.array([len(own) for clusters in groups for own in clusters], "<u4").tobytes(),
        centres=codebook.centres.astype("<f4").tobytes(),
        stretches=codebook.stretches.tobytes(),
        scales=np.array([codebook.steps, codebook.radii, codebook.bias_steps], "<f8").tobytes(),
        product=matrix.product,
        set_sizes=b"" if set_sizes is None else _runs(set_sizes),
    )


def describe(groups: list[list[Integers]]) -> str:
    sizes = [len(members) for clusters in groups for members in clusters]
    if len(groups) == len(sizes):
        return "every item is scored"
    return f"{len(sizes):,} clusters of up to {max(sizes):,} items, {len(groups):,} probed"


def build_clusters(items: Items, calibration: Calibration, goal: Goal, work: Work) -> Routed:
    """Build the cheapest layout that reaches the goal's recall, or else the best that was found."""
    cells, tiers = len(items) * (items.space.width + BIAS_COLUMNS), partition.tiers(items.points)

    def layout_of(size: int) -> Layout:
        measure = _layouts(items, tiers, size, calibration, work.progress)
        return _fewest_probes(measure, size, goal.recall, work.progress)

    balance = _COLUMNS_PER_ROW / (_TEXT_WEIGHT if items.space.encoder else 1)
    size = TILE_ROWS * math.ceil(math.sqrt(cells / balance) / TILE_ROWS)
    if abs(size - N * round(size / N)) < _ALIGNING * size:
        size = N * round(size / N)  # bands then fill whole blocks, so an update prepares fewer
    best, smallest = layout_of(size), max(_LEAST_SIZE, cells / _MOST_COLUMNS)
    # Where a few columns dwarf the rest, eight bits are too coarse. Smaller clusters refine them.
    while best.verdict.lower_bound < goal.recall and (size := size // 4) >= smallest:
        finer = layout_of(size)
        if finer.verdict.lower_bound < min(goal.recall, best.verdict.lower_bound + 0.01):
            break
        best = finer
    return best.narrowed(calibration, goal.recall).build(work)


def _layouts(
    items: Items, tiers: list[Integers], size: int, calibration: Calibration, progress: Progress
) -> Callable[[int], Layout]:
    """Cluster once, and return the function that measures a number of probes."""

    def report(done: int) -> None:
        progress("Clustering", done, partition.ROUNDS)

    clustered = [partition.cluster(items.points, rows, size, report) for rows in tiers]
    quantised = Quantised.of(items, [members for tier in clustered for members in tier])
    firsts = np.cumsum([0, *map(len, clustered)])
    rivals = [partition.rivalry(c) for c in np.split(quantised.codebook.centres, firsts[1:-1])]

    @cache
    def measure(probes: int) -> Layout:
        dealt = zip(firsts, (partition.deal(tier, probes) for tier in rivals), strict=False)
        groups = [first + group for first, tier in dealt for group in tier]
        bits = quantised.query_bits
        return Layout(quantised, groups, bits, quantised.rehearse(groups, calibration, bits))

    return measure


def _fewest_probes(
    measure: Callable[[int], Layout], size: int, target: float, progress: Progress
) -> Layout:
    """Double the probes until the target is reached, then bisect."""

    def assured(probes: int) -> float:
        return measure(probes).verdict.lower_bound

    rows = max(size, TILE_ROWS)
    high = -(-LEAST_CANDIDATES // rows)
    low, most = high - 1, min(MOST_CANDIDATES // rows, len(measure(high).quantised.clusters))
    while assured(high) < target and high < most:
        progress("Measuring recall", int(100 * assured(high)), int(100 * target) + 1)
        low, high = high, min(2 * high, most)
        if assured(high) < min(target, assured(low) + 0.002):
            high = low  # more probes no longer help
            break
    while assured(high) >= target and high - low > 1 + high // 64:
        middle = (low + high) // 2
        low, high = (low, middle) if assured(middle) >= target else (middle, high)
    progress("Measuring recall", 1, 1)
    return measure(high)


def _runs(values: Integers) -> bytes:
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.array([starts, values[starts]], "<u4").tobytes()
