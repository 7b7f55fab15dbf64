"""Clustered points as int8 rows, and what a search of them would return."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from nearveil.lattice import noise
from nearveil.search.build.calibration import Calibration
from nearveil.search.build.items import Items
from nearveil.search.build.partition import Rows, centres_of
from nearveil.search.routes.clusters import BIAS_LIMIT, Codebook, precise, probes, similarity
from nearveil.search.space import Floats, Metric, squares

_FEW_COLUMNS = 8192  # a fourth byte for so few costs little, and quarters the noise


@dataclass(frozen=True)
class Quantised:
    clusters: list[Rows]
    """The items of each cluster."""
    rows: list[NDArray[np.int8]]
    codebook: Codebook

    @classmethod
    def of(cls, items: Items, clusters: list[Rows]) -> Self:
        metric, centres = items.space.metric, centres_of(items.points, clusters)
        pairs = zip(clusters, precise(metric, centres), strict=True)
        rows, scales = zip(*(_quantise(metric, items.points[m], c) for m, c in pairs), strict=True)
        return cls(clusters, list(rows), Codebook(metric, centres, *np.array(scales).T))

    @property
    def query_bytes(self) -> Literal[3, 4]:
        return 4 if sum(rows.shape[1] for rows in self.rows) <= _FEW_COLUMNS else 3

    def block(self, group: Rows) -> NDArray[np.int8]:
        """A group's band of the matrix: its clusters side by side."""
        height, run = max(len(self.rows[member]) for member in group), self.rows[0].shape[1]
        block = np.zeros((height, len(group), run), np.int8)
        for place, member in enumerate(group):
            block[: len(self.rows[member]), place] = self.rows[member]
        return block.reshape(height, -1)

    def rehearse(self, groups: list[Rows], calibration: Calibration) -> Rows:
        """Search in the clear with the client's own weights, adding the noise of encryption."""
        points, k = calibration.queries.points.astype(np.float64), calibration.k
        probed = probes(self.codebook.promise(points), groups)
        rng = np.random.default_rng(0)
        best, found = np.full((len(points), k), -np.inf), np.full((len(points), k), -1)
        for group, chosen in zip(groups, probed.T, strict=True):
            norm = np.sqrt(sum(squares(self.rows[member][:64]).mean() for member in group))
            deviation = noise.deviation(norm, self.query_bytes)
            for member in np.unique(chosen):
                asking, members = np.flatnonzero(chosen == member), self.clusters[member]
                weights, spans, bases = self.codebook.aim(
                    points[asking], np.full_like(asking, member)
                )
                turns = weights.astype(np.float32) @ self.rows[member].T.astype(np.float32)
                turns += deviation * rng.standard_normal(turns.shape, np.float32)
                turns[calibration.held_out[asking, None] == members] = -np.inf
                top = np.argpartition(turns, -min(k, len(members)), axis=1)[:, -k:]
                scores = np.take_along_axis(turns, top, 1) * spans[:, None] + bases[:, None]
                scores = np.hstack([best[asking], scores])
                names = np.hstack([found[asking], members[top]])
                kept = np.argpartition(scores, -k, axis=1)[:, -k:]
                best[asking] = np.take_along_axis(scores, kept, 1)
                found[asking] = np.take_along_axis(names, kept, 1)
        return np.where(np.isfinite(best), found, -1)


def _quantise(
    metric: Metric, members: NDArray[np.float32], centre: Floats
) -> tuple[NDArray[np.int8], tuple[float, float, float]]:
    """Return a cluster's rows, with its step, radius and bias step."""
    points = precise(metric, members)
    residuals = points - centre
    step, digits = _digits(residuals, 127)
    bias = similarity(metric, points, points) - similarity(metric, points, centre)
    bias -= step * np.einsum("ij,ij->i", residuals, digits)
    bias_step, bias_digits = _digits(0 * bias if metric == "dot" else bias, BIAS_LIMIT)
    high, low = np.divmod(bias_digits + 128, 256)
    rows = np.column_stack([digits, high, low - 128]).astype(np.int8)
    return rows, (step, float(np.float32(step * np.sqrt(squares(digits).max()))), bias_step)


def _digits(values: Floats, limit: int) -> tuple[float, Floats]:
    """A step that float32 holds exactly, and the values as whole steps up to the limit."""
    step = float(np.float32(max(abs(values).max() / limit, 1e-37)))
    return step, np.rint(values / step)
