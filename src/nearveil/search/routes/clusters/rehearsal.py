"""Simulates searches of a layout, to measure their recall without encrypting anything.

The simulation uses the client's own probes and weights. The noise that encryption would add is
drawn at random.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.lattice import noise
from nearveil.lattice.product import QueryBits
from nearveil.search.fitting.calibration import Calibration, Leaders
from nearveil.search.routes.clusters.codebook import Steering, jaccard
from nearveil.search.routes.clusters.graph import Probes
from nearveil.search.routes.clusters.partition import members_by_label
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.routes.clusters.wiring import Wiring
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats

_LARGE_SEARCHES = 300  # of a calibration, with several vectors; their recall varies less
_DEPTH_FOR_COLUMNS = 3 * limits.FETCHES  # of the best candidates, many of which share a column
_SHARING = 4  # the most vectors that share a key; more share a little more noise


@dataclass(frozen=True)
class _Ranked:
    """The best candidates of some searches, by their noisy scores, with a row for each search."""

    items: Integers
    """The candidates, best first and padded with -1."""
    estimates: Floats
    exact: Floats
    """The true similarities of the first `Calibration.depth` candidates."""
    turns_of_items: Integers
    turns_of_best: Integers
    """The number of the fetch that brings each true best item.

    `turns_of_items` is the same for the candidates in `exact`.
    """


def promise_for(quantised: Quantised, steering: Steering, searches: Calibration) -> Floats:
    """Score each cluster for each of these searches."""
    passing = passing_counts(quantised, searches) / np.maximum(quantised.sizes, 1)
    return quantised.codebook.promise(searches.queries.points.astype(np.float64), steering, passing)


def passing_counts(quantised: Quantised, searches: Calibration) -> Integers:
    if searches.passing is None:
        return quantised.sizes
    return np.bincount(quantised.homes[searches.passing], minlength=len(quantised.sizes))


@dataclass(frozen=True)
class Rehearsal:
    quantised: Quantised
    wiring: Wiring
    steering: Steering
    bits: QueryBits
    columns: Integers | None
    """The column of records that holds each item, if columns hold their items' vectors too."""
    _probed: dict[tuple[Calibration, int], list[Probes]] = field(default_factory=dict, init=False)
    _ranked: dict[tuple[Calibration, int], _Ranked] = field(default_factory=dict, init=False)

    def reached(self, searches: Calibration, vectors: int) -> NDArray[np.bool_]:
        """Tell which clusters each search probes."""
        clusters = np.hstack([own.trees.clusters for own in self._probes(searches, vectors)])
        reached = np.zeros((len(clusters), len(self.quantised.sizes)), np.bool_)
        np.put_along_axis(reached, clusters, True, axis=1)
        return reached

    def reached_together(
        self, searches: Calibration, queries: int, vectors: int
    ) -> NDArray[np.bool_]:
        """Tell which clusters each search probes, when several share one request for ads."""
        promise = promise_for(self.quantised, self.steering, searches)
        promise = promise[: len(promise) - len(promise) % queries].reshape(
            -1, queries, promise.shape[1]
        )
        reached, every = np.zeros(promise.shape, np.bool_), np.arange(len(promise))[:, None]
        for own in self.wiring.graph.probes(promise, vectors, queries):
            reached[every, own.owners, own.trees.clusters] = True
        return reached.reshape(-1, promise.shape[2])

    def is_full(self, searches: Calibration, k: int, vectors: int) -> bool:
        """Tell whether every search scores enough allowed items to fill its k places."""
        reached, homes = self.reached(searches, vectors), self.quantised.homes
        if searches.kinds is None:
            counts = passing_counts(self.quantised, searches)
            return bool((reached @ counts >= min(k, counts.sum())).all())
        items = (
            np.arange(len(homes)) if searches.passing is None else np.flatnonzero(searches.passing)
        )
        kinds = np.unique(searches.kinds[items], return_inverse=True)[1]
        shape = reached.shape[1], kinds.max() + 1
        holds = sparse.csr_array((np.ones(len(items)), (homes[items], kinds)), shape)
        # A cluster with k kinds fills a search by itself, so most searches need no count.
        unsure = reached[~reached[:, np.diff(holds.indptr) >= k].any(axis=1)]
        return bool((np.diff((sparse.csr_array(unsure) @ holds).indptr) >= min(k, shape[1])).all())

    def recalls(self, searches: Calibration, k: int, vectors: int, fetches: int) -> Floats:
        """Return the share of its true best k that each search finds."""
        ranked = self._rank(searches, vectors)
        right = searches.is_right(ranked.exact, k)
        if self.columns is None:
            return searches.shares(right[:, :k].sum(axis=1), k)
        # Of all that the fetched columns hold, the client keeps the truly best.
        seen = (right & (ranked.turns_of_items < fetches)).sum(axis=1)
        best = (ranked.turns_of_best[:, :k] < fetches).sum(axis=1)
        return searches.shares(np.maximum(seen, best), k)

    def score_error(self, searches: Calibration) -> float:
        ranked, k = self._rank(searches, 1), searches.k
        return searches.score_error(ranked.exact[:, :k], ranked.estimates[:, :k])

    def _probes(self, searches: Calibration, vectors: int) -> list[Probes]:
        if (searches, vectors) not in self._probed:
            promise = promise_for(self.quantised, self.steering, searches)
            promise = promise[: None if vectors == 1 else _LARGE_SEARCHES, None]
            self._probed[searches, vectors] = [*self.wiring.graph.probes(promise, vectors)]
        return self._probed[searches, vectors]

    def _rank(self, searches: Calibration, vectors: int) -> _Ranked:
        if (searches, vectors) not in self._ranked:
            probes = self._probes(searches, vectors)
            depth = searches.depth if self.columns is None else _DEPTH_FOR_COLUMNS
            leaders = Leaders(len(probes[0].owners), depth, searches.kinds)
            for offered in self._scores(searches, probes):
                leaders.offer(*offered)
            items, scores = leaders.ranked()
            first = items[:, : searches.depth]
            turns = (self._turns(items, own) for own in (first, searches.best[: len(items)]))
            self._ranked[searches, vectors] = _Ranked(items, scores, searches.exact(first), *turns)
        return self._ranked[searches, vectors]

    def _scores(
        self, searches: Calibration, probes: list[Probes]
    ) -> Iterator[tuple[Integers, Integers, Floats]]:
        """Yield each cluster's searches, its allowed items, and their noisy scores."""
        quantised, rng = self.quantised, np.random.default_rng(0)
        useful = np.hstack([own.useful for own in probes])
        clusters = np.hstack([own.trees.clusters for own in probes])[useful]
        deviations = np.hstack([self._deviations(own) for own in probes])[useful]
        askers, points = np.nonzero(useful)[0], searches.queries.points.astype(np.float64)
        for pairs in members_by_label(np.arange(len(clusters)), clusters):
            cluster, asking = clusters[pairs[0]], askers[pairs]
            members, rows = quantised.clusters[cluster], quantised.rows[cluster]
            if searches.passing is not None:
                members, rows = members[searches.passing[members]], rows[searches.passing[members]]
            aim = quantised.codebook.aim(points[asking], clusters[pairs])
            turns = aim.weights.astype(np.float32) @ rows.T.astype(np.float32)
            turns += deviations[pairs, None] * rng.standard_normal(turns.shape, np.float32)
            scores = aim.read(turns.astype(np.float64))
            if quantised.set_sizes is not None:
                asked = searches.queries.set_sizes()[asking, None]
                scores = jaccard(scores, points[asking, None], asked, quantised.set_sizes[members])
            scores[searches.held_out[asking, None] == members] = -np.inf
            yield asking, members, scores

    def _deviations(self, probes: Probes) -> NDArray[np.float32]:
        """Return each probed cluster's noise, which comes from all the bands in its subtree."""
        ends, bands = self.wiring.ends, len(self.wiring.heights)
        feeding = np.bincount(ends.ravel(), np.tile(self.quantised.row_squares, 2), bands + 1)
        each = np.column_stack([np.ones(bands + 1), feeding])
        below = probes.trees.sums_below(np.tile(each, (len(probes.owners), 1, 1)))
        cut_off, feeding = below[..., 0], below[..., 1]
        crossing = feeding * (1 - (cut_off - 1) / bands)  # a cluster with both ends inside cancels
        own, both = (noise.deviation(norm, self.bits, _SHARING) ** 2 for norm in (0, 1e4))
        return np.sqrt(cut_off * own + crossing * (both - own) / 1e8).astype(np.float32)

    def _turns(self, ranked: Integers, items: Integers) -> Integers:
        """Return how many other columns a search fetches before the column of each item."""
        turns = np.full(items.shape, limits.FETCHES)
        if self.columns is None:
            return turns
        for row, (candidates, wanted) in enumerate(zip(ranked, items, strict=True)):
            columns, firsts = np.unique(
                self.columns[candidates[candidates >= 0]], return_index=True
            )
            if len(columns):
                places = columns.searchsorted(self.columns[wanted]).clip(max=len(columns) - 1)
                is_fetched = (columns[places] == self.columns[wanted]) & (wanted >= 0)
                turns[row, is_fetched] = firsts.argsort().argsort()[places[is_fetched]]
        return turns
