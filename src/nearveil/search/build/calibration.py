"""Measuring recall: queries like the ones that users send, and their exact answers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.progress import Progress
from nearveil.search.build.items import Items, chunks, dense, row_products, unit_rows
from nearveil.search.space import Floats

QUERIES = 1000
BEST = 10
_BLEND = 0.15
_TITLE_WORDS = 12
_CONFIDENCE = 1.65  # standard errors, for a one-sided bound of 95%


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
        self._thresholds = self._kth_best_scores(progress)

    def recall(self, found: NDArray[np.int64]) -> tuple[float, float]:
        """The recall of (queries, k) item numbers, -1 for none, and a lower bound on it."""
        products = np.stack(
            [row_products(self._items.vectors[rank], self.queries.vectors) for rank in found.T], 1
        )
        space = self._items.space
        scores = space.similarities(products, self._query_squares, self._item_squares[found])
        rounding = 1e-14 * (abs(self._thresholds) + self._query_squares)
        right = (scores >= self._thresholds - rounding) & (found >= 0)
        shares = right.mean(axis=1)
        return shares.mean(), shares.mean() - _CONFIDENCE * shares.std() / np.sqrt(len(shares))

    def _kth_best_scores(self, progress: Progress) -> Floats:
        items, queries = self._items, self.queries.vectors.astype(np.float64)
        if sparse.issparse(items.vectors):
            queries = sparse.csr_array(queries)
        best = np.full((len(self.queries), self.k), -np.inf)
        for rows in chunks(len(items), max(len(self.queries), items.points.shape[1] // 8)):
            products = dense(queries @ items.vectors[rows].astype(np.float64).T)
            scores = items.space.similarities(
                products, self._query_squares, self._item_squares[rows]
            )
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


def typed_queries(texts: Sequence[str]) -> list[str]:
    """Two to four words from the start of random items, as a shopper types a part of a name."""
    rng, queries = np.random.default_rng(0), []
    for row in rng.integers(len(texts), size=QUERIES):
        words = texts[row].split()[:_TITLE_WORDS]
        kept = np.sort(rng.permutation(len(words))[: rng.integers(2, 5)])
        queries.append(" ".join(words[place] for place in kept))
    return queries


def blended_queries(items: Items, progress: Progress) -> Calibration:
    """Calibrate on items mixed with a little of another, as a profile is never one item alone."""
    rng, space = np.random.default_rng(0), items.space
    sources, others = rng.integers(len(items), size=(2, QUERIES))
    main, extra = items.vectors[sources], items.vectors[others]
    if space.metric == "jaccard":
        main, extra = sparse.csr_array(main), sparse.csr_array(extra)
        main.data *= rng.random(main.nnz) >= _BLEND
        extra.data *= rng.random(extra.nnz) < _BLEND
        mixed = ((main + extra) != 0).astype(np.float32)
    else:
        mixed = (1 - _BLEND) * main + _BLEND * extra
        mixed = unit_rows(mixed) if space.metric == "cosine" else mixed
    description = f"{QUERIES:,} held-out items, each mixed with {_BLEND:.0%} of another"
    held_out = sources if len(items) > BEST else None
    return Calibration(items, Items.of_normalised(space, mixed), description, progress, held_out)
