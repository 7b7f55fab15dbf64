"""The one hot loop: an int8 matrix times a batch of word vectors, modulo 2^32.

Words are split into digits, so that the work is byte products. The matrix lies in the order of
reading: tiles of 64 rows, within a tile by steps of four columns, within a step row by row.
However many vectors there are, each byte leaves memory once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.targets import Target, best_target

TARGET = best_target(*cpu_target.target_context.codegen().magic_tuple()[1:])

_STEP_BYTES = TILE_ROWS * TILE_COLUMNS
_CHUNK_COLUMNS = 256  # 16 KB of a tile stays in the first cache while every vector passes over it
_AHEAD_BYTES = 3072
_LINE_BYTES = 64


def digits_at_once(target: Target) -> int:
    """The digits of a 24-bit word, so that the usual lone query makes one pass."""
    return -(-24 // target.digit_bits)


_DIGITS_AT_ONCE = digits_at_once(TARGET)
_DIGIT_MASK = np.uint32((1 << TARGET.digit_bits) - 1)


def tiled(block: NDArray[np.int8]) -> NDArray[np.int8]:
    """Lay out a block whose shape is a whole number of tiles."""
    words = np.ascontiguousarray(block).view(np.int32).reshape(-1, TILE_ROWS, block.shape[1] // 4)
    return words.swapaxes(1, 2).flatten().view(np.int8)


def tile_table(bands: list[tuple[int, int, int, int]]) -> NDArray[np.int64]:
    """List the tiles of consecutive bands, each given as (first row, rows, first column, columns).

    A line of the table is a tile's first byte, first row, first column and number of columns.
    """
    table = np.array(
        [
            (0, row, first_column, columns)
            for first_row, rows, first_column, columns in bands
            for row in range(first_row, first_row + rows, TILE_ROWS)
        ],
        np.int64,
    )
    table[1:, 0] = np.cumsum(table[:-1, 3]) * TILE_ROWS
    return table


def multiply(
    entries: NDArray[np.int8],
    table: NDArray[np.int64],
    words: NDArray[np.uint32],
    bits: int,
    rows: int,
) -> NDArray[np.uint32]:
    """Multiply by the top `bits` of (count, columns) words. The result is (count, rows)."""
    shifts = np.arange(32 - bits, 32, TARGET.digit_bits, dtype=np.uint32)
    used = len(words) * len(shifts)
    digits = np.zeros((used + -used % _DIGITS_AT_ONCE, words.shape[1]), np.uint8)
    sums = np.zeros((len(digits), rows), np.uint32)
    out = np.zeros((len(words), rows), np.uint32)
    _multiply(entries, table, words, shifts, digits, sums, out)
    return out


def emit_chunk(builder: ir.IRBuilder, target: Target, operands: list[ir.Value]) -> None:
    """Describe, for any target, the loop that adds one chunk of a tile into its rows' sums.

    The operands are the addresses of the entries, digits and sums, the distances in bytes between
    rows of digits and between rows of sums, and the number of steps.
    """
    entries, digits, sums, digit_stride, sum_stride, steps = operands
    i8, i32, i64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
    vector_bytes = 4 * target.lanes
    byte_vector, sum_vector = ir.VectorType(i8, vector_bytes), ir.VectorType(i32, target.lanes)
    zeros = ir.Constant(sum_vector, None)
    prefetch = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(ir.VoidType(), [i8.as_pointer(), i32, i32, i32]),
        "llvm.prefetch.p0",
    )

    def at(base: ir.Value, kind: ir.Type, *offsets: ir.Value) -> ir.Value:
        start = builder.inttoptr(base, i8.as_pointer())
        for offset in offsets:
            start = builder.gep(start, [offset])
        return builder.bitcast(start, kind.as_pointer())

    for first in range(0, _STEP_BYTES, vector_bytes * target.vectors):
        places = range(first, first + vector_bytes * target.vectors, vector_bytes)
        homes = {
            (digit, place): at(sums, sum_vector, builder.mul(sum_stride, i64(digit)), i64(place))
            for digit in range(digits_at_once(target))
            for place in places
        }
        totals = {
            key: cgutils.alloca_once_value(builder, builder.load(home, align=4))
            for key, home in homes.items()
        }
        with cgutils.for_range(builder, steps) as loop:
            step = builder.mul(loop.index, i64(_STEP_BYTES))
            column = builder.mul(loop.index, i64(TILE_COLUMNS))
            for place in places:
                if place % _LINE_BYTES == 0:
                    ahead = at(entries, i8, step, i64(place + _AHEAD_BYTES))
                    builder.call(prefetch, [ahead, i32(0), i32(2), i32(1)])  # data, into L2
            for digit in range(digits_at_once(target)):
                row = builder.mul(digit_stride, i64(digit))
                four = builder.load(at(digits, i32, row, column), align=1)
                spread = builder.insert_element(zeros, four, i32(0))
                spread = builder.bitcast(builder.shuffle_vector(spread, zeros, zeros), byte_vector)
                for place in places:
                    total = totals[digit, place]
                    loaded = builder.load(at(entries, byte_vector, step, i64(place)), align=1)
                    builder.store(target.dot(builder, builder.load(total), spread, loaded), total)
        for key, home in homes.items():
            builder.store(builder.load(totals[key]), home, align=4)


@intrinsic  # type: ignore[untyped-decorator]
def _add_chunk(_: Any, operands: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        emit_chunk(builder, TARGET, cgutils.unpack_tuple(builder, arguments[0]))

    return types.void(types.UniTuple(types.int64, 6)), generate


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _multiply(
    entries: Any, table: Any, words: Any, shifts: Any, digits: Any, sums: Any, out: Any
) -> None:
    for digit in range(len(words) * len(shifts)):
        vector, shift, split = (
            words[digit // len(shifts)],
            shifts[digit % len(shifts)],
            digits[digit],
        )
        for column in range(len(vector)):
            split[column] = np.uint32(vector[column] >> shift) & _DIGIT_MASK

    digit_stride, sum_stride = digits.strides[0], sums.strides[0]
    for tile in range(len(table)):
        start, row, first_column, columns = table[tile]
        for done in range(0, columns, _CHUNK_COLUMNS):
            steps = min(_CHUNK_COLUMNS, columns - done) // TILE_COLUMNS
            chunk = np.int64(entries.ctypes.data) + start + done * TILE_ROWS
            for digit in range(0, len(digits), _DIGITS_AT_ONCE):
                source = np.int64(digits.ctypes.data) + digit * digit_stride + first_column + done
                home = np.int64(sums.ctypes.data) + digit * sum_stride + 4 * row
                _add_chunk((chunk, source, home, digit_stride, sum_stride, steps))

    for digit in range(len(words) * len(shifts)):
        total, shift, part = out[digit // len(shifts)], shifts[digit % len(shifts)], sums[digit]
        for row in range(len(total)):
            total[row] += part[row] << shift
