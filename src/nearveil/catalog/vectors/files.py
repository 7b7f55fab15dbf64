"""Read vectors from .npy, .fvecs and SciPy .npz files, and from nested lists.

A file is judged by its header before its values are read.
"""

import math
import tokenize
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.lib import format as npy
from numpy.typing import NDArray

from nearveil.catalog.vectors.checks import check_form, check_lengths
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table
from nearveil.tables.parquet import ParquetFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FREE_ROWS = 10_000_000


def read_npy(file: PackedFile, queries: bool) -> NDArray[Any]:
    path = _unpacked(file)
    with _reading_npy(path):
        # Mapping holds the header's shape to the file's size, and reads no values.
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    check_form(mapped.dtype, _as_rows(mapped.shape, queries), str(path), is_dense=True)
    with _reading_npy(path):
        return np.asarray(np.load(path, allow_pickle=False))


@contextmanager
def _reading_npy(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, OverflowError, SyntaxError, ValueError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are unsafe to load; "
                "save an array of numbers, with rows of one length"
            ) from error
        raise InputError(
            f"{path} is a truncated or damaged .npy file ({error}); save it again"
        ) from error


def read_fvecs(file: PackedFile, queries: bool) -> NDArray[np.float32]:
    """Read an .fvecs file, whose rows are a little-endian int32 length and that many float32s."""
    path = _unpacked(file)
    length = int(next(iter(np.fromfile(path, "<i4", count=1)), 0))
    count, rest = divmod(path.stat().st_size, 4 * (max(length, 0) + 1))
    if length < 1 or rest:
        raise InputError(
            f"{path} is truncated or not .fvecs: its size is not a whole number of rows of "
            f"{length} dimensions; export it again"
        )
    check_form(np.dtype("<f4"), (count, length), str(path), is_dense=True)
    rows = np.fromfile(path, "<i4").reshape(-1, length + 1)
    check_lengths(rows[:, 0], str(path))
    return rows[:, 1:].view("<f4")


def read_npz(file: PackedFile, queries: bool) -> "csr_array":
    from scipy.sparse import load_npz

    path = _unpacked(file)
    # NumPy leaves a damaged file open if it opened it.
    with file.open() as content, _reading_npz(path), np.load(content) as archive:
        shape = _as_rows(tuple(map(int, archive["shape"])), queries)
        with archive.zip.open("data.npy") as values:
            is_first = npy.read_magic(values) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            sizes, _, dtype = header(values)
    check_form(dtype, shape, str(path), is_dense=False)
    count = math.prod(sizes)
    if shape[0] > max(_FREE_ROWS, 100 * count):  # Even an empty row takes memory.
        raise InputError(
            f"{path} claims {shape[0]:,} rows for {count:,} values; remove its empty rows"
        )
    with file.open() as content, _reading_npz(path):
        matrix = load_npz(content)
        # SciPy's conversions trust the indices, and would read out of bounds.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    return matrix


@contextmanager
def _reading_npz(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, NumPy and SciPy each let through whatever damage causes.
        raise InputError(
            f"{path} is not a whole SciPy sparse matrix ({error}); "
            "write sparse vectors with scipy.sparse.save_npz and dense ones with numpy.save"
        ) from error


def check_parquet_vectors(file: PackedFile, names: Sequence[str]) -> None:
    """Judge the column of vectors that has one of these names by its first row alone."""
    parquet = ParquetFile(file)
    name = Table(pl.DataFrame(schema=parquet.schema), str(file.path)).find(names)
    dtype = parquet.schema[name] if name else None
    if name and isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
        for vector in parquet.first_cells(name):
            where = f"{file.path}, column {name!r}"
            check_form(np.dtype(float), (1, len(vector) or 1), where, is_dense=True)


def _as_rows(shape: tuple[int, ...], queries: bool) -> tuple[int, ...]:
    """The shape as rows of vectors. Among queries, an array of one dimension is one vector."""
    return (1, *shape) if queries and len(shape) == 1 else shape


def _unpacked(file: PackedFile) -> Path:
    """NumPy reads these formats by path."""
    if file.compressed:
        raise InputError(f"{file.path} is a compressed array; unpack it first")
    return file.path


def stack_rows(rows: Sequence[Any], name: str) -> NDArray[Any]:
    """A nested list as an array."""
    try:
        return np.asarray(rows)
    except ValueError as error:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        check_lengths(np.array(lengths), name)
        raise InputError(f"{name} is nested unevenly; give one list of numbers a row") from error
