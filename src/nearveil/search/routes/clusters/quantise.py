"""Clustered points as int8 rows, and what a search of them would return."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice import noise
from nearveil.lattice.product import QueryBits
from nearveil.search.fitting.calibration import Calibration, Verdict
from nearveil.search.fitting.items import Items
from nearveil.search.routes.clusters.find import (
    BIAS_LIMIT,
    Codebook,
    jaccard,
    precise,
    probes,
    similarity,
)
from nearveil.search.routes.clusters.partition import centres_of
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.space import Floats, Metric, squares

_FEW_COLUMNS = 8192  # a fourth byte for so few costs little, and quarters the noise


@dataclass(frozen=True)
class Quantised:
    clusters: list[Integers]
    """The items of each cluster."""
    rows: list[NDArray[np.int8]]
    codebook: Codebook
    set_sizes: Integers | None
    """Of every item, if the metric is jaccard."""

    @classmethod
    def of(cls, items: Items, clusters: list[Integers]) -> Self:
        metric, centres = items.space.metric, centres_of(items.points, clusters)
        sizes = items.set_sizes() if metric == "jaccard" else None
        if sizes is not None:  # so that the manifest can list the sizes as runs
            clusters = [members[sizes[members].argsort(kind="stable")] for members in clusters]
        pairs = zip(clusters, precise(metric, centres), strict=True)
        parts = (_quantise(metric, items.points[members], centre) for members, centre in pairs)
        rows, stretches, scales = zip(*parts, strict=True)
        codebook = Codebook(metric, centres, np.array(stretches), *np.array(scales).T)
        return cls(clusters, list(rows), codebook, sizes)

    @property
    def query_bits(self) -> QueryBits:
        """Enough that encryption blurs scores about as little as rounding the items does."""
        return 32 if sum(rows.shape[1] for rows in self.rows) <= _FEW_COLUMNS else 24

    def band(self, group: Integers, height: int = 0) -> NDArray[np.int8]:
        """A group's band of the matrix: its clusters side by side, at least this high."""
        height = max(height, *(len(self.rows[member]) for member in group))
        band = np.zeros((height, len(group), self.rows[0].shape[1]), np.int8)
        for place, member in enumerate(group):
            band[: len(self.rows[member]), place] = self.rows[member]
        return band.reshape(height, -1)

    def rehearse(self, groups: list[Integers], calibration: Calibration, bits: int) -> Verdict:
        """Search in the clear with the client's own weights, adding the noise of encryption."""
        points, k = calibration.queries.points.astype(np.float64), calibration.k
        probed = probes(self.codebook.promise(points), groups)
        rng = np.random.default_rng(0)
        best, found = np.full((len(points), k), -np.inf), np.full((len(points), k), -1)
        for group, chosen in zip(groups, probed.T, strict=True):
            norm = np.sqrt(sum(squares(self.rows[member][:64]).mean() for member in group))
            deviation = noise.deviation(norm, bits, 1)
            for member in np.unique(chosen):
                asking, members = np.flatnonzero(chosen == member), self.clusters[member]
                aim = self.codebook.aim(points[asking], np.full_like(asking, member))
                turns = aim.weights.astype(np.float32) @ self.rows[member].T.astype(np.float32)
                turns += deviation * rng.standard_normal(turns.shape, np.float32)
                scores = aim.read(turns.astype(np.float64), np.arange(len(asking))[:, None])
                if self.set_sizes is not None:
                    asked = calibration.queries.set_sizes()[asking, None]
                    scores = jaccard(scores, points[asking, None], asked, self.set_sizes[members])
                scores[calibration.held_out[asking, None] == members] = -np.inf
                top = np.argpartition(scores, -min(k, len(members)), axis=1)[:, -k:]
                scores = np.take_along_axis(scores, top, 1)
                scores = np.hstack([best[asking], scores])
                names = np.hstack([found[asking], members[top]])
                kept = np.argpartition(scores, -k, axis=1)[:, -k:]
                best[asking] = np.take_along_axis(scores, kept, 1)
                found[asking] = np.take_along_axis(names, kept, 1)
        return calibration.judge(np.where(np.isfinite(best), found, -1), best)


def _quantise(
    metric: Metric, members: NDArray[np.float32], centre: Floats
) -> tuple[NDArray[np.int8], NDArray[np.uint8], tuple[float, float, float]]:
    """Return a cluster's rows, its columns' stretches, and its step, radius and bias step."""
    points = precise(metric, members)
    residuals = points - centre
    extents = abs(residuals).max(axis=0)
    step = _step(extents.max() / (127 * 255))
    stretches = np.ceil(extents / (127 * step)).clip(1, 255)
    digits = np.rint(residuals / (step * stretches))
    rounded = digits * (step * stretches)
    radius = np.sqrt(squares(rounded).max())

    bias = similarity(metric, points, points) - similarity(metric, points, centre)
    bias = 0 * bias if metric == "dot" else bias - np.einsum("ij,ij->i", residuals, rounded)
    bias_step = _step(abs(bias).max() / BIAS_LIMIT)
    high, low = np.divmod(np.rint(bias / bias_step) + 128, 256)
    rows = np.column_stack([digits, high, low - 128]).astype(np.int8)
    return rows, stretches.astype(np.uint8), (step, _step(radius), bias_step)


def _step(value: float) -> float:
    return max(float(value), 1e-200)
