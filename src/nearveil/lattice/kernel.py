"""The one hot loop: an int8 matrix times a batch of word vectors, modulo 2^32.

Words are split into digits, so that the work is byte products. The matrix lies in tiles, in the
order of reading. However many vectors there are, each byte leaves memory once.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearveil.core.blobs import aligned
from nearveil.core.jit import kernel
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.targets import Target, best_target

TARGET = best_target(*cpu_target.target_context.codegen().magic_tuple()[1:])

_STEP_BYTES = TILE_ROWS * TILE_COLUMNS
_CHUNK_COLUMNS = 256  # 16 KB of a tile stays in the first cache while every vector passes over it
_AHEAD_BYTES = 3072
_LINE_BYTES = 64
_STEP_LINES = _STEP_BYTES // _LINE_BYTES


def digits_at_once(target: Target) -> int:
    """The digits of a 24-bit word, so that the usual lone query makes one pass."""
    return -(-24 // target.digit_bits)


_DIGITS_AT_ONCE = digits_at_once(TARGET)
_DIGIT_MASK = np.uint32((1 << TARGET.digit_bits) - 1)


def split(words: NDArray[np.uint32], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """The digits of the top `bits` of (count, columns) words, and the shift of each digit."""
    shifts = np.arange(32 - bits, 32, TARGET.digit_bits, dtype=np.uint32)
    used = len(words) * len(shifts)
    digits = np.empty((used + -used % _DIGITS_AT_ONCE, words.shape[1]), np.uint8)
    _split(words, shifts, digits)
    return digits, shifts


def add_tiles(
    table: NDArray[np.int64],
    digits: NDArray[np.uint8],
    shifts: NDArray[np.uint32],
    out: NDArray[np.uint32],
) -> None:
    """Add tiles times digits into (count, rows) `out`.

    A line of the table is a tile's address, the first row to add to, the first to subtract from
    or -1, its first column and its number of columns.
    """
    sums = aligned(_STEP_BYTES * len(digits)).view(np.uint32).reshape(-1, TILE_ROWS)
    _add_tiles(table, digits, shifts, sums, out)


def emit_chunk(builder: ir.IRBuilder, target: Target, operands: list[ir.Value]) -> None:
    """Describe, for any target, the loop that adds one chunk of a tile into its rows' sums.

    The operands are the addresses of the entries, digits and sums, the bytes between rows of
    digits, the number of steps, and the address and the bytes a line at which to read ahead.
    """
    entries, digits, sums, digit_stride, steps, ahead, pace = operands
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
            (digit, place): at(sums, sum_vector, i64(digit * _STEP_BYTES + place))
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
            lines = builder.mul(loop.index, i64(_STEP_LINES))
            for line in (place // _LINE_BYTES for place in places if place % _LINE_BYTES == 0):
                wanted = at(ahead, i8, builder.mul(builder.add(lines, i64(line)), pace))
                builder.call(prefetch, [wanted, i32(0), i32(2), i32(1)])  # data, into L2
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

    return types.void(types.UniTuple(types.int64, 7)), generate


@kernel()
def _split(words: Any, shifts: Any, digits: Any) -> None:
    for digit in range(len(digits)):
        vector = words[min(digit // len(shifts), len(words) - 1)]
        shift, row = shifts[digit % len(shifts)], digits[digit]
        for column in range(len(vector)):
            row[column] = np.uint32(vector[column] >> shift) & _DIGIT_MASK


@kernel()
def _add_tiles(table: Any, digits: Any, shifts: Any, sums: Any, out: Any) -> None:
    stride, passes = digits.strides[0], len(digits) // _DIGITS_AT_ONCE
    # A batch reads the next chunk ahead evenly over its passes, so memory never waits for sums.
    pace = -(-_LINE_BYTES // passes)
    for tile in range(len(table)):
        start, plus, minus, first_column, columns = table[tile]
        for digit in range(len(sums)):
            for place in range(TILE_ROWS):
                sums[digit, place] = 0
        for done in range(0, columns, _CHUNK_COLUMNS):
            steps = min(_CHUNK_COLUMNS, columns - done) // TILE_COLUMNS
            chunk = start + done * TILE_ROWS
            ahead = chunk + (_AHEAD_BYTES if passes == 1 else steps * _STEP_BYTES)
            for digit in range(0, len(digits), _DIGITS_AT_ONCE):
                source = np.int64(digits.ctypes.data) + digit * stride + first_column + done
                home = np.int64(sums.ctypes.data) + digit * _STEP_BYTES
                _add_chunk((chunk, source, home, stride, steps, ahead, pace))
                ahead += steps * _STEP_LINES * pace
        for digit in range(len(out) * len(shifts)):
            total, shift = out[digit // len(shifts)], shifts[digit % len(shifts)]
            added, subtracted = total[plus:], total[minus:]
            for place in range(TILE_ROWS):
                added[place] += sums[digit, place] << shift
            if minus >= 0:
                for place in range(TILE_ROWS):
                    subtracted[place] -= sums[digit, place] << shift
