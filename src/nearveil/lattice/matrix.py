"""The broker's half of the product: prepare a matrix once, then answer queries."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearveil.core.blobs import Blob
from nearveil.core.work import Work
from nearveil.errors import MessageError
from nearveil.lattice import noise, sampling
from nearveil.lattice.blocks import Block, Draft, block_spans, prepare_block
from nearveil.lattice.packing import pack, round_top, to_words, unpack
from nearveil.lattice.product import (
    KEY_BITS,
    MASK_BITS,
    TILE_ROWS,
    Product,
    QueryBits,
    answer_bits,
    padded,
    window_bits,
)
from nearveil.lattice.ring import N

Band = NDArray[np.int8]
Words = NDArray[np.uint32]
Multiply = Callable[[Words, int], Words]
"""Multiplies some blocks by the top bits of (count, columns) words, giving (count, their rows)."""

_STRIPS = N // TILE_ROWS  # in a block
_BYTE_SHIFTS = np.arange(0, 32, 8, dtype=np.uint64)[:, None]


@dataclass(frozen=True)
class Matrix:
    """A block-diagonal int8 matrix M beside its fold F."""

    product: Product
    blocks: Sequence[Block]

    @classmethod
    def of(cls, product: Product, entries: Sequence[Blob]) -> Self:
        """Join a product to its blocks' entries, or raise ValueError."""
        pairs = zip(block_spans(product.bands), entries, strict=True)
        return cls(product, [Block(*pair) for pair in pairs])

    @classmethod
    def prepare(cls, bands: Sequence[Band], query_bits: QueryBits, work: Work) -> Self:
        """Prepare the matrix with these bands on its diagonal, each padded to whole tiles."""
        seed, shapes = os.urandom(sampling.SEED_BYTES), tuple(padded(*b.shape) for b in bands)
        strips = [strip for band in bands for strip in _cut(band)]
        drafts = [
            Draft(seed, spans, strips[number * _STRIPS :][:_STRIPS])
            for number, spans in enumerate(block_spans(shapes))
        ]
        return cls._join(seed, shapes, query_bits, _prepared(drafts, len(drafts), work))

    def revised(self, bands: Sequence[Band | int], work: Work) -> Self:
        """The matrix with these bands, where a number stands for that band of this matrix.

        Only blocks in which something has changed or moved are prepared again.
        """
        old, seed = self.product.bands, self.product.seed
        firsts = np.cumsum([0, *(rows // TILE_ROWS for rows, _ in old)]).tolist()
        shapes = tuple(old[b] if isinstance(b, int) else padded(*b.shape) for b in bands)
        strips: list[Band | int] = []
        for band in bands:
            strips += range(firsts[band], firsts[band + 1]) if isinstance(band, int) else _cut(band)
        spans, old_strips = block_spans(shapes), lru_cache(2)(lambda n: self.blocks[n].strips())

        def own(number: int) -> list[Band | int]:
            return strips[number * _STRIPS :][:_STRIPS]

        def is_kept(number: int) -> bool:
            places = enumerate(own(number), number * _STRIPS)
            unmoved = all(isinstance(strip, int) and strip == place for place, strip in places)
            return unmoved and np.array_equal(spans[number][::2], self.blocks[number].spans[::2])

        def rows(strip: Band | int) -> Band:
            return (
                old_strips(strip // _STRIPS)[strip % _STRIPS] if isinstance(strip, int) else strip
            )

        changed = [number for number in range(len(spans)) if not is_kept(number)]
        drafts = (Draft(seed, spans[number], [*map(rows, own(number))]) for number in changed)
        masks = unpack(self.product.answer_masks, MASK_BITS, np.uint32).reshape(-1, 2, N)
        parts = dict(enumerate(zip((block.entries for block in self.blocks), masks, strict=True)))
        parts.update(zip(changed, _prepared(drafts, len(changed), work), strict=True))
        return self._join(
            seed, shapes, self.product.query_bits, map(parts.__getitem__, range(len(spans)))
        )

    @classmethod
    def of_bytes(cls, columns: NDArray[np.int8], work: Work) -> Self:
        """Prepare these runs of bytes as columns, each of which a client can read exactly."""
        band = np.ascontiguousarray(columns.T)
        narrow = noise.bytes_are_exact(largest_row_norm([band]), 24, len(band))
        return cls.prepare([band], 24 if narrow else 32, work)

    def columns(self) -> NDArray[np.int8]:
        """Invert `of_bytes`, padding included."""
        return np.concatenate([strip for block in self.blocks for strip in block.strips()]).T

    @classmethod
    def _join(
        cls,
        seed: bytes,
        shapes: tuple[tuple[int, int], ...],
        query_bits: QueryBits,
        parts: Iterable[tuple[Blob, Words]],
    ) -> Self:
        entries, masks = zip(*parts, strict=True)
        return cls.of(Product(seed, shapes, query_bits, pack(np.array(masks), MASK_BITS)), entries)


def answer(product: Product, multiply: Multiply, request: bytes | memoryview, most: int) -> bytes:
    """Answer up to `most` encrypted vectors, in one pass over memory."""
    count, excess = divmod(len(request), product.request_size)
    if excess or not 1 <= count <= most:
        raise MessageError(
            f"a request of {len(request):,} bytes is not 1 to {most} encrypted vectors "
            f"of {product.request_size:,} bytes"
        )
    split, bits = count * product.columns * product.query_bits // 8, window_bits(product.query_bits)
    bodies = unpack(request[:split], product.query_bits, np.uint32).reshape(count, -1)
    keys = -unpack(request[split:], KEY_BITS, np.uint64).reshape(count, N)
    # M b - F y is one product: byte i of F meets the top of 256^i times the negated key.
    windows = round_top(keys[:, None] << _BYTE_SHIFTS, bits) >> 32
    words = np.hstack([bodies, windows.astype(np.uint32).reshape(count, -1)])
    return pack(multiply(words, bits), answer_bits(product.query_bits))


def largest_row_norm(bands: Sequence[Band]) -> float:
    """The norm that decides a matrix's noise."""
    squares = (np.einsum("ij,ij->i", band, band, dtype=np.int64).max() for band in bands)
    return float(np.sqrt(max(squares)))


def _prepared(drafts: Iterable[Draft], count: int, work: Work) -> list[tuple[Blob, Words]]:
    done = work.map(prepare_block, drafts, count)
    return [(Blob.of(entries), to_words(masks)) for entries, masks in done]


def _cut(band: Band) -> list[Band]:
    spares = np.subtract(padded(*band.shape), band.shape)
    whole = np.pad(band, [(0, spare) for spare in spares]) if spares.any() else band
    return np.split(whole, len(whole) // TILE_ROWS)
