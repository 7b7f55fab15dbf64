"""Private retrieval of records: the product with a one-hot vector reads one column of bytes.

Every item has a *slot*. A column holds the records of a run of slots, compressed together, so
long and short records pack without waste. It may start with their vectors, which give exact scores.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import DamagedRecordError
from nearveil.lattice.product import Product
from nearveil.lattice.query import Cipher
from nearveil.search.wire import columns
from nearveil.search.wire.arrays import Integers, read_array
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.pace import rehearsed
from nearveil.search.wire.space import Floats, Space, squares
from nearveil.search.wire.steps import Steps

FETCH = "fetch"

VectorForm = Literal["none", "dense", "sparse"]
_Size = Annotated[int, msgspec.Meta(ge=1)]


class Records(msgspec.Struct, frozen=True, dict=True):
    """The part of a manifest that describes the records."""

    fields: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """The names of a record's values, the id first."""
    vectors: VectorForm
    """The form in which a column holds its items' normalised vectors."""
    starts: bytes
    """The first slot of each column, as uint32."""
    digests: bytes
    """The digest of each column."""
    column_bytes: _Size
    """The length of the longest column, once it is decompressed."""
    record_bytes: _Size
    record_marks: _Size
    """The most bytes in any record, and the most digits and punctuation."""
    product: Product

    def __post_init__(self) -> None:
        first = self.first_slots
        if not 1 <= len(first) <= self.product.columns or first[0] or (np.diff(first) <= 0).any():
            raise ValueError("the columns of records are out of order")
        if len({*self.fields}) != len(self.fields):  # comparing long names would take time
            raise ValueError("a field's name is repeated")
        if len(self.digests) != columns.DIGEST_BYTES * len(first):
            raise ValueError("the digests do not fit the columns")
        sizes = self.product.request_size(limits.FETCHES), self.product.reply_size(limits.FETCHES)
        if max(sizes) > limits.MESSAGE_BYTES:
            raise ValueError(f"a fetch could exceed {limits.MESSAGE_BYTES:,} bytes")
        if self.column_bytes > columns.MOST_INFLATION * self.product.rows:
            raise ValueError(f"a column would inflate over {columns.MOST_INFLATION} times")
        if not self.record_marks <= self.record_bytes <= min(self.column_bytes, limits.LINE_BYTES):
            raise ValueError("a record would be too long")

    @cached_property
    def first_slots(self) -> Integers:
        return read_array(self.starts, "<u4", len(self.starts) // 4).astype(np.int64)

    def digest(self, column: int) -> bytes:
        return self.digests[column * columns.DIGEST_BYTES :][: columns.DIGEST_BYTES]


@dataclass(frozen=True)
class Column:
    """The contents of a column that matched its digest."""

    plain: bytes
    """The inflated bytes, followed by padding."""
    ends: NDArray[np.intp]
    """The offset at which the vectors end, followed by the offset at which each record ends."""
    similarities: Floats
    """Each query's similarity to each record. It has no rows if the column holds no vectors."""

    @property
    def count(self) -> int:
        return len(self.ends) - 1

    def line(self, row: int) -> bytes:
        return self.plain[self.ends[row] : self.ends[row + 1] - 1]


class RecordReader:
    """Fetches and reads the records of one index. A bad manifest raises ValueError."""

    def __init__(self, records: Records, space: Space, items: int) -> None:
        self._records, self._space, self._cipher = records, space, Cipher(records.product)
        self.bounds = np.append(records.first_slots, items)
        """The first slot of each column, and then the end of the last."""
        self.most_records = int(np.diff(self.bounds).max())
        self.has_vectors = records.vectors != "none"
        least_bytes = len(b"[0]\n") + 4 * space.dimensions * (records.vectors == "dense")
        if self.bounds[-2] >= items or self.most_records * least_bytes > records.column_bytes:
            raise ValueError("the columns do not hold the items")
        self._seconds: dict[int, tuple[float, float]] = {}

    def columns_of(self, slots: Integers) -> Integers:
        return np.searchsorted(self.bounds[:-1], slots, side="right").astype(np.int64) - 1

    def run_around(self, slot: int) -> tuple[int, int]:
        """Return the range of the slots that share this slot's column, as a start and an end."""
        column = int(self.columns_of(np.array(slot)))
        return int(self.bounds[column]), int(self.bounds[column + 1])

    def fetch(self, channel: Channel, numbers: Integers) -> Steps[NDArray[np.uint8]]:
        return channel.retrieve(FETCH, self._cipher, numbers)

    def open(self, number: int, content: NDArray[np.uint8], queries: Floats) -> Column | None:
        """Verify, decompress and score a fetched column. Return None if it is damaged."""
        column, count = content.tobytes(), int(self.bounds[number + 1] - self.bounds[number])
        with suppress(ValueError):
            if columns.digest_of(column) == self._records.digest(number):
                return self._opened(column, count, queries)
        return None

    def parse(self, line: bytes) -> tuple[str | int, dict[str, Any]] | None:
        """Return a record's id and its other fields, or None if it is damaged."""
        records = self._records
        with suppress(ValueError, msgspec.DecodeError):
            if len(line) <= records.record_bytes and columns.marks_in(line) <= records.record_marks:
                return columns.parse_record(line, records.fields)
        return None

    def hardest_seconds(self, queries: int, opened: int, parsed: int) -> float:
        """Return the longest time that opening and parsing so many columns and records takes."""
        if queries not in self._seconds:
            self._seconds[queries] = self._rehearse(np.ones((queries, self._space.dimensions)))
        a_column, a_record = self._seconds[queries]
        return opened * a_column + parsed * a_record

    def _opened(self, column: bytes, count: int, queries: Floats) -> Column:
        plain, space = columns.inflate(column, self._records.column_bytes), self._space
        similarities, end = np.empty((0, count)), 0
        if self.has_vectors:
            measure = _measure_dense if self._records.vectors == "dense" else _measure_sparse
            products, item_squares, end = measure(plain, count, queries)
            similarities = space.similarities(products, squares(queries)[:, None], item_squares)
        # Every column is padded to the most bytes and records. Otherwise the sizes of these arrays
        # would change the heap, and so the time that the next search spends on page faults.
        most = self.most_records
        full = (plain + b"\n" * (most - count)).ljust(self._records.column_bytes + most, b"\0")
        is_end = np.frombuffer(full, np.uint8)[end:] == ord("\n")
        if np.count_nonzero(is_end) != most or not plain.endswith(b"\n"):
            raise ValueError("the column does not hold its records")
        ends = np.append(0, np.flatnonzero(is_end) + 1) + end
        return Column(full, ends[: count + 1], similarities)

    def _rehearse(self, queries: Floats) -> tuple[float, float]:
        records, count = self._records, self.most_records
        # Bytes that compress a little are inflated one by one, which is the slowest way. As
        # floats they are finite, and they hold no line's end.
        noise = np.frombuffer(os.urandom(records.column_bytes - count), np.uint8) % 48 + 16
        plain = noise.tobytes()
        if records.vectors == "sparse":
            each = max(len(plain) // count - 2, 0) // 8
            places = np.frombuffer(os.urandom(4 * each * count), "<u4") % self._space.dimensions
            start = np.full(count, each, "<u2").tobytes() + places.astype("<u4").tobytes()
            plain = start + plain[len(start) :]
        column = columns.deflate(plain + b"\n" * count).ljust(records.product.rows, b"\0")
        line = columns.hardest_record(records.record_bytes, records.record_marks)
        return (
            rehearsed(lambda: (columns.digest_of(column), self._opened(column, count, queries))),
            rehearsed(lambda: (columns.marks_in(line), columns.parse_record(line, records.fields))),
        )


def damaged_record() -> DamagedRecordError:
    """Return the same error for any bad record, so that it reveals nothing that was decrypted."""
    return DamagedRecordError(
        "the broker sent a record that is damaged or does not match its manifest; "
        "its index may need to be built again"
    )


def _measure_dense(plain: bytes, count: int, queries: Floats) -> tuple[Floats, Floats, int]:
    """Return the vectors' products with the queries, their squared lengths, and where they end."""
    end = 4 * count * queries.shape[1]
    items = read_array(plain[:end], "<f4", count, queries.shape[1]).astype(np.float64)
    return np.einsum("qd,id->qi", queries, items), squares(items), end


def _measure_sparse(plain: bytes, count: int, queries: Floats) -> tuple[Floats, Floats, int]:
    sizes = read_array(plain[: 2 * count], "<u2", count).astype(np.intp)
    total = int(sizes.sum(dtype=np.int64))
    middle, end = 2 * count + 4 * total, 2 * count + 8 * total
    places = read_array(plain[2 * count : middle], "<u4", total)
    values = read_array(plain[middle:end], "<f4", total).astype(np.float64)
    if places.max(initial=0) >= queries.shape[1]:
        raise ValueError("a dimension is out of range")
    owners = np.repeat(np.arange(count), sizes)
    products = [np.bincount(owners, values * query[places], count) for query in queries]
    item_squares = np.bincount(owners, values**2, count).astype(np.float64)
    return np.array(products, np.float64), item_squares, end
