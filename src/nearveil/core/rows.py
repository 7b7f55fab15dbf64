"""Take arrays, sparse matrices and data frames as rows, without importing their libraries."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError

InputRows: TypeAlias = Any
"""A 2-D NumPy array or a SciPy CSR matrix, of finite real numbers."""

_BLOCK_VALUES = 1 << 22


def as_rows(source: Any, name: str = "X") -> InputRows:
    """Return the source as a matrix of its own number type. It is copied only if it must be."""
    is_sparse = hasattr(source, "tocsr")
    rows: InputRows = source if is_sparse else _as_array(source, name)
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {rows.dtype} values; give real numbers")
    if rows.ndim != 2 or not rows.shape[1]:
        raise InputError(
            f"{name} is shaped {rows.shape}; reshape it to (rows, features), "
            "with reshape(1, -1) for one row"
        )
    rows = rows.tocsr() if is_sparse else rows
    values = rows.data if is_sparse else rows
    # NaN and infinity both reach the extremes, which need no array of flags.
    if values.dtype.kind == "f" and values.size and not np.isfinite(extremes(values)).all():
        raise InputError(f"{name} holds NaN or infinite values; replace them with finite numbers")
    return rows


def _as_array(source: Any, name: str) -> NDArray[Any]:
    if isinstance(source, np.ndarray) and np.any(getattr(source, "mask", False)):
        raise InputError(f"{name} has masked values; fill them with finite numbers")
    try:
        array = np.asarray(source)
        # A frame that mixes booleans and numbers arrives as objects.
        return array.astype(np.float64) if array.dtype.kind == "O" else array
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not a table of numbers ({error}); give rows of numbers, all of one length"
        ) from error


def extremes(values: NDArray[Any]) -> tuple[Any, Any]:
    return values.min(), values.max()


def dense(rows: InputRows) -> NDArray[Any]:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def unit_rows(rows: NDArray[Any]) -> NDArray[Any]:
    """Scale floats to length one along their last axis. A row of zeros stays as it is."""
    lengths = np.sqrt(np.einsum("...i,...i->...", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[..., None]


def blocks(count: int, width: int, values: int = _BLOCK_VALUES) -> Iterator[slice]:
    """Return slices of `count` rows that hold about `values` values each, to bound memory."""
    step = max(1, values // max(1, width))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def product(rows: InputRows, vectors: NDArray[Any]) -> NDArray[Any]:
    """Return each row's dot product with each vector, in the vectors' number type."""
    if not isinstance(rows, np.ndarray):
        # SciPy's own `astype` would sort the caller's matrix.
        values = rows.data.astype(vectors.dtype, copy=False)
        return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape) @ vectors.T
    if len(rows) == 1:
        # BLAS would wake its threads, which takes milliseconds on a busy machine.
        return np.einsum("f,vf->v", rows[0].astype(vectors.dtype, copy=False), vectors)[None]
    products = np.empty((len(rows), len(vectors)), vectors.dtype)
    for block in blocks(*rows.shape):
        np.matmul(rows[block].astype(vectors.dtype, copy=False), vectors.T, out=products[block])
    return products


def product_blocks(rows: InputRows, vectors: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield the product a block of rows at a time, for callers that need not hold all of it."""
    for block in blocks(rows.shape[0], len(vectors)):
        is_whole = block.stop - block.start == rows.shape[0]
        yield block, product(rows if is_whole else rows[block], vectors)
