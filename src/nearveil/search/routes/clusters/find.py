"""The default route: one scan probes the nearest cluster of every group.

A group is a band of the matrix. Each of its clusters owns a run of columns, and an item is a row
there: its residual from the cluster's centre in int8, then a bias in two bytes. The client writes
its query into the columns of one cluster per group, and zeros everywhere else. For an item x,

    similarity(q, x) ≈ similarity(q, centre) + (q - pivot) · residual + bias,

where the pivot is the centre, and the bias makes this exact at q = x. Rounding errors so shrink
with the distance to the query, where they matter. For the dot metric, pivot and bias are zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.rows import unit_rows
from nearveil.lattice.packing import to_words
from nearveil.lattice.product import Product
from nearveil.lattice.query import Cipher
from nearveil.lattice.ring import centred
from nearveil.search.searcher.choice import Plan
from nearveil.search.wire.arrays import Candidates, Integers, Scorer, read_array
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.space import Floats, Metric, Space, squares
from nearveil.search.wire.steps import Steps

RANK = "rank"
BIAS_COLUMNS = 2
BIAS_LIMIT = 127 * 256
_BEST_POSSIBLE = {"l2": 0.0, "dot": np.inf}


def similarity(metric: Metric, points: Floats, others: Floats) -> Floats:
    """Of paired rows: their dot product, or for l2 minus half their squared distance."""
    if metric == "l2":
        return -squares(points - others) / 2
    return np.asarray(np.einsum("...i,...i", points, others))


def jaccard(cosines: Floats, points: Floats, query_sizes: Any, item_sizes: Integers) -> Floats:
    """Jaccard indices, from the cosines between the points of sets and from the sets' sizes."""
    shared = cosines * np.sqrt(squares(points) * query_sizes * item_sizes)
    return shared / np.maximum(query_sizes + item_sizes - shared, 1)


def precise(metric: Metric, points: NDArray[np.floating]) -> Floats:
    """Points in float64, back on the sphere if they belong there: float32 blurs small angles."""
    wide = points.astype(np.float64)
    return wide if metric in ("l2", "dot") else unit_rows(wide)


@dataclass(frozen=True)
class Aim:
    """How to ask some clusters, and how to read their answers. Each array has a row per cluster."""

    weights: Floats
    """In turns."""
    spans: Floats
    """The difference in similarity that one turn stands for."""
    middle_turns: Floats
    middle_similarities: Floats

    def read(self, turns: Floats, rows: Integers) -> Floats:
        """The similarities that answers stand for, given the row of the aim that each is to."""
        offsets = centred(turns - self.middle_turns[rows])
        return self.middle_similarities[rows] + offsets * self.spans[rows]


@dataclass(frozen=True)
class Codebook:
    """What turns a query into weights for a cluster's columns. Each array has a row per cluster."""

    metric: Metric
    centres: NDArray[np.float32]
    stretches: NDArray[np.uint8]
    steps: Floats
    """Times its column's stretch, the unit of a residual."""
    radii: Floats
    """The length of the longest residual."""
    bias_steps: Floats

    def of(self, clusters: Integers) -> "Codebook":
        return Codebook(self.metric, *(array[clusters] for array in self._arrays()))

    @staticmethod
    def joined(parts: Sequence["Codebook"]) -> "Codebook":
        columns = zip(*(part._arrays() for part in parts), strict=True)
        return Codebook(parts[0].metric, *map(np.concatenate, columns))

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.centres, self.stretches, self.steps, self.radii, self.bias_steps

    @cached_property
    def _anchors(self) -> Floats:
        return precise(self.metric, self.centres)

    @cached_property
    def _handicaps(self) -> Floats:
        return squares(self._anchors) * (0.5 if self.metric == "l2" else 0)

    def promise(self, points: Floats) -> Floats:
        """How well each cluster suits each point; higher is better."""
        return points @ self._anchors.T - self._handicaps

    def aim(self, points: Floats, clusters: Integers) -> Aim:
        """Weigh the columns of each cluster for the point that is paired with it."""
        points, anchors = precise(self.metric, points), self._anchors[clusters]
        offsets = points - (0 * anchors if self.metric == "dot" else anchors)
        steps = self.steps[clusters, None] * self.stretches[clusters]
        bias_steps = self.bias_steps[clusters]
        weights = np.hstack([offsets * steps, np.outer(bias_steps, [256, 1])])

        # The noise is a share of the span, so the span is only what the similarities can reach.
        bases = similarity(self.metric, points, anchors)
        reach = np.sqrt(squares(offsets)) * self.radii[clusters]
        lowest = -reach - bias_steps * BIAS_LIMIT
        highest = np.minimum(reach, _BEST_POSSIBLE.get(self.metric, 1) - bases)
        spans, middles = np.maximum((highest - lowest) / 0.96, 1e-200), (highest + lowest) / 2
        return Aim(weights / spans[:, None], spans, middles / spans, bases + middles)


class Clusters(msgspec.Struct, frozen=True, dict=True, tag="clusters", tag_field="name"):
    groups: tuple[Annotated[int, msgspec.Meta(ge=1)], ...]
    """How many clusters each group has. Clusters are numbered group after group."""
    heights: tuple[Annotated[int, msgspec.Meta(ge=1, le=limits.CANDIDATES)], ...]
    """The rows of each group's band."""
    sizes: bytes
    """Uint32: the items of each cluster. Slots are numbered cluster after cluster."""
    centres: bytes
    """Float32, (clusters, width)."""
    stretches: bytes
    """Uint8, (clusters, width)."""
    scales: bytes
    """Float64, (3, clusters): the steps, radii and bias steps of the codebook."""
    product: Product
    set_sizes: bytes
    """For jaccard, uint32, (2, runs): the first slot of each run of items, and their size."""

    def open(self, space: Space, items: int) -> "ClusterFinder":
        return ClusterFinder(self, space, items)

    def products(self, vectors: int) -> dict[str, tuple[Product, int]]:
        """The product of each step before the fetch, and the most vectors in one request."""
        return {RANK: (self.product, vectors)}

    def round_trips(self, vectors: int) -> list[tuple[int, int]]:
        """The bytes sent and received in each round trip before the fetch."""
        return [(self.product.request_size(vectors), self.product.reply_size(vectors))]

    def cluster_sizes(self) -> Integers:
        return read_array(self.sizes, "<u4", sum(self.groups)).astype(np.int64)

    def numbers(self) -> list[Integers]:
        """The clusters of each group."""
        return np.split(np.arange(sum(self.groups), dtype=np.int64), np.cumsum(self.groups)[:-1])

    def codebook(self, space: Space) -> Codebook:
        count = sum(self.groups)
        centres = read_array(self.centres, "<f4", count, space.width)
        scales = read_array(self.scales, "<f8", 3, count)
        if not ((scales > 0) & (scales < 1e30)).all():
            raise ValueError("a scale is out of range")
        stretches = read_array(self.stretches, "u1", count, space.width)
        return Codebook(space.metric, centres, stretches, *scales)


class ClusterFinder:
    """Scores candidates in one round trip. A layout that does not add up is a ValueError."""

    hardest = None  # its scoring takes an even time

    def __init__(self, route: Clusters, space: Space, items: int) -> None:
        self._sizes, self._codebook = route.cluster_sizes(), route.codebook(space)
        self._groups, self._run = route.numbers(), space.width + BIAS_COLUMNS
        self._firsts = np.cumsum([0, *route.groups[:-1]], dtype=np.int64)
        shapes = np.array([route.heights, np.multiply(route.groups, self._run)], np.int64).T
        fills = shapes.sum(axis=0).tolist() == [route.product.rows, route.product.columns]
        least = np.array([self._sizes[group].max() for group in self._groups])
        if not fills or (least > shapes[:, 0]).any() or self._sizes.min() < 1:
            raise ValueError("the clusters do not fit the matrix")
        if self._sizes.sum() != items:
            raise ValueError("the clusters do not hold the items")
        if route.product.rows > limits.CANDIDATES:
            raise ValueError(f"a search would score more than {limits.CANDIDATES:,} items")
        first_rows, self._first_columns = (np.cumsum(shapes, axis=0) - shapes).T
        self._row_groups = np.repeat(np.arange(len(shapes)), shapes[:, 0].astype(np.intp))
        self._row_places = np.arange(route.product.rows) - first_rows[self._row_groups]
        runs = max(1, len(route.set_sizes) // 8) if space.metric == "jaccard" else 0
        self._set_sizes = read_array(route.set_sizes, "<u4", 2, runs).astype(np.int64)
        self._first_slots = np.cumsum(self._sizes) - self._sizes
        self._space, self._cipher = space, Cipher(route.product)

    def find(self, channel: Channel, queries: Floats, plan: Plan, k: int) -> Steps[Scorer]:
        """Score the candidates of each query. No probe is spent on a cluster with none allowed."""
        points = np.array([self._space.point(query) for query in queries])
        promise = self._codebook.promise(points)
        if (allowed := plan.allowed) is not None:
            useful = np.add.reduceat(allowed, self._first_slots.astype(np.intp), dtype=np.int32) > 0
            promise += np.array([-np.inf, 0]).take(useful.view(np.uint8))
        probed = probes(promise, self._groups)
        aims = [self._codebook.aim(*pair) for pair in zip(points, probed, strict=True)]
        starts = self._first_columns + (probed - self._firsts) * self._run
        vectors = np.zeros((len(queries), self._cipher.product.columns), np.uint32)
        for vector, own, aim in zip(vectors, starts, aims, strict=True):
            vector[own[:, None] + np.arange(self._run)] = to_words(aim.weights)

        turns = yield from channel.product(RANK, self._cipher, vectors)

        # Every row is read, even past its cluster's end. The broker chooses the sizes, so work
        # that followed them would show in the delay before the fetch.
        group, row = self._row_groups, self._row_places
        slots = self._first_slots[probed].take(group, axis=1) + row
        similarities = np.array(
            [aim.read(own, group) for aim, own in zip(aims, turns, strict=True)]
        )
        if self._space.metric == "jaccard":
            firsts, sizes = self._set_sizes
            item_sizes = sizes[np.searchsorted(firsts, slots, side="right") - 1]
            asked = squares(queries)[:, None]
            similarities = jaccard(similarities, points[:, None], asked, item_sizes)
        filled = row < self._sizes[probed].take(group, axis=1)
        similarities += np.array([-np.inf, 0]).take(filled.view(np.uint8))
        return lambda: Candidates(slots, similarities)


def probes(promise: Floats, groups: list[Integers]) -> Integers:
    """For each point, the most promising cluster of every group."""
    return np.stack([group[promise[:, group].argmax(axis=1)] for group in groups], axis=1)
