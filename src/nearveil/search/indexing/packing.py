"""Packs records into the columns of the fetch matrix."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil import limits
from nearveil.core.work import Work, on_threads
from nearveil.errors import InputError
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.items import Items, normalise
from nearveil.search.fitting.records import json_lines
from nearveil.search.fitting.source import Source, take
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.columns import MOST_INFLATION, deflate, digest_of, most_marks
from nearveil.search.wire.fetch import Records, VectorForm
from nearveil.search.wire.space import Space

_STEP = "Packing records"
_USUAL_HITS = 10
# The cost of a row relative to a column: it has half the traffic, but adds a row to the fold.
_ROW_COST = 0.9


@dataclass(frozen=True)
class _Column:
    content: bytes
    plain_bytes: int
    record_bytes: int
    record_marks: int

    @property
    def height(self) -> int:
        """The rows that the column needs. It is padded so that it never inflates past the limit."""
        return max(len(self.content), -(-self.plain_bytes // MOST_INFLATION))


@dataclass(frozen=True)
class _Run:
    """The bytes of consecutive slots, split into the parts of a column. The records are last."""

    parts: list[list[bytes]]
    """Each part has one entry for every slot."""

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, slots: slice) -> "_Run":
        return _Run([part[slots] for part in self.parts])

    def lengths(self) -> NDArray[np.float64]:
        return np.sum([np.fromiter(map(len, part), np.float64) for part in self.parts], axis=0)

    def column(self) -> _Column:
        plain, lines = b"".join(map(b"".join, self.parts)), self.parts[-1]
        return _Column(deflate(plain), len(plain), max(map(len, lines)), most_marks(lines))


@dataclass(frozen=True)
class Packed:
    """The columns of the fetch matrix, before it is prepared."""

    slotted: "Slotted"
    starts: list[int]
    columns: list[_Column]

    def prepare(self, work: Work) -> tuple[Records, Matrix]:
        contents, height = [one.content for one in self.columns], self.height
        padded = np.frombuffer(b"".join(one.ljust(height, b"\0") for one in contents), np.int8)
        work = work.called("Preparing the fetch")
        matrix = Matrix.of_bytes(padded.reshape(-1, height), _USUAL_HITS, work)
        records = Records(
            fields=self.slotted.source.recipe.fields,
            vectors=self.slotted.vector_form,
            starts=np.array(self.starts, "<u4").tobytes(),
            digests=b"".join(map(digest_of, contents)),
            column_bytes=max(one.plain_bytes for one in self.columns),
            record_bytes=max(one.record_bytes for one in self.columns),
            record_marks=max(one.record_marks for one in self.columns),
            product=matrix.product,
        )
        return records, matrix

    @property
    def height(self) -> int:
        return max(column.height for column in self.columns)


@dataclass(frozen=True)
class Slotted:
    """A source's records, in the order of their slots."""

    source: Source
    space: Space
    slots: Integers
    has_vectors: bool

    @property
    def vector_form(self) -> VectorForm:
        is_dense = isinstance(self.source.contents, np.ndarray) and not self.space.is_sparse
        return "none" if not self.has_vectors else "dense" if is_dense else "sparse"

    def run(self, start: int, end: int) -> _Run:
        items, names = self.slots[start:end], self.source.recipe.fields
        lines = json_lines(self.source.records["record"][items].to_list(), names)
        if not self.has_vectors:
            return _Run([lines])
        vectors = normalise(self.space, take(self.source.contents, items))
        if self.vector_form == "dense":
            return _Run([[row.tobytes() for row in vectors.astype("<f4")], lines])
        vectors = sparse.csr_array(vectors)
        places, values = vectors.indices.astype("<u4"), vectors.data.astype("<f4")
        spans = list(pairwise(vectors.indptr.tolist()))
        sizes = [(b - a).to_bytes(2, "little") for a, b in spans]
        return _Run(
            [sizes, *([x[a:b].tobytes() for a, b in spans] for x in (places, values)), lines]
        )


def check_nonzeros(items: Items) -> None:
    if items.space.is_sparse and (sizes := items.set_sizes()).max() > limits.NONZEROS:
        raise InputError(
            f"row {sizes.argmax()} has {sizes.max():,} nonzero values and the limit is "
            f"{limits.NONZEROS:,}; keep its largest, or project the vectors to fewer dimensions"
        )


def pack_records(slotted: Slotted, work: Work) -> Packed:
    whole = slotted.run(0, len(slotted.slots))
    weights = lengths = whole.lengths()
    for done in range(2):  # the first pass learns how well each stretch compresses
        work.progress(_STEP, done, 2)
        bounds = _cut(weights)
        columns = list(on_threads(_Run.column, (whole[a:b] for a, b in pairwise(bounds))))
        ratios = np.array([one.height / one.plain_bytes for one in columns])
        weights = lengths * np.repeat(ratios, np.diff(bounds))
    work.progress(_STEP, 2, 2)
    return Packed(slotted, bounds[:-1], columns)


class Packer:
    """Packs a source's records. It keeps the last result, which a build often asks for twice."""

    def __init__(self, source: Source, space: Space, work: Work) -> None:
        self._source, self._space, self._work = source, space, work
        self._last: Packed | None = None

    def pack(self, slots: Integers, has_vectors: bool) -> Packed:
        if not (
            self._last
            and self._last.slotted.has_vectors == has_vectors
            and np.array_equal(self._last.slotted.slots, slots)
        ):
            slotted = Slotted(self._source, self._space, slots, has_vectors)
            self._last = pack_records(slotted, self._work)
        return self._last


def revise_records(slotted: Slotted, old: Records, matrix: Matrix, old_slots: Integers) -> Packed:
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
            sizes = old.column_bytes, old.record_bytes, old.record_marks
            pieces = [(start, _Column(old_columns[home].tobytes(), *sizes))]
        else:
            pieces = _fitted(start, slotted.run(start, end), height)
        starts += [first_slot for first_slot, _ in pieces]
        columns += [column for _, column in pieces]
    return Packed(slotted, starts, columns)


def _fitted(start: int, run: _Run, height: int) -> list[tuple[int, _Column]]:
    """Halve a run of records until each part fits a column."""
    column, half = run.column(), len(run) // 2
    if not half or column.height <= height:
        return [(start, column)]
    return _fitted(start, run[:half], height) + _fitted(start + half, run[half:], height)


def _cut(weights: NDArray[np.float64]) -> list[int]:
    """Split slots of these sizes into columns of the cheapest height, and return the boundaries."""
    ends = np.concatenate([[0], np.cumsum(weights)])
    height = max(np.sqrt(ends[-1] / _ROW_COST), weights.max(), 256)
    bounds = [0]
    while (start := bounds[-1]) < len(weights):
        bounds.append(max(start + 1, int(np.searchsorted(ends, ends[start] + height, "right")) - 1))
    return bounds
