"""The broker's half of the product: prepare a matrix once, then answer queries."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import MessageError
from nearveil.lattice import kernel, noise, sampling
from nearveil.lattice.fold import fold, hint_rows
from nearveil.lattice.packing import pack, round_top, to_words, unpack
from nearveil.lattice.product import ANSWER_BYTES, KEY_BYTES, MASK_BYTES, Product, padded
from nearveil.lattice.ring import N, Reals, polynomial_count, spectrum

FOLD_COLUMNS = 4 * N
"""A row of F is kept as four rows of signed bytes, lowest first."""

_BYTE_SHIFTS = np.arange(0, 32, 8, dtype=np.uint64)[:, None]
_BUILD_THREADS = min(os.cpu_count() or 1, 4)  # each holds about 200 MB


class Matrix:
    """A block-diagonal int8 matrix M beside its fold F, both in tiles."""

    def __init__(self, product: Product, entries: NDArray[np.int8]) -> None:
        scan = _placed(product.bands)
        if len(entries) != _size(scan) + product.rows * FOLD_COLUMNS:
            raise ValueError("the entries do not fit the product")  # the kernel trusts the table
        self.product, self.entries = product, entries
        self.tiles = kernel.tile_table([*scan, (0, product.rows, product.columns, FOLD_COLUMNS)])

    @classmethod
    def prepare(
        cls,
        blocks: Sequence[NDArray[np.int8]],
        query_bytes: Literal[3, 4],
        report: Callable[[int, int], None] = lambda done, total: None,
    ) -> Self:
        """Prepare the matrix with these blocks on its diagonal, each padded to whole tiles."""
        seed = os.urandom(sampling.SEED_BYTES)
        shapes = tuple(padded(*block.shape) for block in blocks)
        bands = _placed(shapes)
        rows, columns = np.sum(shapes, axis=0).tolist()
        masks = spectrum(sampling.query_masks(seed, polynomial_count(columns)) * 2.0**-32)
        key_mask = sampling.key_mask(seed)
        entries = np.empty(_size(bands) + rows * FOLD_COLUMNS, np.int8)
        scan, folds = np.split(entries, [_size(bands)])

        ends = np.cumsum([height * width for height, width in shapes])
        for block, shape, home in zip(blocks, shapes, np.split(scan, ends[:-1]), strict=True):
            spare = np.subtract(shape, block.shape)
            home[:] = kernel.tiled(np.pad(block, [(0, spare[0]), (0, spare[1])]))

        def fold_block(start: int) -> Reals:
            hint = np.zeros((min(N, rows - start), N // 2), np.complex128)
            for block, (first_row, _, first_column, _) in zip(blocks, bands, strict=True):
                part = block[max(start - first_row, 0) : max(start + N - first_row, 0)]
                if len(part):
                    at = max(first_row - start, 0)
                    hint[at : at + len(part)] = hint_rows(part, first_column, masks)
            words, answer_masks = fold(hint, key_mask)
            folds[start * FOLD_COLUMNS : (start + N) * FOLD_COLUMNS] = kernel.tiled(_bytes(words))
            return answer_masks

        answer_masks: list[Reals] = []
        with ThreadPoolExecutor(_BUILD_THREADS) as pool:
            for pair in pool.map(fold_block, range(0, rows, N)):
                answer_masks.append(pair)
                report(len(answer_masks), polynomial_count(rows))
        packed = pack(to_words(np.array(answer_masks)), MASK_BYTES)
        return cls(Product(seed, shapes, query_bytes, packed), entries)

    @classmethod
    def of_bytes(cls, columns: NDArray[np.int8], report: Callable[[int, int], None]) -> Self:
        """Prepare these runs of bytes as columns, each of which a client can read exactly."""
        block = np.ascontiguousarray(columns.T)
        narrow = noise.bytes_are_exact(largest_row_norm([block]), 3, len(block))
        return cls.prepare([block], 3 if narrow else 4, report)

    def answer(self, request: bytes | memoryview, most: int = 1) -> bytes:
        """Answer up to `most` encrypted vectors, in one pass over memory."""
        product = self.product
        count, excess = divmod(len(request), product.request_size)
        if excess or not 1 <= count <= most:
            raise MessageError(
                f"a request of {len(request):,} bytes is not 1 to {most} encrypted vectors "
                f"of {product.request_size:,} bytes"
            )
        split, size = count * product.columns * product.query_bytes, product.query_bytes
        bodies = unpack(request[:split], size, np.uint32).reshape(count, -1)
        keys = -unpack(request[split:], KEY_BYTES, np.uint64).reshape(count, N)
        # M b - F y is one product: byte i of F meets the top of 256^i times the negated key.
        windows = round_top(keys[:, None] << _BYTE_SHIFTS, size) >> 32
        words = np.hstack([bodies, windows.astype(np.uint32).reshape(count, -1)])
        sums = kernel.multiply(self.entries, self.tiles, words, 8 * size, product.rows)
        return pack(sums, ANSWER_BYTES)


def largest_row_norm(blocks: Sequence[NDArray[np.int8]]) -> float:
    """The norm that decides a matrix's noise."""
    squares = (np.einsum("ij,ij->i", block, block, dtype=np.int64).max() for block in blocks)
    return float(np.sqrt(max(squares)))


def _placed(shapes: Sequence[tuple[int, int]]) -> list[tuple[int, int, int, int]]:
    """Place blocks along the diagonal, as (first row, rows, first column, columns)."""
    heights, widths = zip(*shapes, strict=True)
    first_rows, first_columns = accumulate(heights, initial=0), accumulate(widths, initial=0)
    return list(zip(first_rows, heights, first_columns, widths, strict=False))


def _size(bands: list[tuple[int, int, int, int]]) -> int:
    return sum(rows * columns for _, rows, _, columns in bands)


def _bytes(words: NDArray[np.int32]) -> NDArray[np.int8]:
    """Split (rows, N) words into signed bytes that sum to them, shaped (rows, 4 N)."""
    balanced = (words.view(np.uint32) + 0x80808080) ^ 0x80808080
    return balanced.view(np.int8).reshape(len(words), N, 4).swapaxes(1, 2).reshape(len(words), -1)
