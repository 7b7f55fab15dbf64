"""Ranks clusters for a query, and turns the query into weights for a cluster's columns.

An item is a row in its cluster's columns: its residual from the centre in int8, then a bias in two
bytes. For an item x,

    similarity(q, x) ≈ similarity(q, centre) + (q - pivot) · residual + bias,

where the pivot is the centre, and the bias makes this exact at q = x. Rounding errors so shrink
with the distance to the query, where they matter. For the dot metric, pivot and bias are zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil.core.rows import unit_rows
from nearveil.lattice.ring import centred
from nearveil.search.wire.arrays import Integers, barring
from nearveil.search.wire.space import Floats, Metric, squares

BIAS_COLUMNS = 2
BIAS_LIMIT = 127 * 256
_BEST_POSSIBLE = {"l2": 0.0, "dot": np.inf}
_SPAN_USED = 0.96  # the rest of a turn keeps noise from wrapping the best into the worst

_Weight = Annotated[float, msgspec.Meta(ge=-8, le=8)]


def similarity(metric: Metric, points: Floats, others: Floats) -> Floats:
    """Return the dot product of paired rows, or for l2 minus half their squared distance."""
    if metric == "l2":
        return -squares(points - others) / 2
    return np.asarray(np.einsum("...i,...i", points, others))


def jaccard(cosines: Floats, points: Floats, query_sizes: Any, item_sizes: Any) -> Floats:
    """Compute Jaccard indices from the sets' sizes and the cosines between their points."""
    shared = cosines * np.sqrt(squares(points) * query_sizes * item_sizes)
    return shared / np.maximum(query_sizes + item_sizes - shared, 1)


def precise(metric: Metric, points: NDArray[np.floating]) -> Floats:
    """Convert points to float64, and renormalise unit vectors, since float32 blurs small angles."""
    wide = points.astype(np.float64)
    return wide if metric in ("l2", "dot") else unit_rows(wide)


class Steering(msgspec.Struct, frozen=True, array_like=True):
    """Two weights that adjust how clusters are ranked for a query. The build tunes both."""

    optimism: _Weight = 0.0
    """The weight of the largest amount by which an item could beat its cluster's centre."""
    crowding: _Weight = 0.0
    """The weight of the logarithm of the share of a cluster's items that pass a filter."""


@dataclass(frozen=True)
class Aim:
    """The query's weights for some clusters, and how to decode the answers.

    Each array has one row for each cluster.
    """

    weights: Floats
    """The weights, in turns (fractions of the modulus)."""
    spans: Floats
    """The difference in similarity that one whole turn represents."""
    middle_turns: Floats
    middle_similarities: Floats

    def read(self, turns: Floats) -> Floats:
        """Decode answers into similarities. Both have one row for each cluster."""
        offsets = centred(turns - self.middle_turns[:, None])
        return self.middle_similarities[:, None] + offsets * self.spans[:, None]

    @property
    def least_similarities(self) -> Floats:
        """A lower bound on the similarity of the items of each cluster."""
        return self.middle_similarities - self.spans * (_SPAN_USED / 2)


@dataclass(frozen=True)
class Codebook:
    """The centre and the scales of each cluster. Each array has one row for each cluster."""

    metric: Metric
    centres: NDArray[np.float32]
    stretches: NDArray[np.uint8]
    steps: Floats
    """The unit of a residual is this step times the stretch of its column."""
    radii: Floats
    """The length of the longest residual."""
    bias_steps: Floats

    def of(self, clusters: Integers) -> "Codebook":
        return Codebook(self.metric, *(array[clusters] for array in self._arrays()))

    @staticmethod
    def joined(parts: Sequence["Codebook"]) -> "Codebook":
        columns = zip(*(part._arrays() for part in parts), strict=True)
        return Codebook(parts[0].metric, *map(np.concatenate, columns))

    def _arrays(self) -> tuple[NDArray[Any], ...]:
        return self.centres, self.stretches, self.steps, self.radii, self.bias_steps

    @cached_property
    def _anchors(self) -> Floats:
        return precise(self.metric, self.centres)

    @cached_property
    def _anchor_squares(self) -> Floats:
        return squares(self._anchors)

    def promise(self, points: Floats, steering: Steering, passing: Floats) -> Floats:
        """Score each cluster for each point, given the share of its items that pass the filter.

        Higher is better, and a cluster with no such item has minus infinity.
        """
        points = precise(self.metric, points)
        products, lengths = points @ self._anchors.T, squares(points)[:, None]
        apart = lengths + (self.metric != "dot") * (self._anchor_squares - 2 * products)
        promise = -apart / 2 if self.metric == "l2" else products
        reach = np.sqrt(np.maximum(apart, 0)) * self.radii
        weight = steering.optimism + steering.crowding * np.log(passing + (passing == 0))
        return promise + weight * reach + barring(passing > 0)

    def aim(self, points: Floats, clusters: Integers) -> Aim:
        """Compute the weights of each cluster's columns, for the point that is paired with it."""
        points, anchors = precise(self.metric, points), self._anchors[clusters]
        offsets = points - (0 * anchors if self.metric == "dot" else anchors)
        steps = self.steps[clusters, None] * self.stretches[clusters]
        bias_steps = self.bias_steps[clusters]
        weights = np.hstack([offsets * steps, np.outer(bias_steps, [256, 1])])

        # The noise is a share of the span, so the span is only what the similarities can reach.
        bases = similarity(self.metric, points, anchors)
        reach = np.sqrt(squares(offsets)) * self.radii[clusters]
        lowest = -reach - bias_steps * BIAS_LIMIT
        highest = np.minimum(reach, _BEST_POSSIBLE.get(self.metric, 1) - bases)
        spans = np.maximum((highest - lowest) / _SPAN_USED, 1e-200)
        middles = (highest + lowest) / 2
        return Aim(weights / spans[:, None], spans, middles / spans, bases + middles)
