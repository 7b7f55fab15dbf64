"""A catalogue's vectors, normalised and placed in a `Space`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.core.rows import blocks, dense, unit_rows
from nearveil.errors import InputError
from nearveil.search.wire.space import Floats, Metric, Space, fold_tags, squares

Vectors = Any
"""A NumPy array or a SciPy CSR array, with one row for each item."""

_UNFOLDED_DIMENSIONS = 1_536
_POINT_CELLS = 1 << 27  # sparse items are folded until all their points are no larger
_LEAST_WIDTH = 256
_HEADROOM = 1e6  # times the scale; squares are then far from overflowing
_CHUNK_CELLS = 1 << 18


@dataclass(frozen=True)
class Items:
    space: Space
    vectors: Vectors
    """The normalised vectors. They are sparse if the user's vectors were."""
    points: NDArray[np.float32]

    @classmethod
    def fit(cls, vectors: Vectors, metric: Metric, **labels: Any) -> Self:
        """Fit a space to these vectors. `labels` sets the space's encoder, tags or names."""
        return cls.place(replace(_fit_space(vectors, metric), **labels), vectors)

    @classmethod
    def fit_tags(cls, sets: Sequence[Collection[str]], metric: Metric) -> Self:
        tags = tuple(sorted(fold_tags(chain.from_iterable(sets))))
        most = limits.SPARSE_DIMENSIONS - limits.NONZEROS
        if not 1 <= len(tags) <= most:
            raise InputError(f"the items have {len(tags):,} distinct tags; give 1 to {most:,}")
        dimensions = len(tags) + limits.NONZEROS
        unfitted = Space(metric, dimensions, 1, sketch=bytes(2 * dimensions), tags=tags)
        vectors = tag_vectors(unfitted, sets)
        return cls.fit(vectors, metric, tags=tags)

    @classmethod
    def place(cls, space: Space, vectors: Vectors) -> Self:
        """Put the user's vectors, or a series of lists of tags, into a space."""
        return cls.of_normalised(space, normalise(space, vectors))

    @classmethod
    def of_normalised(cls, space: Space, vectors: Vectors) -> Self:
        points = vectors
        if space.metric == "jaccard":
            points = unit_length(points)
        if space.sketch:
            used = np.flatnonzero(space.columns)
            signs, columns = np.sign(space.columns[used]), abs(space.columns[used]) - 1
            shape = space.dimensions, space.width
            points = points @ sparse.csr_array((signs, (used, columns)), shape, np.float32)
        return cls(space, vectors, dense(points).astype(np.float32, copy=False))

    @cached_property
    def squares(self) -> Floats:
        """The squared length of each normalised vector."""
        return row_products(self.vectors, self.vectors)

    def taken(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.space, self.vectors[rows], self.points[rows])

    def joined(self, others: Self) -> Self:
        """Return these items followed by the others. The result is sparse if the others are."""
        if sparse.issparse(others.vectors):
            vectors = sparse.vstack([sparse.csr_array(self.vectors), others.vectors], format="csr")
        else:
            vectors = np.vstack([dense(self.vectors), others.vectors])
        return type(self)(self.space, vectors, np.vstack([self.points, others.points]))

    def __len__(self) -> int:
        return len(self.points)

    def set_sizes(self) -> NDArray[np.int64]:
        """Return the number of nonzero values in each sparse vector."""
        return np.diff(self.vectors.indptr).astype(np.int64)

    def inlier_mean(self) -> NDArray[np.float32]:
        """Return the mean of a sample of the points, without the farthest 1%."""
        sample = self.points[:: -(-len(self) // 4096)]
        distances = squares(sample - np.median(sample, axis=0))
        return sample[distances <= np.quantile(distances, 0.99)].mean(axis=0).astype("<f4")


def normalise(space: Space, vectors: Vectors) -> Vectors:
    """Return the `vectors` that `Items.place` would hold, without the cost of their points."""
    if isinstance(vectors, pl.Series):
        vectors = tag_vectors(space, vectors.to_list())
    space.check(vectors.shape)
    if space.is_sparse or (sparse.issparse(vectors) and not space.centre):
        return _normalise_sparse(space, vectors)
    normalised = np.empty(vectors.shape, np.float32)
    for rows in chunks(*vectors.shape):
        normalised[rows] = space.normalised(dense(vectors[rows]))
    return normalised


def fits(space: Space, contents: Any) -> bool:
    """Tell whether new vectors or tags can be placed in a space that was fitted to other items."""
    if isinstance(contents, pl.Series):
        return set(space.tags).issuperset(contents.explode().drop_nulls())
    if space.sketch and not space.columns[contents.indices].all():
        return False
    largest = max(abs(float(contents.max())), abs(float(contents.min())))
    return largest <= (
        _HEADROOM * space.scale if space.metric in ("l2", "dot") else limits.MAGNITUDE
    )


def tag_vectors(space: Space, sets: Sequence[Collection[str]]) -> Vectors:
    rows = [space.dimensions_of(tags) for tags in sets]
    columns = np.fromiter(chain.from_iterable(rows), np.int32)
    parts = np.ones(len(columns), np.float32), columns, np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(parts, (len(rows), space.dimensions))


def chunks(rows: int, columns: int) -> list[slice]:
    """Split rows into slices that are small enough to stay in the processor's cache."""
    return list(blocks(rows, columns, _CHUNK_CELLS))


def row_products(left: Vectors, right: Vectors) -> Floats:
    """Return the dot products of paired rows, in float64."""
    if sparse.issparse(left):
        return np.asarray(left.astype(np.float64).multiply(right).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", left, dense(right), dtype=np.float64))


def unit_length(vectors: Vectors) -> Vectors:
    if not sparse.issparse(vectors):
        return unit_rows(vectors.astype(np.float64)).astype(np.float32)
    lengths = np.sqrt(row_products(vectors, vectors))
    return (sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ vectors).astype(np.float32)


def _fit_space(vectors: Vectors, metric: Metric) -> Space:
    count, dimensions = vectors.shape
    largest = max(abs(float(vectors.max())), abs(float(vectors.min())))
    if largest > limits.MAGNITUDE:
        raise InputError(f"the vectors hold a value past {limits.MAGNITUDE:g}; scale them down")
    centre = sketch = b""
    width, scale = dimensions, 1.0
    if metric in ("l2", "dot"):  # so that squares neither overflow nor vanish in float32
        _check_spread(vectors, largest)
        scale = float(2.0 ** np.ceil(np.log2(max(largest, 1 / limits.MAGNITUDE))))
    if not sparse.issparse(vectors):
        if metric == "l2":  # an offset, such as a timestamp's, would use up float32's digits
            centre = np.median(vectors[:: -(-count // 4096)].astype("<f8"), axis=0).tobytes()
    elif dimensions > _UNFOLDED_DIMENSIONS or count * dimensions > _POINT_CELLS:
        room = min(max(_POINT_CELLS // count, _LEAST_WIDTH), limits.POINT_WIDTH)
        columns = _sketch(np.bincount(vectors.indices, minlength=dimensions), room)
        width, sketch = max(1, int(abs(columns).max())), columns.tobytes()
    return Space(metric, dimensions, width, scale, centre, sketch)


def _check_spread(vectors: Vectors, largest: float) -> None:
    sample = dense(abs(vectors[:: -(-vectors.shape[0] // 4096)].astype(np.float64)).max(axis=1))
    usual = np.quantile(sample[sample > 0], 0.5, method="lower") if sample.any() else largest
    if largest > limits.SPREAD * usual:
        row = dense(abs(vectors).max(axis=1)).argmax()
        raise InputError(
            f"row {row} holds a value of size {largest:.3g} where {usual:.3g} is usual, and the "
            f"limit is {limits.SPREAD:g} times that; if it marks a missing value, remove the row"
        )


def _sketch(uses: NDArray[np.intp], width: int) -> NDArray[np.int16]:
    """Map sparse dimensions to columns.

    Common ones get their own, and the rest share columns under random signs.
    """
    ranked = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    own = width if len(ranked) <= width else width // 2
    ranks = np.arange(len(ranked))
    signs = np.random.default_rng(0).choice([-1, 1], len(ranks))
    shared = (own + 1 + ranks % max(width - own, 1)) * signs
    columns = np.zeros(len(uses), "<i2")
    columns[ranked] = np.where(ranks < own, ranks + 1, shared)
    return columns


def _normalise_sparse(space: Space, vectors: Vectors) -> Vectors:
    if space.metric == "jaccard":
        return sparse.csr_array(vectors != 0, dtype=np.float32)
    scaled = sparse.csr_array(vectors.astype(np.float64)) / space.scale
    return unit_length(scaled) if space.metric == "cosine" else scaled.astype(np.float32)
