"""Searches like the ones that users make, and their exact answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.core.rows import dense
from nearveil.core.work import Progress, silent
from nearveil.search.fitting.items import Items, chunks, row_products, unit_length
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats
from nearveil.search.wire.traits import Mask

QUERIES = 1000
BEST = 10
TYPED_WORDS = 3
_CEILING_QUERIES = 300
_BLEND = 0.15
_CONFIDENCE = 1.65  # standard errors, for a one-sided bound of 95%


@dataclass(frozen=True)
class Verdict:
    recall: float
    lower_bound: float
    score_error: float
    """As a share of a query's largest score; 95% of scores are nearer than this to the truth."""


def lower_bound(recalls: Floats) -> float:
    """What the mean recall of all such searches is above, with 95% confidence."""
    return float(recalls.mean() - _CONFIDENCE * recalls.std() / np.sqrt(len(recalls)))


class Leaders:
    """The best items so far of each of some searches, with at most one of each kind."""

    def __init__(self, searches: int, depth: int, kinds: Integers | None) -> None:
        self._depth, self._kinds = depth, kinds
        shape = searches, depth if kinds is None else min(depth, len(np.unique(kinds)))
        self._items, self._scores = np.full(shape, -1), np.full(shape, -np.inf)

    def offer(self, searches: Integers, items: Integers, scores: Floats) -> None:
        """Take in the (searches, items) scores."""
        better = scores.max(axis=1, initial=-np.inf) > self._scores[searches, 0]
        searches, scores, room = searches[better], scores[better], self._items.shape[1]
        names = np.hstack([self._items[searches], np.broadcast_to(items, scores.shape)])
        scores = np.hstack([self._scores[searches], scores])
        if self._kinds is not None:
            order = np.lexsort((-scores, kinds := self._kinds[names]))
            names, kinds = np.take_along_axis(names, order, 1), np.take_along_axis(kinds, order, 1)
            scores = np.take_along_axis(scores, order, 1)
            scores[:, 1:][kinds[:, 1:] == kinds[:, :-1]] = -np.inf
        kept = np.argpartition(scores, -room, axis=1)[:, -room:]  # the worst of them comes first
        self._items[searches] = np.take_along_axis(names, kept, 1)
        self._scores[searches] = np.take_along_axis(scores, kept, 1)

    def ranked(self) -> tuple[Integers, Floats]:
        """The items and their scores, best first. An empty place has -1 and minus infinity."""
        order, spare = np.argsort(-self._scores, axis=1), self._depth - self._items.shape[1]
        items, scores = (np.take_along_axis(x, order, 1) for x in (self._items, self._scores))
        scores = np.pad(scores, ((0, 0), (0, spare)), constant_values=-np.inf)
        return np.where(scores > -np.inf, np.pad(items, ((0, 0), (0, spare))), -1), scores


class Calibration:
    """Judges searches against exact search. An item that ties with the k-th best is right too.

    Methods that take a row for each search may be given only the first searches' rows.

    Args:
        held_out: For each query, an item that no search may return.
        passing: The items that these searches' filter lets through.
        kinds: For each item, a number of which a search returns only the best item.
        answers: Each query's best item, if that is known and is all that counts.
    """

    def __init__(
        self,
        items: Items,
        queries: Items,
        description: str,
        progress: Progress = silent,
        held_out: Integers | None = None,
        passing: Mask | None = None,
        kinds: Integers | None = None,
        answers: Integers | None = None,
    ) -> None:
        self.queries, self.description, self.passing = queries, description, passing
        self.held_out = np.full(len(queries), -1) if held_out is None else held_out
        self.kinds = kinds
        self.k = min(BEST, len(items))
        self.depth = limits.HITS if answers is None else 1
        """The most hits that are judged."""
        self._items, self._answers, self._progress = items, answers, progress
        self._query_squares = queries.squares[:, None]

    @property
    def best(self) -> Integers:
        """For each search, the truly best items in order, and -1 where there are no more."""
        return self._truth[0]

    @property
    def best_similarities(self) -> Floats:
        return self._truth[1]

    def exact(self, found: Integers) -> Floats:
        """The true similarities of (searches, hits) items. An empty place has minus infinity."""
        items, count = self._items, len(found)
        queries = self.queries.vectors[:count]
        products = np.stack([row_products(items.vectors[rank], queries) for rank in found.T])
        exact = items.space.similarities(
            products.T, self._query_squares[:count], items.squares[found]
        )
        return np.where(found >= 0, exact, -np.inf)

    def is_right(self, exact: Floats, k: int) -> NDArray[np.bool_]:
        """Whether items of these true similarities are among their searches' best k."""
        kth = self.best_similarities[: len(exact), k - 1 : k]
        rounding = 1e-14 * (abs(kth) + self._query_squares[: len(exact)])
        return (exact >= kth - rounding) & (exact > -np.inf)

    def shares(self, right: Integers, k: int) -> Floats:
        """Each search's recall, from its number of right hits. Fewer than k items may pass."""
        possible = (self.best[: len(right), :k] >= 0).sum(axis=1)
        return np.where(right >= possible, 1, right / np.maximum(possible, 1))

    def score_error(self, exact: Floats, estimates: Floats) -> float:
        """What 95% of scores are within, as a share of each search's largest."""
        is_hit = exact > -np.inf
        scores, given = (
            self._items.space.scores(np.where(is_hit, x, 0)) for x in (exact, estimates)
        )
        errors = abs(given - scores) / (abs(scores).max(axis=1, keepdims=True) + 1e-200)
        return float(np.quantile(errors, 0.95))

    def ceiling(self, candidates: Iterable[Integers]) -> float:
        """A quick upper bound on the recall of any ranking of each query's candidates."""
        shares, items = [], self._items
        least = self.best_similarities[:, self.k - 1] - 1e-9
        for row, own in enumerate(islice(candidates, _CEILING_QUERIES)):
            own = np.setdiff1d(own, self.held_out[row])
            query = dense(self.queries.vectors[row : row + 1])[0].astype(np.float64)
            lengths = self._query_squares[row], items.squares[own]
            exact = items.space.similarities(items.vectors[own] @ query, *lengths)
            shares.append(min(1, np.count_nonzero(exact >= least[row]) / self.k))
        return 2 * float(np.mean(shares)) - lower_bound(np.array(shares))

    def judge(self, found: Integers, estimates: Floats) -> Verdict:
        """Judge (queries, k) item numbers, -1 for none, and their estimated similarities."""
        exact = self.exact(found)
        shares = self.shares(self.is_right(exact, self.k).sum(axis=1), self.k)
        return Verdict(
            float(shares.mean()), lower_bound(shares), self.score_error(exact, estimates)
        )

    @cached_property
    def _truth(self) -> tuple[Integers, Floats]:
        if self._answers is not None:
            return self._answers[:, None], self.exact(self._answers[:, None])
        items, queries, depth = self._items, self.queries.vectors.astype(np.float64), self.depth
        if sparse.issparse(items.vectors):
            queries = sparse.csr_array(queries)
        numbers = np.arange(len(items)) if self.passing is None else np.flatnonzero(self.passing)
        leaders = Leaders(len(self.queries), depth, self.kinds)
        for run in chunks(
            len(numbers), 1 + max(len(self.queries) // 2, items.points.shape[1] // 8)
        ):
            rows = numbers[run]
            products = dense(queries @ items.vectors[rows].astype(np.float64).T)
            scores = items.space.similarities(products, self._query_squares, items.squares[rows])
            places = rows.searchsorted(self.held_out).clip(max=len(rows) - 1)
            own = np.flatnonzero(rows[places] == self.held_out)
            scores[own, places[own]] = -np.inf
            leaders.offer(np.arange(len(scores)), rows, scores)
            self._progress("Finding exact answers", run.stop, len(numbers))
        return leaders.ranked()


def sample_rows(count: int) -> Integers:
    """The queries to keep of a file that may hold very many."""
    return np.sort(np.random.default_rng(0).permutation(count)[:QUERIES])


def typed_queries(texts: pl.Series) -> list[str]:
    """The first one to three words of random items, as a shopper starts to type a name."""
    rng = np.random.default_rng(0)
    rows, lengths = (
        rng.integers(len(texts), size=QUERIES),
        rng.integers(TYPED_WORDS, size=QUERIES) + 1,
    )
    return [" ".join(text.split()[:n]) for text, n in zip(texts[rows], lengths, strict=True)]


def blended_queries(items: Items, progress: Progress) -> Calibration:
    """Calibrate on items mixed with a little of another, as a profile is never one item alone."""
    rng, space = np.random.default_rng(0), items.space
    sources, others = rng.integers(len(items), size=(2, min(QUERIES, 4 * len(items))))
    main, extra = items.vectors[sources], items.vectors[others]
    if space.metric == "jaccard" or space.tags:
        main.data *= rng.random(main.nnz) >= _BLEND
        extra.data *= rng.random(extra.nnz) < _BLEND
        queries = Items.place(space, (main + extra) != 0)
    else:
        mixed = (1 - _BLEND) * main + _BLEND * extra
        mixed = unit_length(mixed) if space.metric == "cosine" else mixed
        queries = Items.of_normalised(space, mixed)
    description = f"{len(sources):,} held-out items, each mixed with {_BLEND:.0%} of another"
    held_out = sources if len(items) > BEST else None
    return Calibration(items, queries, description, progress, held_out)
