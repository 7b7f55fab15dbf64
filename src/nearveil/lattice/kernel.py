"""One pass over memory: int8 tiles times a batch of word vectors, modulo 2^32.

The tiles are cut into chunks that fit the first cache, and every vector passes over a chunk while
the next is fetched. So however many vectors there are, each byte leaves memory once.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from nearveil.core.blobs import Bytes
from nearveil.core.jit import kernel
from nearveil.lattice import digits, loop
from nearveil.lattice.loop import STEP_BYTES
from nearveil.lattice.product import TILE_COLUMNS, TILE_ROWS
from nearveil.lattice.targets import Method, best_target
from nearveil.lattice.tiles import Tiles

TARGET = best_target(*cpu_target.target_context.codegen().magic_tuple()[1:])
GROUP = 2
"""How many vectors of a batch share each load of the entries."""

_CHUNK_STEPS = 64  # 16 KB
_CLAIM_CHUNKS = 128  # that a thread takes at a time
# A lone vector reads fastest this far ahead, if it reads in order and does not sweep.
_LONE_LEAD_BYTES = 6144 if TARGET.lanes == 16 else 0


class TileTable:
    """Lists the chunks of some blobs in the order of reading. `Bank` must check them first.

    Attributes:
        lines: For each chunk, its address and steps, the first rows to add to and to subtract from,
            whether it is of the fold, and its first column.
        folds: For each row, how many tiles of the fold are added to it, less those subtracted.
    """

    def __init__(self, tiles: Sequence[Tiles], entries: Sequence[Bytes], rows: int) -> None:
        self._entries = tuple(entries)  # the lines hold only their addresses
        blobs = zip(tiles, entries, strict=True)
        lines = (_lines(own, data.ctypes.data, rows) for own, data in blobs)
        self.lines = np.concatenate([np.empty((0, 6), np.int64), *lines])
        self.folds = np.zeros(rows, np.uint32)
        for fold in (own for own in tiles if own.first_column < 0):
            self.folds[fold.plus :][: fold.rows] += 1
            if fold.minus >= 0:
                self.folds[fold.minus :][: fold.rows] -= 1


class Pass:
    """The product of a table and some vectors, at which several threads may work."""

    def __init__(
        self, table: TileTable, words: NDArray[np.uint32], keys: NDArray[np.uint64], bits: int
    ) -> None:
        scan, fold = (TARGET.scan, TARGET.fold) if bits <= 24 else (TARGET.wide_scan,) * 2
        windows, self._excess = digits.windows(keys, fold)
        self._planes = digits.split(words, bits, scan), digits.split(windows, 32, fold)
        self._sides = _side(scan, self._planes[0]), _side(fold, self._planes[1])
        self._table, self._claimed = table, np.zeros(1, np.int64)

    def work(self) -> NDArray[np.uint32]:
        """Multiply chunks until none is left, and return this thread's (count, rows) sums."""
        lines, folds = self._table.lines, self._table.folds
        out = digits.staggered(len(self._excess), len(folds) + TILE_ROWS, np.uint32)
        _work(lines, folds, self._excess, self._sides, self._claimed, out)
        return out[:, : len(folds)]


def _side(method: Method, planes: NDArray[Any]) -> tuple[int, ...]:
    """Describe how the scan or the fold is multiplied, as integers for the compiled code."""
    number = TARGET.methods.index(method)
    return number, method.digits, method.column_bytes, planes.ctypes.data, planes.strides[0]


def _lines(tiles: Tiles, address: int, answer_rows: int) -> NDArray[np.int64]:
    steps = tiles.columns // TILE_COLUMNS
    # Equal chunks keep the fetching of the next one even.
    cuts = np.linspace(0, steps, 1 + -(-steps // _CHUNK_STEPS), dtype=np.int64)
    tops = np.arange(0, tiles.rows, TILE_ROWS, dtype=np.int64)[:, None]
    fields = np.broadcast_arrays(
        address + tops * tiles.columns + cuts[:-1] * STEP_BYTES,
        np.diff(cuts),
        tiles.plus + tops,
        answer_rows if tiles.minus < 0 else tiles.minus + tops,  # spare rows, which nobody reads
        tiles.first_column < 0,
        max(tiles.first_column, 0) + cuts[:-1] * TILE_COLUMNS,
    )
    return np.stack(fields, axis=-1).reshape(-1, len(fields))


@intrinsic  # type: ignore[untyped-decorator]
def _multiply(_: Any, method: Any, group: Any, operands: Any) -> Any:
    """Run the compiled loop that has this method's number, on this many vectors."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        *asked, packed = arguments
        at = loop.Operands(*cgutils.unpack_tuple(builder, packed))
        for number, group in product(range(len(TARGET.methods)), (1, GROUP)):
            pairs = zip(asked, (number, group), strict=True)
            tests = [builder.icmp_signed("==", value, value.type(own)) for value, own in pairs]
            with builder.if_then(builder.and_(*tests)):
                loop.emit(builder, TARGET, TARGET.methods[number], group, at)

    packed = types.UniTuple(types.int64, len(loop.Operands._fields))
    return types.void(types.int64, types.int64, packed), generate


@intrinsic  # type: ignore[untyped-decorator]
def _claim(_: Any, claimed: Any) -> Any:
    """Take the next chunks that no thread has taken, and return the number of the first."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        counter = context.make_array(claimed)(context, builder, arguments[0]).data
        return builder.atomic_rmw("add", counter, ir.IntType(64)(_CLAIM_CHUNKS), "monotonic")

    return types.int64(claimed), generate


@kernel()
def _work(table: Any, folds: Any, excess: Any, sides: Any, claimed: Any, out: Any) -> None:
    count, stride = len(out), out.strides[0]
    groups = count // GROUP + count % GROUP
    first = _claim(claimed)
    for vector in range(count):
        # The thread that starts the pass also takes back what the fold adds in excess.
        owed = np.uint32(excess[vector] if first == 0 else 0)
        for row in range(len(folds)):
            out[vector, row] = -(owed * folds[row])
    while first < len(table):
        for line in range(first, min(first + _CLAIM_CHUNKS, len(table))):
            entries, steps, plus, minus, is_fold, column = table[line]
            method, places, column_bytes, planes, plane_stride = sides[is_fold]
            if count == 1 and _LONE_LEAD_BYTES:
                ahead, pace = entries + _LONE_LEAD_BYTES, STEP_BYTES
            else:  # The groups share the fetching evenly, so memory never waits for arithmetic.
                following = min(line + 1, len(table) - 1)
                ahead, pace = (
                    table[following, 0],
                    -(-table[following, 1] * STEP_BYTES // (steps * groups)),
                )
            vector = 0
            while vector < count:
                group = GROUP if vector + GROUP <= count else 1
                own = planes + vector * places * plane_stride + column * column_bytes
                sums = np.int64(out.ctypes.data) + vector * stride
                added, subtracted = sums + plus * out.itemsize, sums + minus * out.itemsize
                _multiply(
                    method,
                    group,
                    (entries, steps, own, plane_stride, added, subtracted, stride, ahead, pace),
                )
                ahead += steps * pace
                vector += group
        first = _claim(claimed)
