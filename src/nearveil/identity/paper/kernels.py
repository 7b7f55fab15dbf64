"""Compiled loops that hash sparse rows with Gaussian vectors, and compare the hashes.

At the paper's sizes the vectors would take gigabytes, so they are never stored. Each entry is
computed from a key, its feature and the number of its hash: 16 scrambled bits pick one of 65,536
Gaussian quantiles. A *tile* holds the entries of 64 vectors, for only the features in use. It stays
in the processor's cache while every row reads it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from scipy.special import ndtri

from nearveil.core.blobs import aligned
from nearveil.core.jit import kernel
from nearveil.core.work import CORES

LANES = 64
"""The number of vectors in a tile."""
UNIT = 4_096
"""An entry is stored as an int16 that counts steps of 1 / UNIT, so a tile needs half the cache."""
_PROBES_IN_CACHE = 32
_OPERATIONS_FOR_A_THREAD = 20_000_000


@cache
def gaussian_quantiles() -> NDArray[np.int16]:
    return np.rint(UNIT * ndtri((np.arange(1 << 16) + 0.5) / (1 << 16))).astype(np.int16)


def empty_tile(features: int) -> NDArray[np.int16]:
    """Return a tile shaped (features, LANES), aligned so that no load spans two cache lines."""
    return aligned(2 * features * LANES).view(np.int16).reshape(features, LANES)


@kernel()
def fill_tile(tile: Any, key: Any, features: Any, first_hash: int, quantiles: Any) -> None:
    """Fill a tile with the vectors from `first_hash` on. The scrambler is SplitMix64."""
    for row in range(len(features)):
        counter = (features[row] << 32) + first_hash
        for lane in range(0, LANES, 4):
            bits = key + np.uint64(counter + lane) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            bits ^= bits >> np.uint64(31)
            for part in range(4):
                tile[row, lane + part] = quantiles[np.uint16(bits >> np.uint64(16 * part))]


@intrinsic  # type: ignore[untyped-decorator]
def _combine(_typing: Any, tile: Any, places: Any, weights: Any, sums: Any) -> Any:
    """Set sums = weights @ tile[places]. Plain Numba would not keep the sums in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile, places, weights, sums = _arrays(context, builder, signature, arguments)
        lanes, int32 = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        zeros, first_lane = ir.Constant(lanes, None), ir.Constant(ir.VectorType(int32, LANES), None)
        rows = builder.bitcast(tile.data, ir.VectorType(ir.IntType(16), LANES).as_pointer())
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, places.nitems) as loop:
            place = builder.load(builder.gep(places.data, [loop.index]))
            weight = builder.load(builder.gep(weights.data, [loop.index]))
            spread = builder.insert_element(zeros, weight, int32(0))
            spread = builder.shuffle_vector(spread, zeros, first_lane)
            entries = builder.sitofp(builder.load(builder.gep(rows, [place]), align=2), lanes)
            term = builder.fmul(entries, spread, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), builder.bitcast(sums.data, lanes.as_pointer()), align=4)

    return types.void(tile, places, weights, sums), generate


@intrinsic  # type: ignore[untyped-decorator]
def _count_equal(_typing: Any, first: Any, second: Any) -> Any:
    """Return the number of places at which two rows agree. Their length is a multiple of LANES."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, int64 = _arrays(context, builder, signature, arguments), ir.IntType(LANES)
        lanes = ir.VectorType(context.get_data_type(first.dtype), LANES).as_pointer()
        total = cgutils.alloca_once_value(builder, int64(0))
        with cgutils.for_range(builder, builder.udiv(rows[0].nitems, int64(LANES))) as loop:
            parts = (builder.gep(builder.bitcast(row.data, lanes), [loop.index]) for row in rows)
            equal = builder.icmp_signed("==", *(builder.load(part, align=1) for part in parts))
            count = builder.ctpop(builder.bitcast(equal, int64))
            builder.store(builder.add(builder.load(total), count), total)
        return builder.load(total)

    return types.int64(first, second), generate


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


@kernel()
def hash_tile(tile: Any, rows: Any, common: Any, offsets: Any, hashes: Any, column: int) -> None:
    """Write floor(x.v + b) for each row x and each of a tile's vectors v, from `column` on.

    `rows` holds each row's start and stop in the two arrays that follow: the places of its
    features in the tile, and their values divided by the width and by UNIT. `common` holds the
    places and values of one more row, which is added to all the others.
    """
    starts, stops, places, weights = rows
    sums, base = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    _combine(tile, common[0], common[1], base)
    for row in range(len(hashes)):
        _combine(tile, places[starts[row] : stops[row]], weights[starts[row] : stops[row]], sums)
        written = hashes[row, column:]
        for lane in range(len(offsets)):
            written[lane] = np.int32(np.floor(sums[lane] + base[lane] + offsets[lane]))


@kernel()
def count_equal(probes: Any, users: Any, counts: Any) -> None:
    """Count the places at which each probe agrees with each user. Rows are padded to LANES."""
    for first in range(0, len(probes), _PROBES_IN_CACHE):
        for user in range(len(users)):
            for probe in range(first, min(first + _PROBES_IN_CACHE, len(probes))):
                counts[probe, user] = _count_equal(probes[probe], users[user])


@kernel()
def multiply_hashes(probes: Any, users: Any, products: Any) -> None:
    """Set products = probes @ users.T, for int16 rows whose products fit in 32 bits.

    Four probes are multiplied by four users at a time, so each load serves four sums. Where fewer
    than four rows remain, the last one is repeated.
    """
    zeros = (np.int32(0), np.int32(0), np.int32(0), np.int32(0))
    for first in range(0, len(probes), _PROBES_IN_CACHE):
        for user in range(0, len(users), 4):
            columns = _four_from(user, len(users))
            u0, u1, u2, u3 = _rows(users, columns)
            for probe in range(first, min(first + _PROBES_IN_CACHE, len(probes)), 4):
                rows = _four_from(probe, len(probes))
                p0, p1, p2, p3 = _rows(probes, rows)
                s0 = s1 = s2 = s3 = zeros
                for place in range(users.shape[1]):
                    four = u0[place], u1[place], u2[place], u3[place]
                    s0, s1 = _added(s0, p0[place], four), _added(s1, p1[place], four)
                    s2, s3 = _added(s2, p2[place], four), _added(s3, p3[place], four)
                for row, sums in enumerate((s0, s1, s2, s3)):
                    for column in range(4):
                        products[rows[row], columns[column]] = sums[column]


@njit(inline="always")  # type: ignore[untyped-decorator]
def _four_from(first: int, count: int) -> Any:
    return first, min(first + 1, count - 1), min(first + 2, count - 1), min(first + 3, count - 1)


@njit(inline="always")  # type: ignore[untyped-decorator]
def _rows(matrix: Any, four: Any) -> Any:
    return matrix[four[0]], matrix[four[1]], matrix[four[2]], matrix[four[3]]


@njit(inline="always")  # type: ignore[untyped-decorator]
def _added(sums: Any, factor: Any, four: Any) -> Any:
    # Numba would widen the sums to 64 bits, for which processors have no 16-bit multiply-add.
    return (
        np.int32(sums[0] + factor * four[0]),
        np.int32(sums[1] + factor * four[1]),
        np.int32(sums[2] + factor * four[2]),
        np.int32(sums[3] + factor * four[3]),
    )


def in_threads(job: Callable[[slice], None], count: int, operations: int) -> None:
    """Run `job` on slices of `count` items, with more threads for more `operations`."""
    threads = min(CORES, count, 1 + operations // _OPERATIONS_FOR_A_THREAD)
    if threads <= 1:
        job(slice(0, count))
        return
    shares = (slice(n * count // threads, (n + 1) * count // threads) for n in range(threads))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(job, shares))
