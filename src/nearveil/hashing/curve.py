"""Lay a grid over real-valued data, and give each row the Hilbert key of its cell."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nearveil.core.checks import check_choice, whole_number
from nearveil.core.rows import InputRows, dense
from nearveil.errors import InputError
from nearveil.hashing.hilbert import MOST_BITS, hilbert_keys
from nearveil.hashing.transformer import Transformer

_QUANTILES = {"quantile": 1_025, "range": 2}


@dataclass(eq=False)
class HilbertCurve(Transformer):
    """Maps rows of real numbers to Hilbert keys, on a grid of 2**bits cells along each feature.

    `scaling="quantile"` puts equal shares of the fitted rows in a feature's cells, and `"range"`
    gives the cells equal widths. A value outside the fitted range counts as the nearest end.
    Sparse input is made dense, so project wide data first.

    `fit` sets `bits_` and `scales_`: for each feature, rising values and their places from 0 to 1.
    """

    bits: int = 8
    _: KW_ONLY
    scaling: Literal["quantile", "range"] = "quantile"

    def cells(self, X: Any) -> NDArray[np.uint32]:
        """Return each row's coordinates on the grid, shaped (rows, features)."""
        return self._cells(self._fitting_rows(X))

    def _fit(self, rows: InputRows) -> None:
        self.bits_ = whole_number("bits", self.bits, high=MOST_BITS)
        check_choice("scaling", self.scaling, tuple(_QUANTILES))
        if not rows.shape[0]:
            raise InputError("X has no rows to lay the grid over; give at least one")
        self.scales_ = [_scale(column, _QUANTILES[self.scaling]) for column in dense(rows).T]

    def _transform(self, rows: InputRows) -> NDArray[np.uint64]:
        return hilbert_keys(self._cells(rows), self.bits_)

    def _cells(self, rows: InputRows) -> NDArray[np.uint32]:
        places = np.empty(rows.shape[::-1], np.float64)
        for feature, column in enumerate(dense(rows).T):
            places[feature] = np.interp(column, *self.scales_[feature])
        places *= 2.0**self.bits_
        return np.minimum(places, 2.0**self.bits_ - 1, out=places).astype(np.uint32).T


def _scale(column: NDArray[Any], count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    shares = np.linspace(0, 1, count)
    quantiles = np.quantile(np.sort(column).astype(np.float64), shares)
    # A repeated value sits in the middle of its share, apart from the values on both sides.
    values, owners = np.unique(quantiles, return_inverse=True)
    return values, np.bincount(owners, shares) / np.bincount(owners)
