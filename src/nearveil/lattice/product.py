"""What both parties know of one private product, and the message sizes that follow from it."""

from typing import Annotated, Literal

import msgspec

from nearveil import limits
from nearveil.lattice.ring import N, polynomial_count
from nearveil.lattice.sampling import SEED_BYTES

TILE_ROWS = 64
TILE_COLUMNS = 4
KEY_BITS = 48
MASK_BITS = 24

QueryBits = Literal[22, 24, 32]
Seed = Annotated[bytes, msgspec.Meta(min_length=SEED_BYTES, max_length=SEED_BYTES)]
Rows = Annotated[int, msgspec.Meta(gt=0, multiple_of=TILE_ROWS)]
Columns = Annotated[int, msgspec.Meta(gt=0, multiple_of=TILE_COLUMNS)]


class Product(msgspec.Struct, frozen=True):
    """The public side of a block-diagonal matrix. It holds nothing that could weaken a query."""

    seed: Seed
    bands: Annotated[tuple[tuple[Rows, Columns], ...], msgspec.Meta(min_length=1)]
    """The rows and columns of each block on the diagonal."""
    query_bits: QueryBits
    """How many top bits of each query element travel."""
    answer_masks: bytes
    """Two polynomials for every N rows, the same for every query."""

    def __post_init__(self) -> None:
        if max(self.request_size, self.reply_size) > limits.MESSAGE_BYTES:
            raise ValueError(f"a message would exceed {limits.MESSAGE_BYTES:,} bytes")
        if len(self.answer_masks) != polynomial_count(self.rows) * 2 * N * MASK_BITS // 8:
            raise ValueError("the answer masks do not fit the rows")

    @property
    def rows(self) -> int:
        return sum(rows for rows, _ in self.bands)

    @property
    def columns(self) -> int:
        return sum(columns for _, columns in self.bands)

    @property
    def request_size(self) -> int:
        """The bytes of one encrypted vector with its key."""
        return (self.columns * self.query_bits + N * KEY_BITS) // 8

    @property
    def reply_size(self) -> int:
        """The bytes of the answer to one vector."""
        return self.rows * answer_bits(self.query_bits) // 8


def window_bits(query_bits: int) -> int:
    """The top bits that the broker multiplies, of a query element and of the key alike."""
    return max(query_bits, 24)


def answer_bits(query_bits: int) -> int:
    """The top bits of a row that travel. Any more would be noise."""
    return 16 if query_bits == 32 else 12


def padded(rows: int, columns: int) -> tuple[int, int]:
    """The shape of the band that holds a block."""
    return rows + -rows % TILE_ROWS, columns + -columns % TILE_COLUMNS
