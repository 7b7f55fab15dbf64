"""Check vectors from any source, without copying or widening them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

VectorArray: TypeAlias = "NDArray[Any] | csr_array"
RowNamer = Callable[[int], str]

_ROWS_PER_CHECK = 16_384


def _row(row: int) -> str:
    return f"row {row}"


def checked(matrix: Any, name: str, place: RowNamer = _row) -> VectorArray:
    """Check that a matrix is 2-D, real, finite and within the limits. It keeps its number type."""
    is_dense = isinstance(matrix, np.ndarray)
    check_form(matrix.dtype, matrix.shape, name, is_dense=is_dense)
    matrix = _plain_dense(matrix) if is_dense else _plain_sparse(matrix)
    if matrix.dtype.kind == "f" and (found := _first_not_finite(matrix)):
        row, dimension = found
        value = matrix[row, dimension]
        raise InputError(
            f"{name}, {place(row)}: dimension {dimension} is "
            f"{'NaN or missing' if np.isnan(value) else 'infinite'}; "
            "replace it with a finite number or remove the row"
        )
    return matrix


def check_form(dtype: np.dtype[Any], shape: tuple[int, ...], name: str, *, is_dense: bool) -> None:
    """Refuse a number type or a shape that vectors cannot have. No values need be read."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds {dtype} values; vectors must be real numbers")
    if len(shape) != 2:
        raise InputError(f"{name} is shaped {shape}; reshape it to (rows, dimensions)")
    rows, dimensions = shape
    if not rows or not dimensions:
        raise InputError(f"{name} is shaped {shape}, so it is empty; add a vector")
    limit = limits.DENSE_DIMENSIONS if is_dense else limits.SPARSE_DIMENSIONS
    if dimensions > limit:
        raise InputError(
            f"{name} has {dimensions:,} dimensions, and the limit for "
            f"{'dense' if is_dense else 'sparse'} vectors is {limit:,}; "
            "reduce them, or transpose it if its columns are the vectors"
        )


def _plain_dense(matrix: NDArray[Any]) -> NDArray[Any]:
    if np.ma.is_masked(matrix):
        matrix = np.ma.filled(matrix.astype(np.float64), np.nan)
    if matrix.dtype.kind == "b":
        return np.asarray(matrix).view(np.uint8)
    return np.asarray(matrix, matrix.dtype.newbyteorder("="))


def _plain_sparse(matrix: Any) -> "csr_array":
    from scipy.sparse import csr_array

    rows = csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()  # The caller's matrix must not change.
        rows.sum_duplicates()
    return rows.astype(np.uint8) if rows.dtype.kind == "b" else rows


def _first_not_finite(matrix: VectorArray) -> tuple[int, int] | None:
    if isinstance(matrix, np.ndarray):
        for start in range(0, len(matrix), _ROWS_PER_CHECK):
            finite = np.isfinite(matrix[start : start + _ROWS_PER_CHECK])
            if not finite.all():
                row, dimension = np.argwhere(~finite)[0]
                return start + int(row), int(dimension)
    elif len(wrong := np.flatnonzero(~np.isfinite(matrix.data))):
        row = np.searchsorted(matrix.indptr, wrong[0], side="right") - 1
        return int(row), int(matrix.indices[wrong[0]])
    return None


def check_lengths(lengths: NDArray[Any], name: str, place: RowNamer = _row) -> None:
    if len(odd := np.flatnonzero(lengths != lengths[0])):
        raise InputError(
            f"{name}, {place(int(odd[0]))}: the vector has {lengths[odd[0]]} dimensions but the "
            f"first has {lengths[0]}; give every vector the same length"
        )
