"""What both parties know of one private product, and the message sizes that follow from it."""

from typing import Annotated, Literal

import msgspec

from nearveil import limits
from nearveil.lattice.ring import N, polynomial_count
from nearveil.lattice.sampling import SEED_BYTES

TILE_ROWS = 64
TILE_COLUMNS = 4
KEY_BITS = 48
KEY_BYTES = N * KEY_BITS // 8

QueryBits = Literal[22, 24, 32]
VectorsPerKey = Literal[1, 2, 4, 8, 16]
Seed = Annotated[bytes, msgspec.Meta(min_length=SEED_BYTES, max_length=SEED_BYTES)]


class Product(msgspec.Struct, frozen=True):
    """The public description of a matrix. Nothing in it can weaken the encryption of a query."""

    seed: Seed
    rows: Annotated[int, msgspec.Meta(gt=0, multiple_of=TILE_ROWS)]
    columns: Annotated[int, msgspec.Meta(gt=0)]
    query_bits: QueryBits
    """How many top bits of each query element travel."""
    vectors_per_key: VectorsPerKey
    """How many vectors of a request share one secret and its key."""
    answer_masks: bytes
    """Two polynomials for each chain of every N rows. They are the same for every query."""

    def __post_init__(self) -> None:
        # The client expands masks for a whole key's vectors, so this also bounds its memory.
        count = self.vectors_per_key
        if max(self.request_size(count), self.reply_size(count)) > limits.MESSAGE_BYTES:
            raise ValueError(f"a message would exceed {limits.MESSAGE_BYTES:,} bytes")
        if len(self.answer_masks) != masks_size(self.rows, self.query_bits, count):
            raise ValueError("the answer masks do not fit the rows")

    @property
    def sent_columns(self) -> int:
        """The length of a sent vector, which has up to three zeros added so that it fills bytes."""
        return self.columns + -self.columns % 4

    def key_count(self, count: int) -> int:
        """Return the number of keys in a request of `count` vectors."""
        return -(-count // self.vectors_per_key)

    def request_size(self, count: int) -> int:
        """Return the size in bytes of `count` encrypted vectors with their keys."""
        return count * self.sent_columns * self.query_bits // 8 + self.key_count(count) * KEY_BYTES

    def reply_size(self, count: int) -> int:
        """Return the size in bytes of the answer to `count` vectors."""
        return count * self.rows * answer_bits(self.query_bits) // 8


def chain_count(vectors_per_key: int) -> int:
    """Return C, the number of chains of each sign in the fold. The key switches X to X^(5^C)."""
    return max(1, vectors_per_key // 2)


def masks_size(rows: int, query_bits: int, vectors_per_key: int) -> int:
    """Return the size of a product's answer masks, in bytes."""
    polynomials = polynomial_count(rows) * 2 * chain_count(vectors_per_key)
    return polynomials * N * mask_bits(query_bits) // 8


def window_bits(query_bits: int) -> int:
    """Return how many top bits of a query's elements, and of its key, the broker multiplies."""
    return max(query_bits, 24)


def answer_bits(query_bits: int) -> int:
    """How many top bits of each answered row are sent. The lower bits are noise."""
    return 16 if query_bits == 32 else 12


def mask_bits(query_bits: int) -> int:
    """How many top bits of an answer mask are sent. Rounding to them adds under 7% to the noise."""
    return 22 if query_bits == 32 else 20


def padded(rows: int, columns: int) -> tuple[int, int]:
    """Return the shape in which a panel is stored, with its padding."""
    return rows + -rows % TILE_ROWS, columns + -columns % TILE_COLUMNS
