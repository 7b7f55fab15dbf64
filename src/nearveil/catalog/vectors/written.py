"""Read vectors that are written out in a cell, as databases, Python and NumPy print them."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.catalog.vectors.checks import RowNamer, check_form, check_lengths
from nearveil.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
SHORTEST_UNNAMED = 16
"""In a table with text, a list of fewer numbers, such as shoe sizes, is an ordinary field."""
SPARSE = r"^\{([^{}]*)\}/(\d{1,9})$"
"""Matches pgvector's sparsevec, such as {1:0.5,3:2}/16. Its positions count from 1."""
TRIPLE = r"^\((\d{1,9}),\s*\[([\d\s,]*)\],\s*\[([-+\d\s.,eE]*)\]\)$"
"""Matches Spark's length, positions from 0 and values, such as (16,[0,2],[0.5,2.0])."""

_SPARSE_EXAMPLE = "{1:0.5,3:2}/16, whose positions run from 1 to the number after the slash"
_TRIPLE_EXAMPLE = "(16,[0,2],[0.5,2]), with a value for each position below its length"
_TYPED_NUMBER = rf"""\{{\s*["'][^"']+["']\s*:\s*["']?{NUMBER}["']?\s*\}}"""
_TYPED_NUMBERS = re.compile(rf"\[\s*{_TYPED_NUMBER}(?:\s*,\s*{_TYPED_NUMBER})+\s*\]")
_ELIDED = r"[^\[\]]{0,200}\d\.?,?\s+\.\.\.,?\s+[-+]?\d"
_CUT = r"\s*(?:-?\d\.\d{4,}(?:e-?\d+)?[,\s]+){2,}[-\d.e]*(?:\.\.\.|…)\]?$"

# What surrounds the numbers in array([1., 2.], dtype=float32) and in [np.float32(1.0), ...].
_PYTHON = r",\s*(?:dtype|device|grad_fn|shape)=[^\]]*$|(?:np\.|numpy\.|torch\.)?[A-Za-z]\w*\(|[()]"
_EDGES = "[]{} \t\r\n"
_CELLS_AT_ONCE = 2_000


def numbers_in(cells: pl.Series) -> pl.Series:
    """Parse each cell as a list of floats. A member that is not a number becomes null."""
    if cells.str.contains("(", literal=True).any():
        cells = cells.str.replace_all(_PYTHON, "")
    cells = cells.str.strip_chars(_EDGES).str.replace_many([", ", '"', "'"], [",", "", ""])
    if cells.str.contains(r"[\s;|]").any():
        # Between semicolons or bars, a comma may be a decimal mark, so it divides nothing.
        commas = cells.str.replace_all(r"\s*,\s*|\s+", ",")
        others = cells.str.replace_all(",", "?").str.replace_all(r"\s*[;|]\s*", ",")
        cells = others.zip_with(cells.str.contains("[;|]").fill_null(False), commas)
    return cells.str.split(",").cast(pl.List(pl.Float64), strict=False)


def untyped(cells: pl.Series) -> pl.Series | None:
    """Rewrite lists such as [{"N": "0.5"}, ...] as "[0.5,...]". Return None for other cells."""
    if isinstance(cells.dtype, pl.Struct) and len(cells.dtype.fields) == 1:  # the JSON of a cell
        cells = cells.struct.unnest().to_series()
    if cells.dtype != pl.String or not _TYPED_NUMBERS.fullmatch(cells[0] or ""):
        return None
    return cells.str.replace_all(r"""\{\s*["'][^"']+["']\s*:|["'}\s]""", "")


def written_lists(cells: pl.Series, where: str, place: RowNamer) -> pl.Series:
    """Parse each cell as a list of floats. Raise an InputError for any other cell."""
    starts = range(0, len(cells), _CELLS_AT_ONCE)
    lists = pl.concat([numbers_in(cells.slice(at, _CELLS_AT_ONCE)) for at in starts])
    for row in (lists.list.drop_nulls().list.len() < lists.list.len()).arg_true().head(1):
        if is_abridged(cells[row]):
            raise InputError(
                f"{where}, {place(row)}: the vector was printed with ... in place of most of its "
                "numbers; export it again after .tolist(), or as Parquet"
            )
        raise not_numbers(where, place(row), cells[row])
    return lists


def not_numbers(where: str, place: str, cell: object) -> InputError:
    shown = str(cell.to_list() if isinstance(cell, pl.Series) else cell)[:60]
    return InputError(f"{where}, {place}: {shown!r} is not a list of numbers such as [0.5, 2]")


def is_abridged(cell: str) -> bool:
    """Whether a cell starts like an array that NumPy or pandas shortened with "..."."""
    start = r"\s*(?:[\w.]+\()?\[+"
    return bool(re.match(rf"{start}(?:{_ELIDED}|{_CUT})", cell[:400]))


def is_measured(numbers: Sequence[float]) -> bool:
    """Whether numbers look like an embedding, rather than ids or sorted sizes or years."""
    is_ordered = all(a < b for a, b in pairwise(numbers))
    return not is_ordered and any(number % 1 for number in numbers)


def sparse_vectors(cells: pl.Series, where: str, place: RowNamer) -> "csr_array":
    from scipy.sparse import csr_array

    refuse = partial(_refuse_sparse, cells, where, place, _SPARSE_EXAMPLE)
    entries, widths = cells.str.extract_groups(SPARSE).struct.unnest()
    entry = rf"\s*\d{{1,9}}\s*:\s*{NUMBER}\s*"
    fits = entries.str.contains(rf"^(?:{entry}(?:,{entry})*)?$").fill_null(False)
    refuse(fits.not_().arg_true().to_numpy())
    check_lengths(lengths := widths.cast(pl.Int64).to_numpy(), where, place)
    shape = len(cells), int(lengths[0])
    check_form(np.dtype(float), shape, where, is_dense=False)
    pairs = entries.str.extract_all(r"[^\s,:]+")
    flat = pairs.explode().drop_nulls().cast(pl.Float64).to_numpy()
    rows = np.repeat(np.arange(len(cells)), pairs.list.len().to_numpy() // 2)
    indices = flat[::2].astype(np.int64) - 1
    refuse(rows[(indices < 0) | (indices >= shape[1])])
    return csr_array((flat[1::2], (rows, indices)), shape)


def triple_vectors(cells: pl.Series, where: str, place: RowNamer) -> "csr_array":
    from scipy.sparse import csr_array

    refuse = partial(_refuse_sparse, cells, where, place, _TRIPLE_EXAMPLE)
    widths, *texts = cells.str.extract_groups(TRIPLE).struct.unnest()
    places, values = (one.str.extract_all(r"[^\s,]+") for one in texts)
    values = values.cast(pl.List(pl.Float64), strict=False).list.drop_nulls()
    refuse((places.list.len() != values.list.len()).fill_null(True).arg_true().to_numpy())
    check_lengths(lengths := widths.cast(pl.Int64).to_numpy(), where, place)
    shape = len(cells), int(lengths[0])
    check_form(np.dtype(float), shape, where, is_dense=False)
    rows = np.repeat(np.arange(len(cells)), places.list.len().to_numpy())
    indices = places.explode().drop_nulls().cast(pl.Float64).to_numpy()
    refuse(rows[indices >= shape[1]])
    flat = values.explode().drop_nulls().to_numpy()
    return csr_array((flat, (rows, indices.astype(np.int64))), shape)


def _refuse_sparse(
    cells: pl.Series, where: str, place: RowNamer, example: str, rows: NDArray[Any]
) -> None:
    for row in map(int, rows[:1]):
        raise InputError(
            f"{where}, {place(row)}: {cells[row][:60]!r} is not a sparse vector such as {example}"
        )
