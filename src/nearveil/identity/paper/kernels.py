"""Hash sparse rows with Gaussian vectors that are never stored, and compare hashes.

At the paper's sizes the vectors would take gigabytes. Instead, an entry is a function of a key,
its feature and its hash: 16 scrambled bits pick one of 65,536 Gaussian quantiles. The entries of
64 hashes are made at a time, for the features in use alone, and stay in cache while every row
reads them.
"""

from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from scipy.special import ndtri

LANES = 64
_CACHE_LINE_FLOATS = 16


@cache
def gaussian_quantiles() -> NDArray[np.float32]:
    return ndtri((np.arange(1 << 16) + 0.5) / (1 << 16)).astype(np.float32)


def empty_tile(features: int) -> NDArray[np.float32]:
    """Shaped (features, LANES), and aligned so that no load straddles two cache lines."""
    spare = np.empty(features * LANES + _CACHE_LINE_FLOATS, np.float32)
    start = -(spare.ctypes.data // spare.itemsize) % _CACHE_LINE_FLOATS
    return spare[start : start + features * LANES].reshape(features, LANES)


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def fill_tile(tile: Any, key: Any, features: Any, first_hash: int, quantiles: Any) -> None:
    """Write these features' entries of LANES vectors. The scrambler is SplitMix64."""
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
    """sums = weights @ tile[places]. Numba alone would not keep the sums in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile, places, weights, sums = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        lanes, int32 = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
        zeros, first_lane = ir.Constant(lanes, None), ir.Constant(ir.VectorType(int32, LANES), None)
        rows = builder.bitcast(tile.data, lanes.as_pointer())
        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, places.nitems) as loop:
            place = builder.load(builder.gep(places.data, [loop.index]))
            weight = builder.load(builder.gep(weights.data, [loop.index]))
            spread = builder.insert_element(zeros, weight, int32(0))
            spread = builder.shuffle_vector(spread, zeros, first_lane)
            term = builder.fmul(builder.load(builder.gep(rows, [place]), align=4), spread)
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), builder.bitcast(sums.data, lanes.as_pointer()), align=4)

    return types.void(tile, places, weights, sums), generate


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def hash_tile(
    tile: Any, starts: Any, places: Any, weights: Any, offsets: Any, first_hash: int, hashes: Any
) -> None:
    """Write floor(x.v + b) for a tile's vectors. The CSR rows and b are in units of the width."""
    sums = np.empty(LANES, np.float32)
    shifts = offsets[first_hash : first_hash + LANES]
    for row in range(len(hashes)):
        start, stop = starts[row], starts[row + 1]
        _combine(tile, places[start:stop], weights[start:stop], sums)
        written = hashes[row, first_hash:]
        for lane in range(len(shifts)):
            written[lane] = np.int32(np.floor(sums[lane] + shifts[lane]))


@njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def agreements(probes: Any, users: Any) -> Any:
    """The number of places at which two rows hold the same hash, shaped (probes, users)."""
    counts = np.empty((len(probes), len(users)), np.int32)
    for user in range(len(users)):
        for probe in range(len(probes)):
            count = np.int32(0)
            for place in range(users.shape[1]):
                count = np.int32(count + (probes[probe, place] == users[user, place]))
            counts[probe, user] = count
    return counts
