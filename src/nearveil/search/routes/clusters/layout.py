"""Chooses and builds the layout of the `clusters` route.

Smaller clusters cost upload, since every cluster has columns in the query. More bands cost the
broker's time, since every candidate is a row of the fold. The size follows from a cost model, and
`tuning` measures the rest. Where noise is what loses hits, the records get their vectors, and then
the clusters get smaller.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearveil import limits
from nearveil.lattice.matrix import Matrix
from nearveil.lattice.panels import Panel
from nearveil.lattice.product import TILE_ROWS, QueryBits, VectorsPerKey
from nearveil.lattice.ring import N
from nearveil.search.fitting.goal import Commission, Goal, Routed, affords_vectors, needs_vectors
from nearveil.search.fitting.promise import USUAL_K, Trial
from nearveil.search.routes.clusters import partition, tuning
from nearveil.search.routes.clusters.codebook import BIAS_COLUMNS
from nearveil.search.routes.clusters.find import RANK, Clusters
from nearveil.search.routes.clusters.quantise import Quantised
from nearveil.search.routes.clusters.regrouping import Regrouping, columns_of, described, fields_of
from nearveil.search.routes.clusters.rehearsal import Rehearsal
from nearveil.search.routes.clusters.tuning import Tuned
from nearveil.search.routes.clusters.wiring import Tier, Wiring
from nearveil.search.wire.arrays import Integers

SETTINGS = ()
Reviser = Regrouping

_COLUMNS_PER_ROW = 36  # of a cluster, where upload and candidates cost about the same
_EASED_COLUMNS_PER_ROW = 28  # where words serve, fewer clusters are probed, so upload weighs more
_ALIGNING = 0.1
_LEAST_SIZE = 16
_MOST_COLUMNS = 1 << 21
_FEW_COLUMNS = 8192  # a fourth byte for so few costs little, and quarters the noise
_SHARING_COLUMNS = 1 << 15  # past this, a key is a small part of a vector
_NARROW_ERROR = 1.5
_WORTHWHILE = 0.01  # of recall, for clusters a quarter of the size
_USELESS_TRIES = 2  # one such step may gain nothing, where clumps are smaller still

_Clustering = list[list[Integers]]
"""The items of each cluster of each tier."""


def check(goal: Goal) -> None:
    """Accept any goal, since this route supports every metric."""


def build(commission: Commission) -> Routed:
    """Build the cheapest layout that reaches the target recall, or else the best that was found."""
    items = commission.items
    cells = len(items) * (items.space.width + BIAS_COLUMNS)
    columns_per_row = _EASED_COLUMNS_PER_ROW if commission.is_eased else _COLUMNS_PER_ROW
    size = TILE_ROWS * math.ceil(math.sqrt(cells / columns_per_row) / TILE_ROWS)
    if abs(size - N * round(size / N)) < _ALIGNING * size:
        size = N * round(size / N)  # bands then fill whole blocks, so an update prepares fewer

    clustering, with_vectors = _cluster(commission, size), needs_vectors(items, 0)
    trials = commission.trials(partition.homes_of([own for tier in clustering for own in tier]))
    best = _tuned(commission, trials, clustering, with_vectors)
    is_rough = needs_vectors(items, best.rehearsal.score_error(commission.calibration))
    if not with_vectors and (is_rough or (best.shortfall and affords_vectors(items))):
        best, with_vectors = _tuned(commission, trials, clustering, True), True

    # Where a few columns dwarf the rest, or items clump, smaller clusters refine the scores.
    smallest, useless = max(_LEAST_SIZE, cells / _MOST_COLUMNS), 0
    while (
        best.shortfall > _WORTHWHILE
        and useless < _USELESS_TRIES
        and (size := size // 4) >= smallest
    ):
        finer = _tuned(commission, trials, _cluster(commission, size), with_vectors)
        if finer.shortfall <= best.shortfall - _WORTHWHILE:
            best, useless = finer, 0
        else:
            useless += 1
    return _routed(commission, _narrowed(best, commission, trials), trials)


def _cluster(commission: Commission, size: int) -> _Clustering:
    def report(done: int) -> None:
        commission.work.progress("Clustering", done, partition.ROUNDS)

    points, by_length = commission.items.points, commission.items.space.metric == "dot"
    return [
        [
            members
            for shell in (partition.shells(points, rows, size) if by_length else [rows])
            for members in partition.cluster(points, shell, size, report)
        ]
        for rows in partition.tiers(points)
    ]


def _tuned(
    commission: Commission, trials: Sequence[Trial], clustering: _Clustering, with_vectors: bool
) -> Tuned:
    items, clusters = commission.items, [members for tier in clustering for members in tier]
    if with_vectors and not items.space.is_sparse:
        clusters = [partition.neighbours_together(items.points, members) for members in clusters]
    quantised = Quantised.of(items, clusters)
    steering, numbers = tuning.steer(quantised, trials), np.arange(len(clusters))
    tiers = [
        Tier.of(quantised.codebook.of(own), steering, items.points, quantised.sizes[own].max())
        for own in np.split(numbers, np.cumsum([*map(len, clustering)])[:-1])
    ]
    bits: QueryBits = 32 if _columns(quantised) <= _FEW_COLUMNS else 24
    columns = None
    if with_vectors:
        columns = columns_of(quantised, commission.column_starts(quantised.slots))
    start = Rehearsal(quantised, Wiring.of(tiers, 1), steering, bits, columns)
    tuned = tuning.tune(tuning.fewest_bands(start, tiers, trials, commission.work.progress), trials)
    commission.work.progress("Measuring recall", 1, 1)
    return tuned


def _narrowed(wide: Tuned, commission: Commission, trials: Sequence[Trial]) -> Tuned:
    """Switch to 22-bit queries, if their extra noise keeps the recall and barely blurs scores."""
    if wide.rehearsal.bits != 24:
        return wide
    rehearsal = replace(wide.rehearsal, bits=22)
    errors = [one.score_error(commission.calibration) for one in (rehearsal, wide.rehearsal)]
    if rehearsal.columns is None and errors[0] > _NARROW_ERROR * errors[1]:
        return wide
    narrow = Tuned(rehearsal, wide.efforts, [*tuning.measure(rehearsal, wide.efforts, trials)])
    return wide if narrow.shortfall else narrow


def _routed(commission: Commission, tuned: Tuned, trials: Sequence[Trial]) -> Routed:
    rehearsal, work = tuned.rehearsal, commission.work.called("Preparing the scan")
    quantised, wiring, ad_vectors = rehearsal.quantised, rehearsal.wiring, limits.USUAL_INTERESTS
    sharing: VectorsPerKey = 2 if _columns(quantised) <= _SHARING_COLUMNS else 1
    if commission.items.space.encoder:
        like_pages = next(trial for trial in trials if trial.is_like_items).parts[0]
        ad_vectors = tuning.fewest_ad_vectors(rehearsal, like_pages, ad_vectors)
    usual_vectors = next(effort.vectors for effort in tuned.efforts if effort.k >= USUAL_K)
    if sharing == 2 and max(usual_vectors, ad_vectors * bool(commission.items.space.encoder)) > 2:
        sharing = 4
    panels = [
        Panel(strand.entries([quantised.rows[own] for own in strand.clusters]), *strand.place)
        for strand in wiring.strands(quantised.rows[0].shape[1])
    ]
    matrix = Matrix.prepare(panels, wiring.rows, rehearsal.bits, sharing, work)
    set_sizes = None if quantised.set_sizes is None else quantised.set_sizes[quantised.slots]
    route = Clusters(
        **fields_of(quantised.sizes, quantised.codebook, wiring, set_sizes),
        steering=rehearsal.steering,
        efforts=tuned.efforts,
        ad_vectors=ad_vectors,
        product=matrix.product,
    )
    error = rehearsal.score_error(commission.calibration) if rehearsal.columns is None else None
    return Routed(
        route,
        {RANK: matrix},
        quantised.slots,
        described(route),
        tuned.findings,
        error,
        homes=quantised.homes,
    )


def _columns(quantised: Quantised) -> int:
    return sum(rows.shape[1] for rows in quantised.rows)
