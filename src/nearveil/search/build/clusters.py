"""Choosing and building the layout of the `clusters` route.

Smaller clusters cost upload, since every cluster has columns in the query. More probes cost the
broker's time, since every candidate is a row of the fold. The size follows from a cost model, and
the number of probes is the least that reaches the recall when measured.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from nearveil.lattice.matrix import Matrix
from nearveil.lattice.product import TILE_ROWS
from nearveil.progress import Progress
from nearveil.search.build import partition
from nearveil.search.build.calibration import Calibration
from nearveil.search.build.items import Items
from nearveil.search.build.partition import Rows
from nearveil.search.build.quantise import Quantised
from nearveil.search.routes.clusters import BIAS_COLUMNS, Clusters

LEAST_CANDIDATES = 4096  # scoring fewer would save less than a millisecond
MOST_CANDIDATES = 262_144  # 2 GB of fold
_COLUMNS_PER_ROW = 64  # of a cluster, where upload and candidates cost about the same
_LEAST_SIZE = 16
_MOST_COLUMNS = 1 << 21


@dataclass(frozen=True)
class Layout:
    quantised: Quantised
    groups: list[Rows]
    """The clusters of each group."""
    recall: float
    lower_bound: float

    def describe(self) -> str:
        sizes = [len(members) for members in self.quantised.clusters]
        if len(self.groups) == len(sizes):
            return "every item is scored"
        return f"{len(sizes):,} clusters of up to {max(sizes):,} items, {len(self.groups):,} probed"

    def slots(self) -> Rows:
        """The item in each slot."""
        return np.concatenate([self.quantised.clusters[c] for c in np.concatenate(self.groups)])

    def build(self, progress: Progress) -> tuple[Clusters, Matrix]:
        quantised, order = self.quantised, np.concatenate(self.groups)
        matrix = Matrix.prepare(
            [quantised.block(group) for group in self.groups],
            quantised.query_bytes,
            lambda done, total: progress("Preparing the scan", done, total),
        )
        codebook = quantised.codebook
        scales = np.array([codebook.steps, codebook.radii, codebook.bias_steps], "<f4")
        route = Clusters(
            groups=tuple(len(group) for group in self.groups),
            sizes=np.array([len(quantised.clusters[c]) for c in order], "<u4").tobytes(),
            centres=codebook.centres[order].astype("<f4").tobytes(),
            stretches=codebook.stretches[order].tobytes(),
            scales=scales[:, order].tobytes(),
            product=matrix.product,
        )
        return route, matrix


def choose_layout(
    items: Items, calibration: Calibration, target: float, progress: Progress
) -> Layout:
    """The cheapest layout that reaches the target, or else the best that was found."""
    cells = len(items) * (items.space.width + BIAS_COLUMNS)
    size = TILE_ROWS * math.ceil(math.sqrt(cells / _COLUMNS_PER_ROW) / TILE_ROWS)
    tiers = partition.tiers(items.points)
    best = _fewest_probes(
        _layouts(items, tiers, size, calibration, progress), size, target, progress
    )
    # Where a few columns dwarf the rest, eight bits are too coarse. Smaller clusters refine them.
    while best.lower_bound < target and (size := size // 4) >= max(
        _LEAST_SIZE, cells / _MOST_COLUMNS
    ):
        finer = _fewest_probes(
            _layouts(items, tiers, size, calibration, progress), size, target, progress
        )
        if finer.lower_bound < min(target, best.lower_bound + 0.01):
            break
        best = finer
    return best


def _layouts(
    items: Items, tiers: list[Rows], size: int, calibration: Calibration, progress: Progress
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
        return Layout(
            quantised, groups, *calibration.recall(quantised.rehearse(groups, calibration))
        )

    return measure


def _fewest_probes(
    measure: Callable[[int], Layout], size: int, target: float, progress: Progress
) -> Layout:
    """Double the probes until the target is reached, then bisect."""
    rows = max(size, TILE_ROWS)
    high = -(-LEAST_CANDIDATES // rows)
    low, most = high - 1, min(MOST_CANDIDATES // rows, len(measure(high).quantised.clusters))
    while measure(high).lower_bound < target and high < most:
        progress("Measuring recall", int(100 * measure(high).recall), int(100 * target) + 1)
        low, high = high, min(2 * high, most)
        if measure(high).lower_bound < min(target, measure(low).lower_bound + 0.002):
            high = low  # more probes no longer help
            break
    while measure(high).lower_bound >= target and high - low > 1 + high // 64:
        middle = (low + high) // 2
        low, high = (low, middle) if measure(middle).lower_bound >= target else (middle, high)
    progress("Measuring recall", 1, 1)
    return measure(high)
