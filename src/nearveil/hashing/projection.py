"""Random projection to fewer dimensions that nearly keeps distances (Johnson and Lindenstrauss)."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.hashing.options import positive_number, whole_number
from nearveil.hashing.rows import Rows, products
from nearveil.hashing.seeds import Seed, random_stream, random_vectors
from nearveil.hashing.transformer import Transformer


@dataclass(eq=False)
class JohnsonLindenstrauss(Transformer):
    """A Gaussian projection, giving a dense array shaped (rows, n_components).

    With `n_components="auto"`, the size is `johnson_lindenstrauss_size` of the fitted rows and
    `eps`. It computes in float32 if it was fitted on float32, and otherwise in float64.

    `fit` reads only the shape and type of X. It sets `n_components_`, and `components_`, shaped
    (n_components, features).
    """

    n_components: int | Literal["auto"] = "auto"
    _: KW_ONLY
    eps: float = 0.1
    random_state: Seed = None

    def _fit(self, rows: Rows) -> None:
        self.n_components_ = count = self._size(*rows.shape)
        draw = partial(random_stream(self.random_state).normal, scale=1 / math.sqrt(count))
        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        self.components_ = random_vectors(draw, count, rows.shape[1], dtype)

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

    def _transform(self, rows: Rows) -> NDArray[Any]:
        projected = np.empty((rows.shape[0], self.n_components_), self.components_.dtype)
        for block, values in products(rows, self.components_):
            projected[block] = values
        return projected


def johnson_lindenstrauss_size(n_samples: int, *, eps: float = 0.1) -> int:
    """4 ln(n) / (eps^2 / 2 - eps^3 / 3), rounded up (Dasgupta and Gupta, 2003).

    At this size, the chance that a given pair's squared distance changes by more than a share
    `eps` is at most 2 / n^2.
    """
    points = whole_number("the number of rows", n_samples, low=2)
    eps = positive_number("eps", eps, below=1)
    return math.ceil(4 * math.log(points) / (eps**2 / 2 - eps**3 / 3))
