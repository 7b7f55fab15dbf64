"""Rounds clustered points to the int8 rows that the broker scans."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearveil.core.work import on_threads
from nearveil.search.fitting.items import Items
from nearveil.search.routes.clusters.codebook import BIAS_LIMIT, Codebook, precise, similarity
from nearveil.search.routes.clusters.partition import centres_of, homes_of
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats, Metric, squares

_SAMPLED_ROWS = 64


@dataclass(frozen=True)
class Quantised:
    clusters: list[Integers]
    """The items of each cluster. Updates may leave one empty."""
    rows: list[NDArray[np.int8]]
    codebook: Codebook
    set_sizes: Integers | None
    """The size of every item's set, if the metric is jaccard."""

    @classmethod
    def of(cls, items: Items, clusters: list[Integers]) -> Self:
        metric, centres = items.space.metric, centres_of(items.points, clusters)
        sizes = items.set_sizes() if metric == "jaccard" else None
        if sizes is not None:  # so that the manifest can list the sizes as runs
            clusters = [members[sizes[members].argsort(kind="stable")] for members in clusters]
        pairs = zip(clusters, precise(metric, centres), strict=True)
        parts = on_threads(lambda pair: _quantise(metric, items.points[pair[0]], pair[1]), pairs)
        rows, stretches, scales = zip(*parts, strict=True)
        codebook = Codebook(metric, centres, np.array(stretches), *np.array(scales).T)
        return cls(clusters, list(rows), codebook, sizes)

    @cached_property
    def slots(self) -> Integers:
        """The item in each slot."""
        return np.concatenate(self.clusters)

    @cached_property
    def sizes(self) -> Integers:
        return np.array([len(members) for members in self.clusters], np.int64)

    @cached_property
    def homes(self) -> Integers:
        return homes_of(self.clusters)

    @cached_property
    def row_squares(self) -> Floats:
        """For each cluster, the usual squared length of a row, by which it adds to the noise."""
        samples = (rows[:: 1 + len(rows) // _SAMPLED_ROWS] for rows in self.rows)
        return np.array([squares(sample).sum() / max(len(sample), 1) for sample in samples])


def _quantise(
    metric: Metric, members: NDArray[np.float32], centre: Floats
) -> tuple[NDArray[np.int8], NDArray[np.uint8], tuple[float, float, float]]:
    """Return a cluster's rows, its columns' stretches, and its step, radius and bias step."""
    points = precise(metric, members)
    residuals = points - centre
    extents = abs(residuals).max(axis=0, initial=0)
    step = _step(extents.max() / (127 * 255))
    stretches = np.ceil(extents / (127 * step)).clip(1, 255)
    digits = np.rint(residuals / (step * stretches))
    rounded = digits * (step * stretches)
    radius = np.sqrt(squares(rounded).max(initial=0))

    bias = similarity(metric, points, points) - similarity(metric, points, centre)
    bias = 0 * bias if metric == "dot" else bias - np.einsum("ij,ij->i", residuals, rounded)
    bias_step = _step(abs(bias).max(initial=0) / BIAS_LIMIT)
    high, low = np.divmod(np.rint(bias / bias_step) + 128, 256)
    rows = np.column_stack([digits, high, low - 128]).astype(np.int8)
    return rows, stretches.astype(np.uint8), (step, _step(radius), bias_step)


def _step(value: float) -> float:
    return max(float(value), 1e-200)
