"""Assigns clusters to bands, so that the clusters which one query wants seldom form a cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.lattice.product import padded
from nearveil.search.fitting.items import chunks
from nearveil.search.routes.clusters.codebook import Codebook, Steering
from nearveil.search.routes.clusters.find import column_order
from nearveil.search.routes.clusters.graph import GROUND, Graph
from nearveil.search.routes.clusters.partition import Points
from nearveil.search.wire.arrays import Integers

_SAMPLES_A_CLUSTER = 24
_MOST_SAMPLES = 32_768
_WANTED = 32
_SWEEPS = 3
_SAME_ENDS = 4  # two rivals with both ends in common exclude each other; with one, they only might


@dataclass(frozen=True)
class Tier:
    """A group of clusters that share bands, all of one height."""

    rivals: sparse.csr_array
    """For each pair of clusters, a measure of how often the same query wants both."""
    height: int

    @classmethod
    def of(cls, codebook: Codebook, steering: Steering, points: Points, largest: int) -> Self:
        """Estimate the rivals by using a sample of the items as queries."""
        count = len(codebook.centres)
        sample = points[:: -(-len(points) // min(_SAMPLES_A_CLUSTER * count, _MOST_SAMPLES))]
        promises = (
            codebook.promise(sample[run].astype(np.float64), steering, np.ones(count))
            for run in chunks(len(sample), count)
        )
        wanted = np.vstack([np.argsort(-promise, axis=1)[:, :_WANTED] for promise in promises])
        depth = wanted.shape[1]
        worth, starts = np.tile(1 / (np.arange(depth) + 2), len(sample)), np.arange(len(sample) + 1)
        wishes = sparse.csr_array((worth, wanted.ravel(), starts * depth), (len(sample), count))
        rivals = sparse.csr_array(wishes.T @ wishes)
        return cls(rivals - sparse.diags_array(rivals.diagonal()), padded(int(largest), 0)[0])

    def ends(self, bands: int) -> Integers:
        """Give each cluster in turn the two vertices that its rivals use least."""
        rivals, count = self.rivals, self.rivals.shape[0]
        order = np.argsort(-rivals.sum(axis=1), kind="stable")
        ends = np.full((2, count), bands + 1)  # a vertex past the last holds those not yet joined
        # One cluster joins each band to the ground, so that every band can be reached.
        ends[:, order[count - bands :]] = [np.arange(1, bands + 1), [GROUND] * bands]
        degrees = np.bincount(ends.ravel(), minlength=bands + 2)
        for cluster in np.tile(order[: count - bands], _SWEEPS):
            np.subtract.at(degrees, ends[:, cluster], 1)
            own = slice(*rivals.indptr[cluster : cluster + 2])
            theirs, weights = ends[:, rivals.indices[own]], rivals.data[own]
            crowd = np.bincount(theirs.ravel(), np.tile(weights, 2), bands + 2) + 1e-9 * degrees
            first = crowd[:-1].argmin()
            beside = weights * (theirs == first).any(axis=0)
            crowd += _SAME_ENDS * np.bincount(theirs.ravel(), np.tile(beside, 2), bands + 2)
            crowd[first] = np.inf
            ends[:, cluster] = sorted([first, crowd[:-1].argmin()], reverse=True)
            np.add.at(degrees, ends[:, cluster], 1)
        return ends


@dataclass(frozen=True)
class Strand:
    """The clusters that have the same ends, and where their panel lies in the matrix."""

    ends: tuple[int, int]
    clusters: list[int]
    height: int
    place: tuple[int, int, int]
    """The panel's first column, and the first rows that it is added to and subtracted from."""

    def entries(self, rows: Sequence[NDArray[np.int8]]) -> NDArray[np.int8]:
        """Return the panel's entries, given the rows of each of its clusters."""
        return np.hstack([np.pad(own, ((0, self.height - len(own)), (0, 0))) for own in rows])


@dataclass(frozen=True)
class Wiring:
    heights: tuple[int, ...]
    ends: Integers

    @classmethod
    def of(cls, tiers: Sequence[Tier], bands: int) -> Self:
        """Give each tier this many bands, or one for each of its clusters if that is fewer."""
        wiring = cls((), np.empty((2, 0), np.int64))
        for tier in tiers:
            own = min(bands, tier.rivals.shape[0])
            wiring = wiring.extended((tier.height,) * own, tier.ends(own))
        return wiring

    def extended(self, heights: tuple[int, ...], ends: Integers) -> Self:
        """Add more bands and clusters. The new clusters' `ends` number the new bands from 1."""
        moved = ends + (ends != GROUND) * len(self.heights)
        return type(self)(self.heights + heights, np.hstack([self.ends, moved]))

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.ends, len(self.heights))

    @property
    def rows(self) -> int:
        return sum(self.heights)

    def strands(self, run: int) -> Iterator[Strand]:
        """Yield the strands in the order of their columns. Each cluster has `run` columns."""
        tops, column = [-1, 0, *np.cumsum(self.heights).tolist()], 0
        pairs = [(high, low) for high, low in self.ends.T.tolist()]
        for (high, low), members in groupby(column_order(self.ends).tolist(), pairs.__getitem__):
            clusters = list(members)
            yield Strand(
                (high, low), clusters, self.heights[high - 1], (column, tops[high], tops[low])
            )
            column += run * len(clusters)
