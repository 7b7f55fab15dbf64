"""Random projection to fewer dimensions that nearly keeps distances (Johnson and Lindenstrauss)."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nearveil.core.checks import positive_number, whole_number
from nearveil.core.rows import InputRows, blocks, product
from nearveil.errors import InputError
from nearveil.hashing.seeds import SeedLike, random_stream, random_vectors
from nearveil.hashing.transformer import Transformer

_CACHED_ENTRIES = 1 << 17


@dataclass(eq=False)
class JohnsonLindenstrauss(Transformer):
    """Projects rows at random to a dense array shaped (rows, n_components).

    With `n_components="auto"`, the size is `johnson_lindenstrauss_size` of the fitted rows and
    `eps`. It computes in float32 if it was fitted on float32, and otherwise in float64.

    Entries are Gaussian unless `nonzeros` is set. Then each feature goes, with a random sign, to
    one component in each of that many bands (Kane and Nelson, 2014). That is faster on sparse input
    and as accurate on average, but large errors are commoner when a few features dominate a row.

    `fit` reads only the shape and type of X. It sets `n_components_`, and `components_`, shaped
    (n_components, features).
    """

    n_components: int | Literal["auto"] = "auto"
    _: KW_ONLY
    eps: float = 0.1
    nonzeros: int | None = None
    random_state: SeedLike = None

    def _fit(self, rows: InputRows) -> None:
        self.n_components_ = count = self._size(*rows.shape)
        stream = random_stream(self.random_state)
        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        self._spread: _Spread | None = None
        if self.nonzeros is None:
            draw = partial(stream.normal, scale=1 / math.sqrt(count))
            self.components_ = random_vectors(draw, count, rows.shape[1], dtype)
        else:
            bands = whole_number("nonzeros", self.nonzeros, high=count)
            self._spread = _Spread(stream, count, rows.shape[1], bands, dtype)
            self.components_ = self._spread.matrix()

    def _size(self, points: int, features: int) -> int:
        if self.n_components != "auto":
            return whole_number("n_components", self.n_components)
        size = johnson_lindenstrauss_size(points, eps=self.eps)
        if size > features:
            raise InputError(
                f"eps={self.eps} on {points:,} rows needs {size:,} components, more than the "
                f"{features:,} features of X; raise eps or set n_components"
            )
        return size

    def _transform(self, rows: InputRows) -> NDArray[Any]:
        if self._spread is None or isinstance(rows, np.ndarray):
            return product(rows, self.components_)
        return self._spread.project(rows)


class _Spread:
    """A sparse projection, as each feature's target components and their weights."""

    def __init__(
        self,
        stream: "np.random.RandomState",
        count: int,
        features: int,
        bands: int,
        dtype: DTypeLike,
    ) -> None:
        self.count = count
        edges = np.arange(bands + 1, dtype=np.int64) * count // bands
        draws = stream.randint(0, 2**32, (features, bands), dtype=np.uint32).astype(np.int64)
        self.targets = (edges[:-1] + (draws >> 1) % np.diff(edges)).astype(np.int32)
        self.weights = ((1 - 2 * (draws & 1)) / math.sqrt(bands)).astype(dtype)

    def matrix(self) -> NDArray[Any]:
        by_feature = np.zeros((len(self.targets), self.count), self.weights.dtype)
        np.put_along_axis(by_feature, self.targets, self.weights, axis=1)
        return by_feature.T

    def project(self, rows: InputRows) -> NDArray[Any]:
        bands = self.targets.shape[1]
        projected = np.empty((rows.shape[0], self.count), self.weights.dtype)
        entries_per_row = 1 + bands * rows.nnz // max(1, rows.shape[0])
        for block in blocks(rows.shape[0], entries_per_row, _CACHED_ENTRIES):
            starts = rows.indptr[block.start : block.stop + 1]
            entries = slice(starts[0], starts[-1])
            features = rows.indices[entries].astype(np.intp)
            values = self.weights.take(features, axis=0)
            values *= rows.data[entries, None]
            targets = self.targets.take(features, axis=0)
            moved = (values.ravel(), targets.ravel(), (starts - starts[0]) * bands)
            # Entries that land on one component are summed as the block is made dense.
            type(rows)(moved, shape=projected[block].shape).toarray(out=projected[block])
        return projected


def johnson_lindenstrauss_size(n_samples: int, *, eps: float = 0.1) -> int:
    """Return 4 ln(n) / (eps^2 / 2 - eps^3 / 3), rounded up (Dasgupta and Gupta, 2003).

    At this size, the chance that a given pair's squared distance changes by more than a share
    `eps` is at most 2 / n^2.
    """
    points = whole_number("the number of rows", n_samples, low=2)
    eps = positive_number("eps", eps, below=1)
    return math.ceil(4 * math.log(points) / (eps**2 / 2 - eps**3 / 3))
