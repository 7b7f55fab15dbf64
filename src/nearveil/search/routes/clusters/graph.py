"""Chooses the clusters that one encrypted vector probes, and separates their scores.

A *band* is a run of rows of the broker's answer. Each cluster's scores are added to one band and
subtracted from another. So bands are the vertices of a graph, and clusters are its edges. One more
vertex, the *ground*, is never sent. A vector may probe any spanning tree: the scores of one of its
edges are the sum of all the bands that the edge cuts off from the ground, exactly, modulo 1.

The broker can time this code, so it takes the same steps for every query.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.search.wire.arrays import Integers, ordered
from nearveil.search.wire.space import Floats

GROUND = 0
"""The number of the ground vertex. The bands are numbered from 1."""
_CLAIMS_A_BAND = 3  # enough clusters to span the bands with


@dataclass(frozen=True)
class Trees:
    """One spanning tree for each search.

    Each array is shaped (searches, bands), in the order in which edges were added.
    """

    clusters: Integers
    children: Integers
    """The vertex that each cluster joined to the tree."""
    parents: Integers

    def sums_below(self, values: NDArray[Any]) -> NDArray[Any]:
        """For each edge, sum the values of the vertices that it separates from the ground.

        The values are shaped (searches, vertices, ...).
        """
        totals, every = values.copy(), np.arange(len(values))
        for children, parents in zip(self.children.T[::-1], self.parents.T[::-1], strict=True):
            totals[every, parents] += totals[every, children]
        return totals[every[:, None], self.children]

    @property
    def signs(self) -> Integers:
        """1 where a cluster is added to the subtree below it, and -1 where it is subtracted."""
        return np.sign(self.children - self.parents)


@dataclass(frozen=True)
class Probes:
    """The clusters that one vector of each search probes. The arrays are shaped like the trees'."""

    trees: Trees
    owners: Integers
    """The query for which each cluster is probed."""
    useful: NDArray[np.bool_]
    """This is false where a cluster only completes the tree.

    Such a cluster has no allowed item, or an earlier vector probed it.
    """


class Graph:
    """The graph of bands and clusters.

    `ends` is shaped (2, clusters). A cluster's scores are added to its first vertex, and subtracted
    from its second, which has the lower number.
    """

    def __init__(self, ends: Integers, bands: int) -> None:
        self.ends, self.bands = ends, bands
        self._touches = np.zeros((bands + 1, ends.shape[1]), np.bool_)
        self._touches[ends, np.arange(ends.shape[1])] = True

    def is_connected(self) -> bool:
        children = self.grow(np.zeros((1, self.ends.shape[1]))).children[0]
        return {*children.tolist()} == {*range(1, self.bands + 1)}

    def grow(self, weights: Floats) -> Trees:
        """Find the heaviest spanning tree for each row of cluster weights, by Prim's method."""
        keys, every = ordered(weights) | np.uint64(1), np.arange(len(weights))
        crossing = np.tile(self._touches[GROUND], (len(weights), 1))
        inside = np.tile(np.arange(self.bands + 1) == GROUND, (len(weights), 1))
        clusters, children = np.empty((2, len(weights), self.bands), np.int64)
        for step in range(self.bands):
            clusters[:, step] = best = (keys * crossing).argmax(axis=1)
            high, low = self.ends[:, best]
            children[:, step] = child = high + inside[every, high] * (low - high)
            inside[every, child] = True
            crossing ^= self._touches[child]
        return Trees(clusters, children, self.ends[:, clusters].sum(axis=0) - children)

    def probes(self, promise: Floats, vectors: int, wanted: int = 1) -> Iterator[Probes]:
        """Choose each vector's clusters by their promise, shaped (searches, queries, clusters).

        With enough vectors, each serves one of the `wanted` queries. With fewer, they are shared.
        """
        left, (searches, queries, _) = promise.copy(), promise.shape
        every = np.arange(searches)[:, None]
        for vector in range(vectors):
            if vectors >= queries:
                weights = left[:, vector % wanted]
                owners = np.full(weights.shape, vector % wanted)
            else:
                weights, owners = self._shared(left, wanted)
            trees = self.grow(weights)
            asked = every, owners[every, trees.clusters], trees.clusters
            yield Probes(trees, asked[1], left[asked] > -np.inf)
            left[asked] = -np.inf

    def _shared(self, promise: Floats, wanted: int) -> tuple[Floats, Integers]:
        """Let the queries take turns to claim their best free cluster.

        Returns each cluster's weight and the query that claimed it.
        """
        free, every = promise.copy(), np.arange(len(promise))
        weights = np.full(promise[:, 0].shape, -np.inf)
        owners = np.zeros(weights.shape, np.int64)
        for turn in range(min(_CLAIMS_A_BAND * self.bands, promise.shape[2])):
            best = free[:, turn % wanted].argmax(axis=1)
            is_free = free[every, turn % wanted, best] > -np.inf
            weights[every, best] = np.maximum(weights[every, best], -turn - 1e9 * ~is_free)
            owners[every, best] += is_free * (turn % wanted)
            free[every, :, best] = -np.inf
        return weights, owners
