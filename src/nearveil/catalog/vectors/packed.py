"""Read vectors that a cell holds as the bytes of their floats: raw, listed, or encoded as text."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.catalog.vectors.checks import RowNamer
from nearveil.errors import InputError

_HEX = r"^(?:\\{1,2}x|0x)?((?:[0-9a-fA-F]{4})+)$"
PRINTED_BYTES = r"""^b['"](?:[ -\[\]-~]|\\[\\'"nrt]|\\x[0-9a-f]{2})*['"]$"""
"""Matches bytes as Python prints them."""
_FEWEST_LISTED_BYTES = 64
_FLOATS = "<f4", "<f8", "<f2"
_SAMPLE_BYTES = 1 << 16
_WIDEST_QUARTILES = 50
_MAGNITUDES = 1e-6, 1e4


def as_bytes(cells: pl.Series) -> pl.Series:
    """Decode each cell from hexadecimal, base64 or a Python literal. A failure gives null."""
    if cells.dtype == pl.Binary:
        return cells
    if cells.head(1).str.contains(PRINTED_BYTES).all():
        texts = zip(cells, cells.str.contains(PRINTED_BYTES), strict=True)
        unescaped = [
            text[2:-1].encode().decode("unicode_escape").encode("latin-1") if fits else None
            for text, fits in texts
        ]
        return pl.Series(unescaped, dtype=pl.Binary)
    if cells.head(20).str.contains(_HEX).all():
        return cells.str.extract(_HEX).str.decode("hex", strict=False)
    return cells.str.replace_all(r"[\r\n]", "").str.decode("base64", strict=False)


def float_type(cells: pl.Series) -> np.dtype[Any] | None:
    """Return the float type in which these bytes are numbers of similar size, or None.

    Read in the wrong width, mantissas land in exponents and the magnitudes scatter widely.
    """
    sample = cells.head(200).to_list()
    if not all(sample):
        return None
    size, content = len(sample[0]), b"".join(sample)[:_SAMPLE_BYTES]
    if not len(content) % 2:
        bfloats = (np.frombuffer(content, "<u2").astype("<u4") << 16).view("<f4")
        if len(bfloats) >= 16 and _of_one_scale(bfloats[::2]):  # Pairs would pass for float32.
            return None
    for dtype in map(np.dtype, _FLOATS):
        numbers = np.frombuffer(content, dtype, len(content) // dtype.itemsize)
        if not size % dtype.itemsize and _of_one_scale(numbers):
            return dtype
    return None


def floats_of_listed_bytes(rows: NDArray[Any]) -> NDArray[Any]:
    """Decode rows of integers that are really the bytes of floats. Other rows pass unchanged."""
    head = rows[:20]
    if rows.dtype.kind not in "iu" or rows.shape[1] < _FEWEST_LISTED_BYTES:
        return rows
    dtype = float_type(pl.Series([row.tobytes() for row in head.astype(np.uint8)]))
    # Counts in a narrow range pass for floats, but a float's lower bytes take every value.
    if dtype is None or np.ptp(head) < 200 or rows.min() < -128 or rows.max() > 255:
        return rows
    return np.ascontiguousarray(rows, np.uint8).view(dtype)


def _of_one_scale(numbers: NDArray[Any]) -> bool:
    if not np.isfinite(numbers).all() or not numbers.any():
        return False
    sizes = np.abs(numbers[numbers != 0].astype(float))
    low, high, top = np.quantile(sizes, [0.25, 0.75, 0.99], method="nearest")
    return bool(_MAGNITUDES[0] < low and top < _MAGNITUDES[1] and high < _WIDEST_QUARTILES * low)


def packed_vectors(cells: pl.Series, where: str, place: RowNamer) -> NDArray[Any]:
    """Return the vectors in cells of bytes, as `as_bytes` gives them."""
    sizes = cells.bin.size().fill_null(0).to_numpy()
    for row in map(int, np.flatnonzero(sizes != sizes[0])[:1]):
        raise InputError(
            f"{where}, {place(row)}: the vector has {sizes[row]} readable bytes but the first has "
            f"{sizes[0]}; give every vector the same length"
        )
    if (dtype := float_type(cells)) is None:
        raise InputError(
            f"{where} holds bytes that are not plainly little-endian floats; turn each cell into "
            "a list with numpy.frombuffer(cell, dtype).tolist(), "
            "or search the text instead with --text or text_columns="
        )
    return np.frombuffer(b"".join(cells.to_list()), dtype).reshape(len(cells), -1)
