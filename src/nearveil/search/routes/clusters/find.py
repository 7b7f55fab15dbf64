"""The client's half of the default route, in which one scan scores the most promising clusters.

Every cluster owns a run of columns. The client writes its query into those of the clusters that it
probes, and zeros everywhere else. `codebook` says what it writes, and `graph` which clusters one
vector can probe.
"""

from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.lattice.packing import to_words
from nearveil.lattice.product import TILE_ROWS, Product
from nearveil.lattice.query import Cipher
from nearveil.search.routes.clusters.codebook import BIAS_COLUMNS, Aim, Codebook, Steering, jaccard
from nearveil.search.routes.clusters.graph import Graph, Probes
from nearveil.search.wire.arrays import Candidates, Integers, barring, read_array
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.route import Asking, Route, Scorer
from nearveil.search.wire.space import Floats, Space, squares
from nearveil.search.wire.steps import Steps
from nearveil.search.wire.traits import at_slots

RANK = "rank"
_MOST_CELLS = 1 << 27  # of any table that the client makes from a manifest
_FEWEST_LANDMARKS = 16  # fewer say too little of what a catalogue holds

_Vectors = Annotated[int, msgspec.Meta(ge=1, le=limits.RANK_VECTORS)]
_Height = Annotated[int, msgspec.Meta(gt=0, multiple_of=TILE_ROWS)]


class Effort(msgspec.Struct, frozen=True, array_like=True):
    """The vectors and fetches that a search for k hits uses, whatever its query and filter."""

    k: Annotated[int, msgspec.Meta(ge=1, le=limits.HITS)]
    vectors: _Vectors
    spare_fetches: Annotated[int, msgspec.Meta(ge=0, le=limits.FETCHES)]
    """The number of columns of records to read beyond k, so that vectors can rank close items."""


class Clusters(Route, frozen=True, tag="clusters"):
    heights: Annotated[tuple[_Height, ...], msgspec.Meta(min_length=1)]
    """The number of rows in each band."""
    ends: bytes
    """Uint16, (2, clusters): the two vertices of each cluster, the higher first."""
    sizes: bytes
    """Uint32: the number of items in each cluster. Slots are numbered cluster after cluster."""
    centres: bytes
    """Float32, (clusters, width)."""
    stretches: bytes
    """Uint8, (clusters, width)."""
    scales: bytes
    """Float64, (3, clusters): the steps, radii and bias steps of the codebook."""
    set_sizes: bytes
    """For jaccard, uint32, (2, runs): the first slot of each run of items, and their size."""
    steering: Steering
    efforts: Annotated[tuple[Effort, ...], msgspec.Meta(min_length=1, max_length=limits.HITS)]
    """The efforts by rising k.

    A search takes the first whose k is large enough, or else the last.
    """
    ad_vectors: _Vectors
    """The fewest vectors in a request for ads, whose interests share them."""
    product: Product

    def open(self, space: Space, items: int) -> "ClusterFinder":
        return ClusterFinder(self, space, items)

    def products(self) -> dict[str, tuple[Product, int]]:
        most = max(self.ad_vectors, *(effort.vectors for effort in self.efforts))
        return {RANK: (self.product, most)}

    def round_trips(self, k: int, queries: int) -> list[tuple[int, int]]:
        vectors = self.vectors(k, queries)
        return [(self.product.request_size(vectors), self.product.reply_size(vectors))]

    def vectors(self, k: int, queries: int) -> int:
        """Return how many encrypted vectors a search sends."""
        return max(self._effort(k).vectors, self.ad_vectors if queries > 1 else 1)

    def fetches(self, k: int) -> int:
        fewer_hits = (one.k + one.spare_fetches for one in self.efforts if one.k < k)
        return min(max([k + self._effort(k).spare_fetches, *fewer_hits]), limits.FETCHES)

    def landmarks(self, space: Space) -> Floats | None:
        centres = read_array(self.centres, "<f4", self.count, space.width)
        return centres.astype(np.float64) if self.count >= _FEWEST_LANDMARKS else None

    @property
    def count(self) -> int:
        return len(self.sizes) // 4

    def cluster_sizes(self) -> Integers:
        return read_array(self.sizes, "<u4", self.count).astype(np.int64)

    @cached_property
    def graph(self) -> Graph:
        ends = read_array(self.ends, "<u2", 2, self.count).astype(np.int64)
        bands = len(self.heights)
        if not ((ends[1] < ends[0]) & (ends[0] <= bands)).all() or bands * self.count > _MOST_CELLS:
            raise ValueError("the clusters do not fit the bands")
        if not (graph := Graph(ends, bands)).is_connected():
            raise ValueError("a band cannot be reached")
        return graph

    def codebook(self, space: Space) -> Codebook:
        centres = read_array(self.centres, "<f4", self.count, space.width)
        scales = read_array(self.scales, "<f8", 3, self.count)
        if not ((scales >= 1e-200) & (scales < 1e30)).all():
            raise ValueError("a scale is out of range")
        stretches = read_array(self.stretches, "u1", self.count, space.width)
        return Codebook(space.metric, centres, stretches, *scales)

    def _effort(self, k: int) -> Effort:
        return next((effort for effort in self.efforts if effort.k >= k), self.efforts[-1])


def column_order(ends: Integers) -> Integers:
    """Return the clusters in the order of their columns. Those with the same ends are adjacent."""
    return np.lexsort(ends[::-1]).astype(np.int64)


class ClusterFinder:
    """Scores candidates in one round trip. An inconsistent layout raises ValueError."""

    hardest = None

    def __init__(self, route: Clusters, space: Space, items: int) -> None:
        self._route, self._space, self._graph = route, space, route.graph
        self._sizes, self._codebook = route.cluster_sizes(), route.codebook(space)
        self._run, product = space.width + BIAS_COLUMNS, route.product
        if sum(route.heights) != product.rows or route.count * self._run != product.columns:
            raise ValueError("the clusters do not fit the matrix")
        heights = np.array(route.heights, np.int64)
        if self._sizes.sum() != items or (self._sizes > heights[self._graph.ends[0] - 1]).any():
            raise ValueError("the clusters do not hold the items")
        most = route.products()[RANK][1]
        if most * len(heights) * heights.max() > limits.CANDIDATES:
            raise ValueError(f"a search would score more than {limits.CANDIDATES:,} items")
        if product.request_size(most) > limits.MESSAGE_BYTES:
            raise ValueError(f"a request would exceed {limits.MESSAGE_BYTES:,} bytes")
        self._bounds = np.cumsum(np.append(0, self._sizes), dtype=np.int64)
        self._first_columns = column_order(self._graph.ends).argsort() * self._run
        # Each vertex is read as high as the highest. Rows past a band's end are never used.
        firsts = np.append(0, np.cumsum(heights) - heights)
        self._rows = np.minimum(firsts[:, None] + np.arange(heights.max()), product.rows - 1)
        self._set_sizes = _set_sizes(route.set_sizes, items) if space.metric == "jaccard" else None
        self._cipher = Cipher(product)

    def find(self, channel: Channel, asking: Asking) -> Steps[Scorer]:
        points = np.array([self._space.point(query) for query in asking.queries])
        passing, reserve = self._passing(asking)
        with np.errstate(all="ignore"):  # a warning may be set to raise, and stop us early
            promise = self._codebook.promise(points, self._route.steering, passing)
            count = self._route.vectors(asking.k, len(points))
            probes = [*self._graph.probes(promise[None], count, max(asking.wanted, 1))]
            aims = [self._codebook.aim(points[p.owners[0]], p.trees.clusters[0]) for p in probes]
        vectors = np.zeros((count, self._cipher.product.columns), np.uint32)
        for vector, own, aim in zip(vectors, probes, aims, strict=True):
            starts = self._first_columns[own.trees.clusters[0]]
            vector[starts[:, None] + np.arange(self._run)] = to_words(aim.weights)

        turns = yield from channel.product(RANK, self._cipher, vectors)

        def score() -> Candidates:
            parts = [
                self._read(*each, len(points)) for each in zip(probes, aims, turns, strict=True)
            ]
            parts.append(self._unscored(reserve, points))
            slots = np.concatenate([own.slots for own in parts])
            similarities = np.hstack([own.similarities for own in parts])
            if self._set_sizes is not None:
                sizes, asked = at_slots(self._set_sizes, slots), squares(asking.queries)[:, None]
                similarities = jaccard(similarities, points[:, None], asked, sizes)
            slots = np.broadcast_to(slots, similarities.shape)
            return Candidates(slots, similarities, len(reserve))

        return score

    def _passing(self, asking: Asking) -> tuple[Floats, Integers]:
        """Return the allowed share of each cluster's items, and the first k allowed slots."""
        counts, reserve = self._sizes, np.empty(0, np.int64)
        if asking.allowed is not None:
            so_far = np.zeros(len(asking.allowed) + 1, np.int32)
            np.cumsum(asking.allowed, dtype=np.int32, out=so_far[1:])
            counts = np.diff(so_far[self._bounds])
            ranks = np.arange(1, asking.k + 1, dtype=np.int32)
            reserve = np.minimum(so_far.searchsorted(ranks), len(so_far) - 1).astype(np.int64) - 1
        return counts / np.maximum(self._sizes, 1), reserve

    def _read(self, probes: Probes, aim: Aim, turns: Floats, queries: int) -> Candidates:
        """Decode one vector's answer.

        Padding rows are decoded too, so that the time does not depend on which clusters were
        probed.
        """
        trees, rows = probes.trees, np.arange(self._rows.shape[1])
        own_turns = trees.sums_below(turns.take(self._rows)[None])[0] * trees.signs.T
        similarities = aim.read(own_turns) + barring(rows < self._sizes[trees.clusters.T])
        is_owner = np.arange(queries)[:, None] == probes.owners
        similarities = similarities + barring(is_owner)[..., None]
        slots = self._bounds[trees.clusters.T] + rows
        return Candidates(slots.ravel(), similarities.reshape(queries, -1))

    def _unscored(self, slots: Integers, points: Floats) -> Candidates:
        """Return these allowed items at the least similarity that they could have.

        They fill the places that are left, should the probes reach too few allowed items.
        """
        clusters = self._bounds.searchsorted(slots, "right") - 1
        aims = (self._codebook.aim(np.tile(point, (len(slots), 1)), clusters) for point in points)
        return Candidates(slots, np.array([aim.least_similarities for aim in aims]))


def _set_sizes(runs: bytes, items: int) -> NDArray[np.uint16]:
    """Return the size of the set in each slot."""
    firsts, sizes = read_array(runs, "<u4", 2, max(1, len(runs) // 8)).astype(np.int64)
    lengths = np.diff(firsts, append=items)
    if firsts[0] or lengths.min() < 1 or items > _MOST_CELLS:
        raise ValueError("the sizes of the sets do not fit the items")
    return np.repeat(sizes.astype(np.uint16), lengths.astype(np.intp))
