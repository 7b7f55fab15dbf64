"""Measuring recall: queries like the ones that users send, and their exact answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from nearveil.core.rows import dense
from nearveil.core.work import Progress
from nearveil.search.fitting.items import Items, chunks, row_products, unit_length
from nearveil.search.wire.space import Floats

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


class Calibration:
    """Judges results against exact search. An item that ties with the tenth best is right too."""

    def __init__(
        self,
        items: Items,
        queries: Items,
        description: str,
        progress: Progress,
        held_out: NDArray[np.int64] | None = None,
    ) -> None:
        self.queries, self.description = queries, description
        self.held_out = np.full(len(queries), -1) if held_out is None else held_out
        """For each query, an item that no search may return, or -1."""
        self.k = min(BEST, len(items))
        self._items = items
        self._item_squares = row_products(items.vectors, items.vectors)
        self._query_squares = row_products(queries.vectors, queries.vectors)[:, None]
        kth = self._kth_best_scores(progress)
        self._thresholds = kth - 1e-14 * (abs(kth) + self._query_squares)  # less any rounding

    def ceiling(self, candidates: Iterable[NDArray[np.int64]]) -> float:
        """A quick upper bound on the recall of any ranking of each query's candidates."""
        shares = []
        for row, own in enumerate(islice(candidates, _CEILING_QUERIES)):
            items = np.setdiff1d(own, self.held_out[row])
            query = dense(self.queries.vectors[row : row + 1])[0].astype(np.float64)
            lengths = self._query_squares[row], self._item_squares[items]
            exact = self._items.space.similarities(self._items.vectors[items] @ query, *lengths)
            shares.append(min(1, np.count_nonzero(exact >= self._thresholds[row]) / self.k))
        return float(np.mean(shares) + _CONFIDENCE * np.std(shares) / np.sqrt(len(shares)))

    def judge(self, found: NDArray[np.int64], estimates: Floats) -> Verdict:
        """Judge (queries, k) item numbers, -1 for none, and their estimated similarities."""
        space, vectors = self._items.space, self._items.vectors
        products = np.stack([row_products(vectors[rank], self.queries.vectors) for rank in found.T])
        exact = space.similarities(products.T, self._query_squares, self._item_squares[found])
        shares = ((exact >= self._thresholds) & (found >= 0)).mean(axis=1)
        doubt = _CONFIDENCE * shares.std() / np.sqrt(len(shares))

        scores = space.scores(exact)
        errors = abs(space.scores(np.where(found >= 0, estimates, exact)) - scores)
        errors /= abs(scores).max(axis=1, keepdims=True) + 1e-200
        recall = float(shares.mean())
        return Verdict(recall, recall - doubt, float(np.quantile(errors, 0.95)))

    def _kth_best_scores(self, progress: Progress) -> Floats:
        items, queries = self._items, self.queries.vectors.astype(np.float64)
        if sparse.issparse(items.vectors):
            queries = sparse.csr_array(queries)
        best = np.full((len(self.queries), self.k), -np.inf)
        for rows in chunks(len(items), max(len(self.queries), items.points.shape[1] // 8)):
            products = dense(queries @ items.vectors[rows].astype(np.float64).T)
            lengths = self._query_squares, self._item_squares[rows]
            scores = items.space.similarities(products, *lengths)
            own = np.flatnonzero((rows.start <= self.held_out) & (self.held_out < rows.stop))
            scores[own, self.held_out[own] - rows.start] = -np.inf
            better = np.flatnonzero(scores.max(axis=1) > best[:, 0])
            merged = np.hstack([best[better], scores[better]])
            best[better] = np.partition(merged, -self.k, axis=1)[:, -self.k :]
            progress("Finding exact answers", rows.stop, len(items))
        return best[:, :1]


def sample_rows(count: int) -> NDArray[np.int64]:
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
    sources, others = rng.integers(len(items), size=(2, QUERIES))
    main, extra = items.vectors[sources], items.vectors[others]
    if space.metric == "jaccard" or space.tags:
        main.data *= rng.random(main.nnz) >= _BLEND
        extra.data *= rng.random(extra.nnz) < _BLEND
        queries = Items.place(space, (main + extra) != 0)
    else:
        mixed = (1 - _BLEND) * main + _BLEND * extra
        mixed = unit_length(mixed) if space.metric == "cosine" else mixed
        queries = Items.of_normalised(space, mixed)
    description = f"{QUERIES:,} held-out items, each mixed with {_BLEND:.0%} of another"
    held_out = sources if len(items) > BEST else None
    return Calibration(items, queries, description, progress, held_out)
