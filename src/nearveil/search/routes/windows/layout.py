"""Choosing the size of windows by measuring, and packing them into a matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.core.rows import dense
from nearveil.core.work import Progress, Work
from nearveil.errors import InputError
from nearveil.lattice.blocks import FOLD_COLUMNS
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import BEST, Calibration, Verdict
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.goal import Commission, Goal, needs_vectors
from nearveil.search.fitting.items import Items, chunks
from nearveil.search.routes.windows.find import Windows, score, window_layout
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import squares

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


def check_metric(goal: Goal) -> None:
    if goal.metric == "dot":
        raise InputError(
            f"the {goal.route} route finds near items, and the largest dot products need not "
            "be near; use the clusters route, or cosine"
        )


def judged(commission: Commission, verdict: Verdict) -> tuple[list[Finding], float | None]:
    """The findings and the score error of a route of windows, which promises one kind of search."""
    calibration, error = commission.calibration, verdict.score_error
    finding = Finding(calibration.description, BEST, verdict.recall, commission.goal.recall)
    return [finding], None if needs_vectors(commission.items, error) else error


def usual_size(items: Items) -> int:
    """Items to a window: fewer where each is long, since a window's bytes are rows of the fold."""
    entries = _USUAL_SIZE * items.vectors.nnz // len(items) if items.space.is_sparse else 0
    share = _USUAL_BYTES / window_layout(items.space, _USUAL_SIZE, entries).itemsize
    return int(np.clip(share * _USUAL_SIZE, 16, _USUAL_SIZE))


def around(order: Integers, middles: NDArray[np.floating], size: int) -> Integers:
    """The runs of a sorted list that are centred on these ranks, as far as its ends allow."""
    starts = np.rint(middles - size / 2).clip(0, len(order) - size).astype(np.int64)
    return order[starts[:, None] + np.arange(size)]


def choose_placement(
    items: Items,
    calibration: Calibration,
    target: float,
    least: int,
    placement_for: Callable[[int], Placement],
    progress: Progress,
) -> tuple[Placement, Verdict]:
    """The smallest windows that reach the target, or the largest that fit."""
    best, verdict = None, None
    for size in sorted({min(int(least * growth), len(items)) for growth in _GROWTH}):
        progress("Measuring recall", size, least * int(_GROWTH[-1]))
        placement = placement_for(size)
        needed = _layout(items, placement.members).itemsize * (
            len(placement.members) + FOLD_COLUMNS
        )
        if needed > limits.WINDOW_BYTES or size * placement.asked.shape[1] > limits.WINDOW_ITEMS:
            break
        best, verdict = placement, None
        if calibration.ceiling(placement.members[columns] for columns in placement.asked) >= target:
            verdict = _rehearse(items, calibration, placement)
            if verdict.lower_bound >= target:
                break
    if best is None:
        raise InputError(
            f"{len(items):,} items are too many for this route, whose windows may take "
            f"{limits.WINDOW_BYTES / 1e9:.1f} GB and give a search {limits.WINDOW_ITEMS:,} items; "
            "use fewer lists, or the clusters route (--route or route=)"
        )
    verdict = verdict or _rehearse(items, calibration, best)
    progress("Measuring recall", 1, 1)
    return best, verdict


def build_windows(items: Items, placement: Placement, work: Work) -> tuple[Windows, Matrix]:
    layout = _layout(items, placement.members)
    columns = (
        _pack(items, placement.members, layout).view(np.int8).reshape(len(placement.members), -1)
    )
    matrix = Matrix.of_bytes(columns, placement.asked.shape[1], work.called("Preparing windows"))
    entries = layout["dimensions"].shape[0] if items.space.is_sparse else 0
    return Windows(
        placement.asked.shape[1], placement.members.shape[1], entries, matrix.product
    ), matrix


def _layout(items: Items, members: Integers) -> WindowForm:
    entries = items.set_sizes()[members].sum(axis=1).max() if items.space.is_sparse else 0
    return window_layout(items.space, members.shape[1], int(entries))


def _rehearse(items: Items, calibration: Calibration, placement: Placement) -> Verdict:
    """Search in the clear, through the same bytes and the client's own scores."""
    layout, shape = _layout(items, placement.members), (len(placement.asked), calibration.k)
    found, estimates = np.full(shape, -1), np.zeros(shape)
    for row, columns in enumerate(placement.asked):
        query = dense(calibration.queries.vectors[row : row + 1])[0].astype(np.float64)
        windows = _pack(items, placement.members[columns], layout)
        slots, similarities = score(items.space, windows, query)
        best = np.argsort(-similarities)[: (calibration.k + 1) * len(columns)]
        firsts = best[np.sort(np.unique(slots[best], return_index=True)[1])]
        kept = firsts[slots[firsts] != calibration.held_out[row]][: calibration.k]
        found[row, : len(kept)], estimates[row, : len(kept)] = slots[kept], similarities[kept]
    return calibration.judge(found, estimates)


def _pack(items: Items, members: Integers, layout: WindowForm) -> NDArray[np.void]:
    windows = np.zeros(len(members), layout)
    windows["slots"] = members
    fill = _fill_sparse if items.space.is_sparse else _fill_dense
    for run in chunks(len(members), layout.itemsize):
        fill(items, members[run], windows[run])
    return windows


def _fill_dense(items: Items, members: Integers, windows: NDArray[np.void]) -> None:
    points = items.points[members]
    middling = squares(points).argsort(axis=1)[:, members.shape[1] // 2]  # so never an outlier
    windows["anchor"] = points[np.arange(len(points)), middling]
    points -= windows["anchor"][:, None]
    windows["steps"] = np.maximum(
        abs(points).max(axis=2) / np.iinfo(windows["codes"].dtype).max, 1e-37
    )
    windows["codes"] = np.rint(points / windows["steps"][..., None])


def _fill_sparse(items: Items, members: Integers, windows: NDArray[np.void]) -> None:
    rows = items.vectors[members.ravel()]
    windows["counts"] = np.diff(rows.indptr).reshape(members.shape)
    totals = windows["counts"].sum(axis=1)
    used = np.arange(windows["dimensions"].shape[1]) < totals[:, None]
    windows["dimensions"][used] = rows.indices
    if items.space.metric != "jaccard":
        windows["values"][used] = rows.data
