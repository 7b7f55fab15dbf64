"""Take arrays, sparse matrices and data frames as rows, without importing their libraries."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError

Rows: TypeAlias = Any
"""A 2-D NumPy array or a SciPy CSR matrix, of finite real numbers."""

_BLOCK_VALUES = 1 << 22


def as_rows(source: Any, name: str = "X") -> Rows:
    """The source in its own number type. It is copied only if it must be, and never changed."""
    is_sparse = hasattr(source, "tocsr")
    rows: Rows = source if is_sparse else _as_array(source, name)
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


def dense(rows: Rows) -> NDArray[Any]:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def blocks(count: int, width: int, values: int = _BLOCK_VALUES) -> Iterator[slice]:
    """Runs of rows that hold about so many values, which bounds the memory of a step."""
    step = max(1, values // width)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def products(rows: Rows, vectors: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Block by block, each row's dot product with each vector, in the vectors' number type."""
    count, features = rows.shape
    if isinstance(rows, np.ndarray):
        for block in blocks(count, max(features, len(vectors))):
            yield block, rows[block].astype(vectors.dtype, copy=False) @ vectors.T
        return
    for block in blocks(count, len(vectors)):
        # Built from the parts, since SciPy's slicing copies and its `astype` sorts its input.
        starts = rows.indptr[block.start : block.stop + 1]
        entries = slice(starts[0], starts[-1])
        values = rows.data[entries].astype(vectors.dtype, copy=False)
        parts = (values, rows.indices[entries], starts - starts[0])
        yield block, type(rows)(parts, shape=(len(starts) - 1, features)) @ vectors.T
