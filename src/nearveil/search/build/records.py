"""Packing records into the columns of the fetch matrix."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.arrays import Integers
from nearveil.search.build.items import Items
from nearveil.search.build.source import Source, take
from nearveil.search.records import Records, pack_vector
from nearveil.search.space import Space
from nearveil.work import Work, on_threads

_STEP = "Packing records"
_SMALL_VECTORS = 1 << 20  # bytes that add little to a fetch
_LARGE_VECTORS = 1 << 26  # bytes that are worth it where scores would otherwise be rough
_SCORE_ERROR = 0.01
_ROW_COST = (
    0.9  # against a column: a row is half the bytes on the wire, but is also a row of the fold
)
_LEAST_RATIO = 1 / 16  # keeps a column within the size that clients will decompress


@dataclass(frozen=True)
class Slotted:
    """A source's records, in the order of their slots."""

    source: Source
    space: Space
    slots: Integers
    has_vectors: bool

    def encoded(self, start: int, end: int) -> list[bytes]:
        """The records of a run of slots, each as a MessagePack array."""
        items, encode = self.slots[start:end], msgspec.msgpack.Encoder().encode
        records: list[bytes] = self.source.records["record"][items].to_list()
        if not self.has_vectors:
            return records
        rows = map(msgspec.msgpack.Decoder(list[msgspec.Raw]).decode, records)
        vectors = Items.place(self.space, take(self.source.contents, items)).vectors
        if sparse.issparse(vectors):
            runs = pairwise(vectors.indptr.tolist())
            packed = [pack_vector(vectors.data[a:b], vectors.indices[a:b]) for a, b in runs]
        else:
            packed = [pack_vector(vector) for vector in vectors]
        return [encode((*row, vector)) for row, vector in zip(rows, packed, strict=True)]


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


def build_records(slotted: Slotted, work: Work) -> tuple[Records, Matrix]:
    records = slotted.encoded(0, len(slotted.slots))
    lengths = np.fromiter(map(len, records), np.float64, len(records))
    weights = lengths
    for done in range(2):  # the first pass learns how well each stretch compresses
        work.progress(_STEP, done, 2)
        bounds = _cut(weights)
        columns = list(on_threads(_compress, (records[a:b] for a, b in pairwise(bounds))))
        ratios = np.array(list(map(len, columns))) / np.add.reduceat(lengths, bounds[:-1])
        weights = lengths * np.repeat(np.maximum(ratios, _LEAST_RATIO), np.diff(bounds))
    work.progress(_STEP, 2, 2)
    return _prepare(slotted, bounds[:-1], columns, work)


def revise_records(
    slotted: Slotted, old: Records, matrix: Matrix, old_slots: Integers, work: Work
) -> tuple[Records, Matrix]:
    """Compress again only the columns that changed.

    `old_slots` gives each slot's number before, or -1 for a record that is new or different.
    """
    old_columns, height = matrix.columns(), matrix.product.rows
    homes = np.maximum.accumulate(old.first_slots.searchsorted(old_slots, "right") - 1).clip(0)
    bounds = [*np.flatnonzero(np.diff(homes, prepend=-1)).tolist(), len(homes)]
    old_bounds, starts, columns = old.first_slots.tolist(), [], []
    for start, end in pairwise(bounds):
        home = homes[start]
        first, *following = old_bounds[home : home + 2]
        # The last column's end is not on record, so it always counts as changed.
        if following and np.array_equal(old_slots[start:end], np.arange(first, following[0])):
            pieces = [(start, old_columns[home].tobytes())]
        else:
            pieces = _fitted(start, slotted.encoded(start, end), height)
        starts += [first_slot for first_slot, _ in pieces]
        columns += [column for _, column in pieces]
    return _prepare(slotted, starts, columns, work)


def _fitted(start: int, records: list[bytes], height: int) -> list[tuple[int, bytes]]:
    """Halve a run of records until each part fits a column."""
    column, half = _compress(records), len(records) // 2
    if not half or max(len(column), sum(map(len, records)) * _LEAST_RATIO) <= height:
        return [(start, column)]
    return _fitted(start, records[:half], height) + _fitted(start + half, records[half:], height)


def _prepare(
    slotted: Slotted, starts: list[int], columns: list[bytes], work: Work
) -> tuple[Records, Matrix]:
    height = max(map(len, columns))
    padded = np.frombuffer(b"".join(column.ljust(height, b"\0") for column in columns), np.int8)
    matrix = Matrix.of_bytes(padded.reshape(-1, height), work.called("Preparing the fetch"))
    fields, first_slots = slotted.source.recipe.fields, np.array(starts, "<u4").tobytes()
    return Records(fields, slotted.has_vectors, first_slots, matrix.product), matrix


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
