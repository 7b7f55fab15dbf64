"""Hashes for Euclidean and Manhattan distance (Datar, Immorlica, Indyk and Mirrokni, 2004).

With p-stable entries in v, the difference x.v - y.v is distributed as one such entry times the
distance from x to y. So near points tend to fall into the same window of the line.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nearveil.core.checks import check_choice, positive_number, whole_number
from nearveil.core.rows import InputRows, as_rows, dense, product_blocks
from nearveil.errors import InputError
from nearveil.hashing.seeds import SeedLike, random_stream, random_vectors
from nearveil.hashing.transformer import Transformer

_NORMS = (1, 2)


@dataclass(eq=False)
class PStableHash(Transformer):
    """Computes floor((x.v + b) / width) for each random vector v, as int64 (rows, n_hashes).

    `p` is 2 for Euclidean distance (Gaussian v) or 1 for Manhattan distance (Cauchy v). Your own
    `vectors`, shaped (hashes, features), replace the random ones and set the number of hashes. A
    given `offset` is one b for all hashes, or one for each. `dtype=np.float32` halves the memory
    and the time, but rounding then moves more of the points that lie at a window's edge.

    `fit` reads only the number of features, and sets `vectors_`, `offsets_` and `width_`.
    """

    n_hashes: int = 64
    _: KW_ONLY
    width: float = 4.0
    p: int = 2
    vectors: ArrayLike | None = None
    offset: ArrayLike | None = None
    dtype: DTypeLike = np.float64
    random_state: SeedLike = None

    def _fit(self, rows: InputRows) -> None:
        check_choice("p", self.p, _NORMS)
        check_choice("dtype", self.dtype, (np.float32, np.float64, "float32", "float64"))
        self.width_ = positive_number("width", self.width)
        stream = random_stream(self.random_state)
        self.vectors_ = self._vectors(stream, rows.shape[1])
        self.offsets_ = self._offsets(stream, len(self.vectors_)).astype(self.dtype)

    def _vectors(self, stream: "np.random.RandomState", features: int) -> NDArray[Any]:
        if self.vectors is None:
            draw = stream.standard_normal if self.p == 2 else stream.standard_cauchy
            count = whole_number("n_hashes", self.n_hashes)
            return random_vectors(draw, count, features, self.dtype)
        given = dense(as_rows(self.vectors, "vectors"))
        if not len(given) or given.shape[1] != features:
            raise InputError(
                f"vectors is shaped {given.shape} but X has {features} features; "
                f"give one row of {features} numbers for each hash"
            )
        return np.array(given, self.dtype, order="F")

    def _offsets(self, stream: "np.random.RandomState", count: int) -> NDArray[Any]:
        if self.offset is None:
            return stream.uniform(0, self.width_, count)
        given = as_rows([self.offset] if np.iterable(self.offset) else [[self.offset]], "offset")[0]
        if len(given) not in (1, count):
            raise InputError(
                f"offset has {len(given)} values for {count} hashes; give one, or one for each"
            )
        return np.broadcast_to(given, count)

    def _transform(self, rows: InputRows) -> NDArray[np.int64]:
        hashes = np.empty((rows.shape[0], len(self.vectors_)), np.int64)
        with np.errstate(over="ignore", invalid="ignore"):
            for block, windows in product_blocks(rows, self.vectors_):
                windows += self.offsets_
                windows /= self.width_
                if not -(2.0**63) < windows.min() <= windows.max() < 2.0**63:
                    raise InputError(
                        f"with width {self.width_}, a hash of X is too large for 64 bits; "
                        "scale X down or raise the width"
                    )
                hashes[block] = np.floor(windows, out=windows)
        return hashes


def pstable_collision_probability(
    distance: ArrayLike, *, width: float, p: int = 2
) -> NDArray[np.float64]:
    """Return the chance that two points this far apart share one hash.

    For k hashes, raise it to the power k.
    """
    check_choice("p", p, _NORMS)
    distances = np.asarray(distance, np.float64)
    if not (distances >= 0).all():
        raise InputError("a distance is negative or NaN; give distances of 0 or more")
    # Past these ratios the chance is 0 or 1 to within 1e-100, and their squares would not fit.
    with np.errstate(divide="ignore", over="ignore"):
        ratio = np.clip(positive_number("width", width) / np.abs(distances), 1e-100, 1e100)
    if p == 1:
        return (2 * np.arctan(ratio) - np.log1p(ratio**2) / ratio) / math.pi
    within_width = np.vectorize(math.erf, otypes=[np.float64])(ratio / math.sqrt(2))
    return within_width + math.sqrt(2 / math.pi) * np.expm1(-(ratio**2) / 2) / ratio
