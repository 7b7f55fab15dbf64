"""Builds the `hilbert` route: curves, sorted lists, a learned index and a secret shuffle."""

import math
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np

from nearveil import limits
from nearveil.core.work import on_threads
from nearveil.errors import InputError
from nearveil.hashing import JohnsonLindenstrauss
from nearveil.lattice.ring import N
from nearveil.lattice.sampling import SEED_BYTES
from nearveil.search.fitting.goal import Commission, Goal, Routed
from nearveil.search.fitting.items import Items, chunks
from nearveil.search.routes.hilbert import learned_index
from nearveil.search.routes.hilbert.curves import QUANTILES, MinHashed, Projected
from nearveil.search.routes.hilbert.find import INTERCEPT_POINT, Hilbert
from nearveil.search.routes.hilbert.guide import Model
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

SETTINGS = "lists", "projection", "dimensions", "arrangement"
Reviser = None

_LISTS = 10
_DIMENSIONS = 16
_MIN_HASHES = 2  # sets share a list's key with the chance Jaccard²; more would rarely match
_MOST_NODES = N // 2  # a node takes two coefficients of one polynomial
_SAMPLE = 10_000


@dataclass(frozen=True)
class _Walked:
    """A learned index with some number of nodes, and the windows that sample queries reach."""

    lines: Integers
    """The intercepts and slopes, shaped (layers, lists, 2, nodes)."""
    shuffle: Integers
    """The place of each node's window, shaped (lists, nodes)."""
    asked: Integers


def check(goal: Goal) -> None:
    check_metric(goal)
    if goal.projection == "minhash" and goal.metric != "jaccard":
        raise InputError("the minhash projection compares sets; use the jaccard metric with it")
    if goal.arrangement and goal.metric == "jaccard" and goal.projection in (None, "minhash"):
        raise InputError("minhash gives each list its own hashes; leave the arrangement out")


def build(commission: Commission) -> Routed:
    items, calibration = commission.items, commission.calibration
    goal, work = commission.goal, commission.work
    curves, lists = fit_curves(items, goal)
    keys, query_keys = (keys_of(curves, lists, rows) for rows in (items, calibration.queries))
    rng = np.random.default_rng(int.from_bytes(work.draw("ties", 32), "little"))
    orders = [np.lexsort((rng.random(len(items)), row)) for row in keys]  # ties differ by list

    def nodes_for(size: int) -> int:
        """Choose enough nodes that windows overlap by half, so a prediction may be one off."""
        return int(np.clip(2 ** math.ceil(math.log2(2 * len(items) / size)), 16, _MOST_NODES))

    @cache
    def walked(nodes: int) -> _Walked:
        lines, reached = [], []
        for number, order in enumerate(orders):
            lines.append(learned_index.fit(keys[number, order], nodes, rng))
            reached.append(learned_index.walk(lines[-1], query_keys[number], rng))
            work.progress("Fitting the learned index", number + 1, lists)
        lots = np.frombuffer(work.draw(f"shuffle of {nodes}", 8 * lists * nodes), "<u8")
        shuffle = lots.reshape(lists, nodes).argsort(axis=1)
        places = np.take_along_axis(shuffle, np.array(reached), 1)
        return _Walked(np.stack(lines, axis=1), shuffle, places.T + nodes * np.arange(lists))

    def placement_for(size: int) -> Placement:
        index = walked(nodes_for(size))
        ranks = learned_index.node_ranks(nodes_for(size), len(items))
        pairs = zip(orders, ranks[index.shuffle.argsort(axis=1)], strict=True)
        return Placement(np.concatenate([around(*pair, size) for pair in pairs]), index.asked)

    least = max(usual_size(items), math.ceil(2 * len(items) / _MOST_NODES))
    built = build_windows(commission, least, placement_for)
    windows, nodes = built.windows, nodes_for(built.windows.size)
    middles = (2 * walked(nodes).shuffle + 1) << INTERCEPT_POINT - 1
    tables = (table.astype("<i4").tobytes() for table in (walked(nodes).lines, middles))
    return Routed(
        Hilbert(curves, nodes, learned_index.LAYERS, work.draw("walk seed", SEED_BYTES), windows),
        {WINDOWS: built.matrix},
        np.arange(len(items)),
        f"{lists} Hilbert lists in {curves.dimensions} dimensions, windows of {windows.size}",
        built.findings,
        built.score_error,
        msgspec.msgpack.encode(Model(work.draw("walk key", 32), *tables)),
    )


def fit_curves(items: Items, goal: Goal) -> tuple[Projected | MinHashed, int]:
    """Return the curves that the goal asks for, and the number of lists."""
    projection = goal.projection or ("minhash" if goal.metric == "jaccard" else "pca")
    if projection == "minhash":
        return MinHashed(goal.dimensions or _MIN_HASHES, 0), goal.lists or _LISTS

    width = items.space.width
    wanted = goal.dimensions or min(
        max(_DIMENSIONS, (goal.lists or 0) - 1), limits.CURVE_DIMENSIONS
    )
    size = min(wanted, width)
    lists = goal.lists or min(_LISTS, size + 1)
    if lists > size + 1:
        raise InputError(
            f"{size} dimensions allow at most {size + 1} lists, not {lists}; ask for fewer"
        )
    rng = np.random.default_rng(0)
    sample = items.points[rng.permutation(len(items))[:_SAMPLE]].astype(np.float64)
    if projection == "jl":
        basis = JohnsonLindenstrauss(size, random_state=0).fit(sample).components_.T
    else:
        basis = _principal_axes(sample, size, rng)
    shifted = goal.arrangement == "shifted"
    rotations = np.linalg.qr(rng.normal(size=(lists, size, size)))[0]
    if shifted:
        rotations[:] = np.eye(size)
    quantiles = np.moveaxis(np.quantile(sample @ basis @ rotations, QUANTILES, axis=1), 0, -1)
    stored = [part.astype("<f4").tobytes() for part in (basis, rotations, quantiles)]
    return Projected(size, stored[0], stored[1], stored[2], shifted), lists


def keys_of(curves: Projected | MinHashed, lists: int, items: Items) -> Integers:
    """Return the key of each item in each list, shaped (lists, items)."""

    def keys(run: slice) -> Integers:
        return curves.keys(
            items.space, lists, items.vectors[run], items.points[run].astype(np.float64)
        )

    runs = chunks(len(items), max(64, items.space.width // 16))
    return np.concatenate(list(on_threads(keys, runs))).T


def _principal_axes(sample: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Find the top principal axes by subspace iteration, which needs no covariance matrix."""
    # Each point counts at most as much as a fairly far one, so that outliers do not take the axes.
    centred = sample - np.median(sample, axis=0)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    centred /= np.maximum(lengths / (2 * np.quantile(lengths, 0.9) + 1e-300), 1)
    centred -= centred.mean(axis=0)
    axes = rng.normal(size=(sample.shape[1], min(2 * count, sample.shape[1])))
    for _ in range(6):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    projected = centred @ axes
    return axes @ np.linalg.eigh(projected.T @ projected)[1][:, : -count - 1 : -1]
