"""Chooses the size of windows by measuring recall, and packs the windows into a matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.rows import dense
from nearveil.core.work import Progress, on_threads
from nearveil.errors import InputError
from nearveil.lattice.blocks import FOLD_COLUMNS
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import BEST, Calibration, Verdict
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.goal import Commission, Goal, needs_vectors
from nearveil.search.fitting.items import Items, chunks
from nearveil.search.routes.windows.find import Windows, score, window_layout
from nearveil.search.wire.arrays import Integers

_USUAL_SIZE = 128
_USUAL_BYTES = 40_000
_GROWTH = 1, 1.5, 2, 2.5, 3, 4

WindowForm = np.dtype[np.void]


@dataclass(frozen=True)
class Placement:
    members: Integers
    """The items of every window, shaped (windows, size)."""
    asked: Integers
    """The windows that each calibration query reads, shaped (queries, lists)."""


@dataclass(frozen=True)
class Built:
    """The finished windows, and the recall that was measured on them."""

    windows: Windows
    matrix: Matrix
    findings: list[Finding]
    score_error: float | None
    """The error of 95% of scores, or None if the records must carry vectors for exact scores."""


def check_metric(goal: Goal) -> None:
    if goal.metric == "dot":
        raise InputError(
            f"the {goal.route} route finds near items, and the largest dot products need not "
            "be near; use the clusters route, or cosine"
        )


def usual_size(items: Items) -> int:
    """Return the starting size of a window.

    It is smaller for long items, since each byte of a window adds a row to the fold.
    """
    entries = _USUAL_SIZE * items.vectors.nnz // len(items) if items.space.is_sparse else 0
    share = _USUAL_BYTES / window_layout(items.space, _USUAL_SIZE, entries).itemsize
    return int(np.clip(share * _USUAL_SIZE, 16, _USUAL_SIZE))


def around(order: Integers, middles: NDArray[np.floating], size: int) -> Integers:
    """Return the runs of a sorted list that are centred on these ranks, or moved to fit."""
    starts = np.rint(middles - size / 2).clip(0, len(order) - size).astype(np.int64)
    return order[starts[:, None] + np.arange(size)]


def build_windows(
    commission: Commission, least: int, placement_for: Callable[[int], Placement]
) -> Built:
    """Build the smallest windows that reach the target recall, or else the largest that fit.

    `placement_for` lays out windows of a given size. Sizes start at `least` items.
    """
    items, calibration, work = commission.items, commission.calibration, commission.work
    target = commission.goal.recall
    for placement, is_last in _placements(items, least, placement_for, work.progress):
        candidates = (placement.members[columns] for columns in placement.asked)
        if is_last or calibration.could_reach(candidates, target):
            packed = _pack(items, placement.members)
            verdict = _rehearse(items, calibration, packed, placement.asked)
            if is_last or verdict.lower_bound >= target:
                break
            del packed  # so that two sets of windows are never in memory at once
    work.progress("Measuring recall", 1, 1)

    lists, columns = placement.asked.shape[1], packed.view(np.int8).reshape(len(packed), -1)
    matrix = Matrix.of_bytes(columns, lists, work.called("Preparing windows"))
    entries = packed["dimensions"].shape[1] if items.space.is_sparse else 0
    return Built(
        Windows(lists, placement.members.shape[1], entries, matrix.product),
        matrix,
        [Finding(calibration.description, BEST, verdict.recall, target)],
        None if needs_vectors(items, verdict.score_error) else verdict.score_error,
    )


def _placements(
    items: Items, least: int, placement_for: Callable[[int], Placement], progress: Progress
) -> Iterator[tuple[Placement, bool]]:
    """Yield ever larger windows within the limits, each with whether it is the largest."""
    sizes, last = sorted({min(int(least * growth), len(items)) for growth in _GROWTH}), None
    for done, size in enumerate(sizes):
        progress("Measuring recall", done, len(sizes))
        placement = placement_for(size)
        columns, lists = len(placement.members) + FOLD_COLUMNS, placement.asked.shape[1]
        needed = _layout(items, placement.members).itemsize * columns
        if needed > limits.WINDOW_BYTES or size * lists > limits.WINDOW_ITEMS:
            if last is None:
                raise InputError(
                    f"{len(items):,} items are too many for this route: its windows may take "
                    f"{limits.WINDOW_BYTES / 1e9:.1f} GB, and a search may read "
                    f"{limits.WINDOW_ITEMS:,} items; use fewer lists, or the clusters route "
                    "(--route or route=)"
                )
            yield last, True
            return
        yield (last := placement), size == sizes[-1]


def _layout(items: Items, members: Integers) -> WindowForm:
    entries = items.set_sizes()[members].sum(axis=1).max() if items.space.is_sparse else 0
    return window_layout(items.space, members.shape[1], int(entries))


def _rehearse(
    items: Items, calibration: Calibration, windows: NDArray[np.void], asked: Integers
) -> Verdict:
    """Run the calibration searches without encryption, with the client's own scoring code."""
    shape = len(asked), calibration.k
    found, estimates = np.full(shape, -1), np.zeros(shape)

    def search(row: int) -> None:
        columns = asked[row]
        query = dense(calibration.queries.vectors[row : row + 1])[0].astype(np.float64)
        slots, similarities = score(items.space, windows[columns], query)
        best = np.argsort(-similarities)[: (calibration.k + 1) * len(columns)]
        firsts = best[np.sort(np.unique(slots[best], return_index=True)[1])]
        kept = firsts[slots[firsts] != calibration.held_out[row]][: calibration.k]
        found[row, : len(kept)], estimates[row, : len(kept)] = slots[kept], similarities[kept]

    list(on_threads(search, range(len(asked))))
    return calibration.judge(found, estimates)


def _pack(items: Items, members: Integers) -> NDArray[np.void]:
    windows = np.zeros(len(members), _layout(items, members))
    windows["slots"] = members
    fill = _fill_sparse if items.space.is_sparse else _fill_dense
    runs = chunks(len(members), windows.itemsize)
    list(on_threads(lambda run: fill(items, members[run], windows[run]), runs))
    return windows


def _fill_dense(items: Items, members: Integers, windows: NDArray[np.void]) -> None:
    # The anchor is the member of median length, so it is never an outlier.
    middling = items.squares[members].argsort(axis=1)[:, members.shape[1] // 2]
    points = items.points.take(members, axis=0)
    windows["anchor"] = points[np.arange(len(points)), middling]
    points -= windows["anchor"][:, None]
    # Sizes compare like their bits, and NumPy finds the largest integer sooner than a float.
    largest = abs(points).view(np.int32).max(axis=2).view(np.float32)
    windows["steps"] = np.maximum(largest / np.iinfo(windows["codes"].dtype).max, 1e-37)
    points /= windows["steps"][..., None]
    windows["codes"] = np.rint(points, out=points)


def _fill_sparse(items: Items, members: Integers, windows: NDArray[np.void]) -> None:
    rows = items.vectors[members.ravel()]
    windows["counts"] = np.diff(rows.indptr).reshape(members.shape)
    totals = windows["counts"].sum(axis=1)
    used = np.arange(windows["dimensions"].shape[1]) < totals[:, None]
    windows["dimensions"][used] = rows.indices
    if items.space.metric != "jaccard":
        windows["values"][used] = rows.data
