"""Private retrieval of records: the product with a one-hot vector reads one column of bytes.

Every item has a *slot*. A column holds the records of a run of slots, compressed together, so
long and short records pack without waste.
"""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import DamagedRecordError
from nearveil.lattice.product import Product
from nearveil.lattice.query import Cipher
from nearveil.search.arrays import read_array
from nearveil.search.channel import Channel

FETCH = "fetch"


class Records(msgspec.Struct, frozen=True, dict=True):
    fields: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    """The names of a record's values, the id first."""
    has_vectors: bool
    """Whether a record ends with its item's normalised vector, from which scores are exact."""
    starts: bytes
    """Uint32: the first slot of each column."""
    product: Product

    def __post_init__(self) -> None:
        first = self.first_slots
        if not 1 <= len(first) <= self.product.columns or first[0] or (np.diff(first) <= 0).any():
            raise ValueError("the columns of records are out of order")
        largest = max(self.product.request_size, self.product.reply_size)
        if limits.HITS * largest > limits.MESSAGE_BYTES:
            raise ValueError(f"a fetch could exceed {limits.MESSAGE_BYTES:,} bytes")

    @cached_property
    def first_slots(self) -> NDArray[np.int64]:
        return read_array(self.starts, "<u4", len(self.starts) // 4).astype(np.int64)

    @cached_property
    def cipher(self) -> Cipher:
        return Cipher(self.product)

    def fetch(self, channel: Channel, slots: NDArray[np.int64], k: int) -> list[list[Any]]:
        """Fetch the records of up to k slots. Dummies always bring the request to exactly k."""
        columns = np.searchsorted(self.first_slots, slots, side="right") - 1
        contents = channel.retrieve(FETCH, self.cipher, columns, k)
        places = slots - self.first_slots[columns]
        return [self._read(contents[i], place) for i, place in enumerate(places.tolist())]

    def _read(self, column: NDArray[np.uint8], place: int) -> list[Any]:
        try:
            plain = zlib.decompressobj().decompress(column.tobytes(), limits.COLUMN_BYTES)
            record = msgspec.msgpack.decode(plain, type=list[msgspec.Raw])[place]
            if len(record) > limits.RECORD_BYTES + 8 * limits.NONZEROS + 16:
                raise ValueError("the record is too long")
            return msgspec.msgpack.decode(record, type=list[Any])
        except (zlib.error, ValueError, IndexError, TypeError, RecursionError):
            raise damaged_record() from None


def damaged_record() -> DamagedRecordError:
    """The one error for any bad record, so that its text tells nothing of what was decrypted."""
    return DamagedRecordError(
        "the broker sent a damaged record; its index may need to be built again"
    )


def pack_vector(values: NDArray[Any], indices: NDArray[Any] | None = None) -> Sequence[bytes]:
    """A vector as it ends a record: float32 values, and their int32 dimensions if it is sparse."""
    places = b"" if indices is None else indices.astype("<i4").tobytes()
    return values.astype("<f4").tobytes(), places


def unpack_vector(packed: Any, dimensions: int) -> NDArray[np.float64]:
    """Invert `pack_vector` into a dense vector."""
    vector = np.zeros(dimensions)
    try:
        values, indices = packed
        count = len(values) // 4
        places = read_array(indices, "<i4", count) if indices else slice(count)
        vector[places] = read_array(values, "<f4", count)
    except (ValueError, IndexError, TypeError):
        raise damaged_record() from None
    return vector
