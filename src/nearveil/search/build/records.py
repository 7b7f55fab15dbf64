"""Packing records into the columns of the fetch matrix."""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.progress import Progress
from nearveil.search.build.items import Items
from nearveil.search.records import Records, pack_vector

_STEP = "Packing records"
_SMALL_VECTORS = 1 << 20  # bytes that add little to a fetch
_LARGE_VECTORS = 1 << 26  # bytes that are worth it where scores would otherwise be rough
_SCORE_ERROR = 0.01
_ROW_COST = 1.8  # against a column: a row is fewer bytes on the wire, but is also a row of the fold
_LEAST_RATIO = 1 / 16  # keeps a column within the size that clients will decompress


def encode_records(table: pl.DataFrame) -> list[bytes]:
    """Each record as a MessagePack array, checked against the size limit."""
    records = list(map(msgspec.msgpack.Encoder().encode, table.iter_rows()))
    row = max(range(len(records)), key=lambda row: len(records[row]))
    if len(records[row]) > limits.RECORD_BYTES:
        record = table.row(row, named=True)
        longest = max(record, key=lambda name: len(msgspec.msgpack.encode(record[name])))
        raise InputError(
            f"the record with id {record['id']!r:.80} has {len(records[row]):,} bytes and the "
            f"limit is {limits.RECORD_BYTES:,}; shorten its field {longest!r}"
        )
    return records


def check_nonzeros(items: Items) -> None:
    if items.space.is_sparse and (sizes := items.set_sizes()).max() > limits.NONZEROS:
        raise InputError(
            f"row {sizes.argmax()} has {sizes.max():,} nonzero values and the limit is "
            f"{limits.NONZEROS:,}; keep its largest, or project the vectors to fewer dimensions"
        )


def needs_vectors(items: Items, score_error: float) -> bool:
    """Whether records should carry their vectors, from which the client computes exact scores."""
    vectors = items.vectors
    size = vectors.nnz * 8 if sparse.issparse(vectors) else vectors.nbytes
    affordable = _LARGE_VECTORS if score_error > _SCORE_ERROR else _SMALL_VECTORS
    return items.space.is_sparse or size <= affordable


def with_vectors(records: list[bytes], items: Items) -> list[bytes]:
    vectors = items.vectors
    if sparse.issparse(vectors):
        runs = pairwise(vectors.indptr.tolist())
        packed = [pack_vector(vectors.data[a:b], vectors.indices[a:b]) for a, b in runs]
    else:
        packed = [pack_vector(vector) for vector in vectors]
    split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
    return [msgspec.msgpack.encode([*split(r), v]) for r, v in zip(records, packed, strict=True)]


def build_records(
    records: Sequence[bytes], fields: Sequence[str], has_vectors: bool, progress: Progress
) -> tuple[Records, Matrix]:
    """Pack records, given in the order of their slots."""
    lengths = np.fromiter(map(len, records), np.float64, len(records))
    weights = lengths
    for done in range(2):  # the first pass learns how well each stretch compresses
        progress(_STEP, done, 3)
        bounds = _cut(weights)
        columns = [_compress(records[start:end]) for start, end in pairwise(bounds)]
        ratios = np.array(list(map(len, columns))) / np.add.reduceat(lengths, bounds[:-1])
        weights = lengths * np.repeat(np.maximum(ratios, _LEAST_RATIO), np.diff(bounds))

    height = max(map(len, columns))
    padded = np.frombuffer(b"".join(column.ljust(height, b"\0") for column in columns), np.int8)
    matrix = Matrix.of_bytes(
        padded.reshape(-1, height), lambda done, total: progress(_STEP, 2 + done, 2 + total)
    )
    starts = np.array(bounds[:-1], "<u4").tobytes()
    return Records(tuple(fields), has_vectors, starts, matrix.product), matrix


def _cut(weights: NDArray[np.float64]) -> list[int]:
    """The bounds of runs of slots that fill columns of the cheapest height."""
    ends = np.concatenate([[0], np.cumsum(weights)])
    height = max(np.sqrt(ends[-1] / _ROW_COST), weights.max(), 256)
    bounds = [0]
    while (start := bounds[-1]) < len(weights):
        bounds.append(max(start + 1, int(np.searchsorted(ends, ends[start] + height, "right")) - 1))
    return bounds


def _compress(records: Sequence[bytes]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(list(map(msgspec.Raw, records))))
