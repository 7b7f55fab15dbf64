"""Generates the kernel's innermost loop as LLVM code, for any processor and method.

It multiplies a *chunk*, which is some steps of one tile, by a group of vectors. The sums stay in
registers until they are added into the answer. Where the registers cannot hold the sums of all 64
rows, the loop sweeps the chunk several times and takes a few rows each time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.targets import Method, Target, add_neighbours

STEP_BYTES = TILE_ROWS * TILE_COLUMNS
LINE_BYTES = 64
PAIR_EXCESS = 0x80
"""Two signed bytes can overflow 16 bits, so the loop reads a pair as this much too high."""

_I8, _I32, _I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FIRST_CACHE, _SECOND_CACHE = 3, 2  # LLVM's numbers for where a prefetch leaves its line


class Operands(NamedTuple):
    """The loop's 64-bit arguments. All except `steps` are addresses or distances in bytes."""

    entries: ir.Value
    steps: ir.Value
    digits: ir.Value
    """The address of the first vector's lowest digits. Higher digits follow, then the next vector.
    """
    plane_stride: ir.Value
    plus: ir.Value
    minus: ir.Value
    answer_stride: ir.Value
    ahead: ir.Value
    """The address of the memory to prefetch while the loop runs."""
    pace: ir.Value
    """How many bytes of that memory to prefetch in each step."""


def emit(builder: ir.IRBuilder, target: Target, method: Method, group: int, at: Operands) -> None:
    """Emit the loop that multiplies one chunk by `group` vectors."""
    zeros = _all(ir.VectorType(_I32, target.lanes), 0)
    rows_a_load = target.lanes // method.column_bytes
    load_bytes, planes = rows_a_load * TILE_COLUMNS, group * method.digits
    loads = min(TILE_ROWS // rows_a_load, 1 << (target.sums // planes).bit_length() - 1)
    sweeps, fetches = STEP_BYTES // (loads * load_bytes), -(-loads * load_bytes // LINE_BYTES)

    pace = builder.udiv(builder.add(at.pace, _I64(sweeps * fetches - 1)), _I64(sweeps * fetches))
    ahead = cgutils.alloca_once_value(builder, at.ahead)
    answers = [
        [_moved(builder, rows, at.answer_stride, vector) for rows in (at.plus, at.minus)]
        for vector in range(group)
    ]
    for rows in (rows for pair in answers for rows in pair):
        for line in range(0, STEP_BYTES, LINE_BYTES):
            _prefetch(builder, builder.add(rows, _I64(line)), _FIRST_CACHE)

    with _rolled(builder, _I64(sweeps)) as sweep:
        # A row takes four bytes of a step and four of the answer, so one offset serves both.
        offsets = [
            _moved(builder, _I64(n * load_bytes), sweep, loads * load_bytes) for n in range(loads)
        ]
        sums = [[cgutils.alloca_once_value(builder, zeros) for _ in offsets] for _ in range(planes)]
        with _rolled(builder, at.steps) as step:
            for _ in range(fetches):
                _prefetch(
                    builder, builder.load(ahead), _FIRST_CACHE if group > 1 else _SECOND_CACHE
                )
                builder.store(builder.add(builder.load(ahead), pace), ahead)
            entries = _moved(builder, at.entries, step, STEP_BYTES)
            limbs = [
                _limbs(builder, method, builder.add(entries, own), load_bytes) for own in offsets
            ]
            first = _moved(builder, at.digits, step, TILE_COLUMNS * method.column_bytes)
            for plane, totals in enumerate(sums):
                digits = _digits(
                    builder, method, _moved(builder, first, at.plane_stride, plane), rows_a_load
                )
                for total, own in zip(totals, limbs, strict=True):
                    builder.store(method.dot(builder, builder.load(total), digits, own), total)

        for vector, (plus, minus) in enumerate(answers):
            own_sums = sums[vector * method.digits :][: method.digits]
            for offset, *parts in zip(offsets, *own_sums, strict=True):
                total = _joined(builder, method, [*map(builder.load, parts)])
                for rows, operation in (plus, builder.add), (minus, builder.sub):
                    home = builder.inttoptr(builder.add(rows, offset), total.type.as_pointer())
                    builder.store(operation(builder.load(home, align=4), total), home, align=4)


def _limbs(builder: ir.IRBuilder, method: Method, address: ir.Value, size: int) -> ir.Value:
    """Load `size` bytes of a step into a register of limbs."""
    if method.limbs == "byte pairs":
        pairs = _load(builder, address, ir.VectorType(ir.IntType(16), size // 2))
        return builder.xor(pairs, _all(pairs.type, PAIR_EXCESS))
    octets = _load(builder, address, ir.VectorType(_I8, size))
    return builder.sext(octets, ir.VectorType(ir.IntType(method.digit_bits), size))


def _digits(builder: ir.IRBuilder, method: Method, address: ir.Value, rows: int) -> ir.Value:
    """Load the digits that one step multiplies, repeated for each row in a register."""
    bits = 8 * TILE_COLUMNS * method.column_bytes
    empty = _all(ir.VectorType(ir.IntType(bits), rows), 0)
    first = builder.insert_element(empty, _load(builder, address, ir.IntType(bits)), _I32(0))
    repeated = builder.shuffle_vector(first, first, _all(ir.VectorType(_I32, rows), 0))
    digit = ir.IntType(method.digit_bits)
    return builder.bitcast(repeated, ir.VectorType(digit, rows * bits // digit.width))


def _joined(builder: ir.IRBuilder, method: Method, parts: list[ir.Value]) -> ir.Value:
    """Combine the sums of each digit, lowest first, into one sum for each row."""
    total = _all(parts[0].type, 0)
    for place, part in enumerate(reversed(parts), 1):
        shift = _all(part.type, 32 - place * method.digit_bits)
        total = builder.add(total, builder.shl(part, shift))
    return add_neighbours(builder, total) if method.limbs == "widened bytes" else total


def _all(kind: ir.VectorType, value: int) -> ir.Constant:
    return ir.Constant(kind, [value] * kind.count)


def _moved(builder: ir.IRBuilder, address: ir.Value, distance: ir.Value, times: int) -> ir.Value:
    return builder.add(address, builder.mul(distance, _I64(times)))


def _load(builder: ir.IRBuilder, address: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _prefetch(builder: ir.IRBuilder, address: ir.Value, cache: int) -> None:
    pointer = builder.inttoptr(address, _I8.as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [pointer, _I32(0), _I32(cache), _I32(1)])  # as data to be read


@contextmanager
def _rolled(builder: ir.IRBuilder, count: ir.Value) -> Iterator[ir.Value]:
    """Emit a counted loop that LLVM may not unroll, since that would spill sums from registers."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last = builder.block
    # LLVM wants a loop's node to name itself first, which llvmlite allows only after making it.
    node = builder.module.add_metadata([last.name])
    node.operands = node, builder.module.add_metadata(["llvm.loop.unroll.disable"])
    last.terminator.set_metadata("llvm.loop", node)
