"""A catalogue's vectors, fitted into a space."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.errors import InputError
from nearveil.search.space import Floats, Metric, Space, unit

Vectors = Any
"""Rows of a NumPy array or of a SciPy CSR array."""

_POINT_CELLS = 1 << 27  # sparse items are folded until all their points are no larger
_LEAST_WIDTH = 256
_CHUNK_CELLS = 1 << 18


@dataclass(frozen=True)
class Items:
    space: Space
    vectors: Vectors
    """Normalised, and sparse if the user's were."""
    points: NDArray[np.float32]

    @classmethod
    def fit(cls, vectors: Vectors, metric: Metric, encoder: str) -> Self:
        return cls.place(_fit_space(vectors, metric, encoder), vectors)

    @classmethod
    def place(cls, space: Space, vectors: Vectors) -> Self:
        """Put the user's vectors into a space."""
        space.check(vectors.shape)
        if sparse.issparse(vectors) and not space.centre:
            return cls.of_normalised(space, _normalise_sparse(space, vectors))
        normalised = np.empty(vectors.shape, np.float32)
        for rows in chunks(*vectors.shape):
            normalised[rows] = space.normalised(dense(vectors[rows]))
        return cls.of_normalised(space, normalised)

    @classmethod
    def of_normalised(cls, space: Space, vectors: Vectors) -> Self:
        points = vectors
        if space.metric == "jaccard":
            points = unit_rows(points)
        if space.sketch:
            used = np.flatnonzero(space.columns)
            signs, columns = np.sign(space.columns[used]), abs(space.columns[used]) - 1
            shape = space.dimensions, space.width
            points = points @ sparse.csr_array((signs, (used, columns)), shape, np.float32)
        return cls(space, vectors, dense(points).astype(np.float32, copy=False))

    def __len__(self) -> int:
        return len(self.points)


def chunks(rows: int, columns: int) -> list[slice]:
    """Runs of rows that are small enough to stay in the cache."""
    stride = max(1, _CHUNK_CELLS // columns)
    return [slice(start, min(start + stride, rows)) for start in range(0, rows, stride)]


def dense(vectors: Vectors) -> NDArray[Any]:
    return np.asarray(vectors.toarray() if sparse.issparse(vectors) else vectors)


def row_products(left: Vectors, right: Vectors) -> Floats:
    """The dot products of paired rows, in float64."""
    if sparse.issparse(left):
        return np.asarray(left.astype(np.float64).multiply(right).sum(axis=1)).ravel()
    return np.asarray(np.einsum("ij,ij->i", left, dense(right), dtype=np.float64))


def unit_rows(vectors: Vectors) -> Vectors:
    if not sparse.issparse(vectors):
        return unit(vectors).astype(np.float32)
    lengths = np.sqrt(row_products(vectors, vectors))
    return (sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ vectors).astype(np.float32)


def _fit_space(vectors: Vectors, metric: Metric, encoder: str) -> Space:
    count, dimensions = vectors.shape
    largest = max(abs(float(vectors.max())), abs(float(vectors.min())))
    if largest > limits.MAGNITUDE:
        raise InputError(f"the vectors hold a value past {limits.MAGNITUDE:g}; scale them down")
    centre = sketch = b""
    width, scale = dimensions, 1.0
    if metric in ("l2", "dot"):  # so that squares neither overflow nor vanish in float32
        scale = float(2.0 ** np.ceil(np.log2(max(largest, 1 / limits.MAGNITUDE))))
    if not sparse.issparse(vectors):
        if metric == "l2":  # an offset, such as a timestamp's, would use up float32's digits
            centre = np.median(vectors[:: -(-count // 4096)].astype("<f8"), axis=0).tobytes()
    elif dimensions > limits.DENSE_DIMENSIONS or count * dimensions > _POINT_CELLS:
        room = min(max(_POINT_CELLS // count, _LEAST_WIDTH), limits.POINT_WIDTH)
        columns = _sketch(np.bincount(vectors.indices, minlength=dimensions), room)
        width, sketch = max(1, int(abs(columns).max())), columns.tobytes()
    return Space(metric, dimensions, width, scale, centre, sketch, encoder)


def _sketch(uses: NDArray[np.intp], width: int) -> NDArray[np.int16]:
    """Give the commonest dimensions columns of their own. The rest share, under random signs."""
    ranked = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    own = width if len(ranked) <= width else width // 2
    ranks = np.arange(len(ranked))
    shared = (own + 1 + ranks % max(width - own, 1)) * np.random.default_rng(0).choice(
        [-1, 1], len(ranks)
    )
    columns = np.zeros(len(uses), "<i2")
    columns[ranked] = np.where(ranks < own, ranks + 1, shared)
    return columns


def _normalise_sparse(space: Space, vectors: Vectors) -> Vectors:
    if space.metric == "jaccard":
        return (vectors != 0).astype(np.float32)
    scaled = vectors.astype(np.float64) / space.scale
    return unit_rows(scaled) if space.metric == "cosine" else scaled.astype(np.float32)
