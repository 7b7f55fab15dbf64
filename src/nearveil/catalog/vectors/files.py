"""Read vectors from .npy, .fvecs and .npz files, and from nested lists.

A file is judged by its header before its values are read.
"""

import math
import tokenize
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.lib import format as npy
from numpy.typing import NDArray

from nearveil.catalog.vectors.checks import check_form, check_lengths
from nearveil.catalog.vectors.finding import is_embedding
from nearveil.errors import InputError
from nearveil.tables import PackedFile, Table
from nearveil.tables.packed import EXPANSION, FREE_EXPANSION_BYTES
from nearveil.tables.parquet import ParquetFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FREE_ROWS = 10_000_000
_Form = tuple[tuple[int, ...], np.dtype[Any]]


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


def read_npz(file: PackedFile, queries: bool) -> "Table | csr_array":
    """Read a SciPy sparse matrix, or NumPy's named arrays as the columns of a table."""
    path = _unpacked(file)
    with file.open() as content, _reading_npz(path), zipfile.ZipFile(content) as archive:
        members = {one.filename: one for one in archive.infolist() if one.filename.endswith(".npy")}
        is_sparse = {"format.npy", "shape.npy"} <= members.keys() or "indptr.npy" in members
        forms = {} if is_sparse else {name[:-4]: _header(archive, name) for name in members}
    return _read_sparse(file, queries) if is_sparse else _read_arrays(file, forms, queries)


def _header(archive: zipfile.ZipFile, name: str) -> _Form:
    with archive.open(name) as values:
        is_first = npy.read_magic(values) == (1, 0)
        header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = header(values)
    return shape, dtype


def _read_arrays(file: PackedFile, forms: dict[str, _Form], queries: bool) -> Table:
    """Read an .npz as a table. The matrix is the vectors, and each other array is a field."""
    path = file.path
    for name in (name for name, (_, dtype) in forms.items() if dtype.hasobject):
        raise InputError(
            f"{path}, array {name!r} holds pickled Python objects, which are unsafe to load; "
            "save it again after .astype(str) or .astype(float)"
        )
    shapes = {
        name: _as_rows(shape, queries and len(forms) == 1) for name, (shape, _) in forms.items()
    }
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if len({shapes[name][0] for name in matrices}) != 1:
        listing = ", ".join(f"{name[:40]!r} {shape}" for name, shape in [*shapes.items()][:10])
        raise InputError(
            f"{path} has no single array shaped (rows, dimensions) among {listing}; "
            "save the one to use with numpy.save('vectors.npy', numpy.load(FILE)[NAME])"
        )
    for name in matrices:
        check_form(forms[name][1], shapes[name], f"{path}, array {name!r}", is_dense=True)
    rows = shapes[matrices[0]][0]
    fields = [
        n for n, (shape, dtype) in forms.items() if shape == (rows,) and dtype.kind in "biufSU"
    ]
    kept = [*fields, *matrices]
    size = sum(math.prod(shapes[name]) * forms[name][1].itemsize for name in kept)
    if size > max(FREE_EXPANSION_BYTES, EXPANSION * file.size):
        raise InputError(
            f"{path} unpacks to over {EXPANSION} times its size, like a decompression bomb; "
            "if you trust it, save it with numpy.savez"
        )
    columns = {}
    with file.open() as content, _reading_npz(path), np.load(content) as archive:
        for name in kept:
            array = archive[name].reshape(shapes[name])
            array = np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
            array = array.view(np.uint8) if array.dtype.kind == "b" and array.ndim > 1 else array
            columns[name] = pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    if (
        len(matrices) == 1
        and "vector" not in columns
        and not is_embedding(columns[kept[-1]].alias(kept[-1]))
    ):
        columns["vector"] = columns.pop(kept[-1])
    notes = [
        f"left out the array {name!r} of {path}, which is not one plain value for each vector"
        for name in forms
        if name not in kept
    ]
    return Table(pl.DataFrame(columns), str(path), notes=tuple(notes))


def _read_sparse(file: PackedFile, queries: bool) -> "csr_array":
    from scipy.sparse import load_npz

    path = file.path
    # NumPy leaves a damaged file open if it opened it.
    with file.open() as content, _reading_npz(path), np.load(content) as archive:
        shape = _as_rows(tuple(map(int, archive["shape"])), queries)
        sizes, dtype = _header(archive.zip, "data.npy")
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
            f"{path} is not a whole SciPy sparse matrix or NumPy archive ({error}); "
            "write sparse vectors with scipy.sparse.save_npz and dense ones with numpy.savez"
        ) from error


def check_parquet_vectors(file: PackedFile, names: Sequence[str]) -> None:
    """Check the dimensions of a Parquet column of vectors from its first row alone."""
    parquet = ParquetFile(file)
    name = Table(pl.DataFrame(schema=parquet.schema), str(file.path)).find(names)
    dtype = parquet.schema[name] if name else None
    if name and isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
        for vector in parquet.head(1, [name])[name].drop_nulls():
            where = f"{file.path}, column {name!r}"
            check_form(np.dtype(float), (1, len(vector) or 1), where, is_dense=True)


def _as_rows(shape: tuple[int, ...], queries: bool) -> tuple[int, ...]:
    """Return a shape as (rows, dimensions). Among queries, a 1-D array is one vector."""
    return (1, *shape) if queries and len(shape) == 1 else shape


def _unpacked(file: PackedFile) -> Path:
    """Return the path for NumPy to open. A compressed file is refused."""
    if file.compressed:
        raise InputError(f"{file.path} is a compressed array; unpack it first")
    return file.path


def stack_rows(rows: Sequence[Any], name: str) -> NDArray[Any]:
    """Return a nested list as an array. An error names the first row of another length."""
    try:
        return np.asarray(rows)
    except ValueError as error:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        check_lengths(np.array(lengths), name)
        raise InputError(f"{name} is nested unevenly; give one list of numbers a row") from error
