"""Read vectors from .npy, .fvecs and SciPy .npz files, and from nested lists."""

import tokenize
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nearveil.catalog.vectors import check_lengths
from nearveil.errors import InputError
from nearveil.tables import PackedFile

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FREE_ROWS = 10_000_000


def read_npy(file: PackedFile) -> NDArray[Any]:
    path = _unpacked(file)
    try:
        # Mapping first holds the header's shape to the file's size before anything is allocated.
        np.load(path, mmap_mode="r", allow_pickle=False)
        return np.asarray(np.load(path, allow_pickle=False))
    except (EOFError, OverflowError, SyntaxError, ValueError, tokenize.TokenError) as error:
        if "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are unsafe to load; "
                "save an array of numbers, with rows of one length"
            ) from error
        raise InputError(
            f"{path} is a truncated or damaged .npy file ({error}); save it again"
        ) from error


def read_fvecs(file: PackedFile) -> NDArray[np.float32]:
    """Each row is a little-endian int32 length, then that many float32 values."""
    path = _unpacked(file)
    words = np.fromfile(path, "<i4")
    length = int(words[0]) if len(words) else 0
    if length < 1 or path.stat().st_size % (4 * (length + 1)):
        raise InputError(
            f"{path} is truncated or not .fvecs: its size is not a whole number of rows of "
            f"{length} dimensions; export it again"
        )
    rows = words.reshape(-1, length + 1)
    check_lengths(rows[:, 0], str(path))
    return rows[:, 1:].view("<f4")


def read_npz(file: PackedFile) -> "csr_array":
    from scipy.sparse import load_npz

    path = _unpacked(file)
    try:
        with file.open() as content:  # NumPy leaves a damaged file open if it opened it.
            matrix = load_npz(content)
        # SciPy's conversions trust the indices, and would read out of bounds.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
    except Exception as error:  # zipfile, NumPy and SciPy each let through whatever damage causes.
        raise InputError(
            f"{path} is not a whole SciPy sparse matrix ({error}); "
            "write sparse vectors with scipy.sparse.save_npz and dense ones with numpy.save"
        ) from error
    if matrix.shape[0] > max(_FREE_ROWS, 100 * matrix.nnz):  # Even an empty row takes memory.
        raise InputError(
            f"{path} claims {matrix.shape[0]:,} rows for {matrix.nnz:,} values; "
            "remove its empty rows"
        )
    return matrix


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
