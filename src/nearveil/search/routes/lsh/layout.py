"""Builds the `lsh` route."""

import numpy as np

from nearveil.search.fitting.goal import Commission, Goal, Routed
from nearveil.search.fitting.items import chunks
from nearveil.search.routes.hilbert.curves import KEY_BITS
from nearveil.search.routes.lsh.find import Lsh, Tables, columns_of
from nearveil.search.routes.windows.find import WINDOWS
from nearveil.search.routes.windows.layout import (
    Placement,
    around,
    build_windows,
    check_metric,
    usual_size,
)
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats

SETTINGS = "lists", "bits"
Reviser = None

_TABLES = 10
_BITS = 10
_SEED = 0


def check(goal: Goal) -> None:
    check_metric(goal)


def build(commission: Commission) -> Routed:
    items, calibration = commission.items, commission.calibration
    goal = commission.goal
    count, bits = goal.lists or _TABLES, goal.bits or _BITS
    mean = items.inlier_mean()
    tables = Tables(mean, _SEED, count)
    keys = np.concatenate([tables.keys(items.points[run]) for run in chunks(*items.points.shape)]).T
    orders = keys.argsort(axis=1)
    keys, query_keys = np.take_along_axis(keys, orders, 1), tables.keys(calibration.queries.points)

    def first_keys(size: int) -> Integers:
        return np.concatenate([_pieces(table, bits, size)[0] for table in keys])

    def placement_for(size: int) -> Placement:
        pairs = zip(orders, keys, strict=True)
        members = [around(order, _pieces(table, bits, size)[1], size) for order, table in pairs]
        return Placement(np.concatenate(members), columns_of(query_keys, first_keys(size)))

    built = build_windows(commission, usual_size(items), placement_for)
    windows = built.windows
    route = Lsh(mean.tobytes(), _SEED, first_keys(windows.size).astype("<i8").tobytes(), windows)
    layout = f"{count} tables of {bits} bits, buckets of {windows.size}"
    matrices, slots = {WINDOWS: built.matrix}, np.arange(len(items))
    return Routed(route, matrices, slots, layout, built.findings, built.score_error)


def _pieces(keys: Integers, bits: int, size: int) -> tuple[Integers, Floats]:
    """Cut a table's buckets into pieces of up to `size` items.

    Returns each piece's first key and middle rank.
    """
    spare = KEY_BITS - bits
    buckets, starts = np.unique(keys >> spare, return_index=True)
    lengths = np.diff(starts, append=len(keys))
    counts = -(-lengths // size)
    bucket = np.repeat(np.arange(len(starts)), counts)
    places = np.arange(len(bucket)) - (np.cumsum(counts) - counts)[bucket]
    bounds = np.append(starts[bucket] + places * lengths[bucket] // counts[bucket], len(keys))
    firsts = keys[bounds[:-1]]
    firsts[bounds.searchsorted(starts)] = buckets << spare
    firsts[0] = keys[0] >> KEY_BITS << KEY_BITS
    # Small pieces that lie close together share a window, which still covers each of them.
    middles, grid = (bounds[:-1] + bounds[1:]) / 2, size / 4
    middles = np.where(np.diff(bounds) <= size - grid - 2, np.rint(middles / grid) * grid, middles)
    new = np.diff(middles, prepend=-1) != 0
    return firsts[new], middles[new]
