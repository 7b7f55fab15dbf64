"""Makes sample searches and finds their exact answers, so that a build can measure recall."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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
_SCREENED_ITEMS = 16_384  # with fewer items, a first pass in float32 saves nothing
_SHORTLIST = 128  # items that the float32 pass keeps for each search
_BLEND = 0.15
_CONFIDENCE = 1.65  # standard errors, for a one-sided bound of 95%


@dataclass(frozen=True)
class Verdict:
    recall: float
    lower_bound: float
    score_error: float
    """The error that 95% of scores are within, as a share of the query's largest score."""


def lower_bound(recalls: Floats) -> float:
    """Return a lower bound, with 95% confidence, on the mean recall that this sample is from."""
    return float(recalls.mean() - _CONFIDENCE * recalls.std() / np.sqrt(len(recalls)))


class Leaders:
    """Keeps the `depth` best items so far of each search, with at most one of each kind.

    Selecting the best is slow, so an item that beats a search's worst leader waits in a buffer.
    The search selects again only when its buffer is full.
    """

    def __init__(self, searches: int, depth: int, kinds: Integers | None) -> None:
        self._depth, self._kinds = depth, kinds
        self._room = depth if kinds is None else min(depth, len(np.unique(kinds)))
        shape = searches, 2 * self._room  # the leaders, with the worst first, and then the buffer
        self._items, self._scores = np.full(shape, -1), np.full(shape, -np.inf)
        self._waiting = np.zeros(searches, np.int64)

    def offer(self, searches: Integers, items: Integers, scores: NDArray[np.floating]) -> None:
        """Consider more items. Their scores are shaped (searches, items)."""
        is_better = scores > self._scores[searches, :1].astype(scores.dtype)
        rows, columns = np.divmod(np.flatnonzero(is_better), max(len(items), 1))
        counts, waiting = np.bincount(rows, minlength=len(searches)), self._waiting[searches]
        fits = waiting + counts <= self._room
        places = (self._room + waiting - counts.cumsum() + counts)[rows] + np.arange(len(rows))
        rows, columns, places = (x[fits[rows]] for x in (rows, columns, places))
        self._items[searches[rows], places] = items[columns]
        self._scores[searches[rows], places] = scores[rows, columns]
        self._waiting[searches] += counts
        if not fits.all():
            self._select(searches[~fits], items, scores[~fits])

    def _select(self, searches: Integers, items: Integers, scores: NDArray[np.floating]) -> None:
        """Choose these searches' leaders from their old leaders, their buffers and these items."""
        names = np.hstack([self._items[searches], np.broadcast_to(items, scores.shape)])
        scores, room = np.hstack([self._scores[searches], scores]), self._room
        if self._kinds is not None:
            order = np.lexsort((-scores, kinds := self._kinds[names]))
            names, kinds = np.take_along_axis(names, order, 1), np.take_along_axis(kinds, order, 1)
            scores = np.take_along_axis(scores, order, 1)
            scores[:, 1:][kinds[:, 1:] == kinds[:, :-1]] = -np.inf
        kept = np.argpartition(scores, -room, axis=1)[:, -room:]
        self._items[searches, :room] = np.take_along_axis(names, kept, 1)
        self._scores[searches, :room] = np.take_along_axis(scores, kept, 1)
        self._scores[searches, room:], self._waiting[searches] = -np.inf, 0

    def ranked(self) -> tuple[Integers, Floats]:
        """Return the items and their scores, best first. An empty place has -1 and -inf."""
        late = np.flatnonzero(self._waiting)
        self._select(late, np.empty(0, np.int64), np.empty((len(late), 0)))
        order, spare = np.argsort(-self._scores[:, : self._room], axis=1), self._depth - self._room
        items, scores = (np.take_along_axis(x, order, 1) for x in (self._items, self._scores))
        scores = np.pad(scores, ((0, 0), (0, spare)), constant_values=-np.inf)
        return np.where(scores > -np.inf, np.pad(items, ((0, 0), (0, spare))), -1), scores


class Calibration:
    """A set of sample searches, which judges results by comparing them with exact search.

    An item that ties with the k-th best counts as right.

    A method that takes one row for each search also accepts rows for only the first searches.

    Args:
        held_out: For each query, an item that its search may not return, or -1.
        passing: The items that these searches' filter lets through.
        kinds: A group number for each item. A search returns only the best item of a group.
        answers: Each query's best item, if it is known. Only the first hit is then judged.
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
        """The largest number of hits that can be judged."""
        self._items, self._answers, self._progress = items, answers, progress
        self._query_squares = queries.squares[:, None]

    @property
    def best(self) -> Integers:
        """The true best items of each search in order, padded with -1."""
        return self._truth[0]

    @property
    def best_similarities(self) -> Floats:
        return self._truth[1]

    def exact(self, found: Integers) -> Floats:
        """Return the true similarities of items shaped (searches, hits), with -inf for -1."""
        items, count = self._items, len(found)
        queries = self.queries.vectors[:count]
        products = np.stack([row_products(items.vectors[rank], queries) for rank in found.T])
        exact = items.space.similarities(
            products.T, self._query_squares[:count], items.squares[found]
        )
        return np.where(found >= 0, exact, -np.inf)

    def is_right(self, exact: Floats, k: int) -> NDArray[np.bool_]:
        """Tell which of these true similarities are among their search's best k."""
        kth = self.best_similarities[: len(exact), k - 1 : k]
        rounding = 1e-14 * (abs(kth) + self._query_squares[: len(exact)])
        return (exact >= kth - rounding) & (exact > -np.inf)

    def shares(self, right: Integers, k: int) -> Floats:
        """Return each search's recall from its count of right hits, even if under k items pass."""
        possible = (self.best[: len(right), :k] >= 0).sum(axis=1)
        return np.where(right >= possible, 1, right / np.maximum(possible, 1))

    def score_error(self, exact: Floats, estimates: Floats) -> float:
        """Return the error that 95% of scores are within, as a share of a search's best score."""
        is_hit = exact > -np.inf
        scores, given = (
            self._items.space.scores(np.where(is_hit, x, 0)) for x in (exact, estimates)
        )
        errors = abs(given - scores) / (abs(scores).max(axis=1, keepdims=True) + 1e-200)
        return float(np.quantile(errors, 0.95))

    def could_reach(self, candidates: Iterable[Integers], target: float) -> bool:
        """Tell whether exact scores of each search's candidates would reach the target recall."""
        right = self.is_right(self.best_similarities, self.k)
        is_candidate, held = np.zeros(len(self._items), np.bool_), np.zeros_like(right)
        for row, own in enumerate(candidates):
            is_candidate[own] = True
            held[row] = is_candidate[self.best[row]]
            is_candidate[own] = False
        held[right[:, -1]] = True  # the ties run past the list, so any candidate may be right
        return lower_bound(self.shares((right & held).sum(axis=1), self.k)) >= target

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
        items = self._items
        numbers = np.arange(len(items)) if self.passing is None else np.flatnonzero(self.passing)
        searches = np.arange(len(self.queries))
        is_plain = not sparse.issparse(items.vectors) and self.kinds is None
        if not is_plain or len(numbers) < _SCREENED_ITEMS:
            return self._scan(searches, numbers, self.depth, np.float64)

        # Float32 is twice as quick, so it makes a shortlist that is then scored exactly.
        with np.errstate(over="ignore", invalid="ignore"):
            shortlist, rough = self._scan(searches, numbers, _SHORTLIST, np.float32)
        exact = self.exact(shortlist)
        order = np.argsort(-exact, axis=1)[:, : self.depth]
        best, exact = np.take_along_axis(shortlist, order, 1), np.take_along_axis(exact, order, 1)
        # A search is repeated in float64 if rounding could have kept a better item off its list.
        lengths = self.queries.squares + items.squares.max()
        rounding = (items.space.dimensions + 8) * 2.0**-24 * lengths
        is_sure = np.isfinite(rough).all(axis=1) & (rough[:, -1] + rounding < exact[:, -1])
        if len(unsure := searches[~is_sure]):
            best[unsure], exact[unsure] = self._scan(unsure, numbers, self.depth, np.float64)
        return best, exact

    def _scan(
        self, searches: Integers, numbers: Integers, depth: int, dtype: type[np.floating]
    ) -> tuple[Integers, Floats]:
        """Return the best of these items for each of these searches, computed in `dtype`."""
        items, queries = self._items, self.queries.vectors[searches].astype(dtype)
        if sparse.issparse(items.vectors):
            queries = sparse.csr_array(queries)
        held_out, leaders = self.held_out[searches], Leaders(len(searches), depth, self.kinds)
        query_squares: Any = self._query_squares[searches].astype(dtype)
        item_squares: Any = items.squares.astype(dtype)
        for run in chunks(len(numbers), 1 + max(len(searches) // 2, items.points.shape[1] // 8)):
            rows = numbers[run]
            products = dense(queries @ items.vectors[rows].astype(dtype, copy=False).T)
            scores = items.space.similarities(products, query_squares, item_squares[rows])
            places = rows.searchsorted(held_out).clip(max=len(rows) - 1)
            own = np.flatnonzero(rows[places] == held_out)
            scores[own, places[own]] = -np.inf
            leaders.offer(np.arange(len(scores)), rows, scores)
            self._progress("Finding exact answers", run.stop, len(numbers))
        return leaders.ranked()


def sample_rows(count: int) -> Integers:
    """Choose the rows of a repeatable sample of at most `QUERIES` queries."""
    return np.sort(np.random.default_rng(0).permutation(count)[:QUERIES])


def typed_queries(texts: pl.Series) -> list[str]:
    """Return the first one to three words of random items, as a shopper might type them."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(texts), size=QUERIES)
    lengths = rng.integers(TYPED_WORDS, size=QUERIES) + 1
    return [" ".join(text.split()[:n]) for text, n in zip(texts[rows], lengths, strict=True)]


def blended_queries(items: Items, progress: Progress) -> Calibration:
    """Make searches from items mixed with a little of another, as users' interests are mixed."""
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
