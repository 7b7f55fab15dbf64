"""The interface between a build and the builder of a route."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from scipy import sparse

from nearveil.core.work import Work
from nearveil.lattice.matrix import Matrix
from nearveil.search.fitting.calibration import Calibration
from nearveil.search.fitting.finding import Finding
from nearveil.search.fitting.items import Items
from nearveil.search.fitting.promise import Trial
from nearveil.search.wire.arrays import Integers
from nearveil.search.wire.route import Route
from nearveil.search.wire.space import Metric

_SMALL_VECTORS = 1 << 20  # bytes; so few add little to a fetch, so records always carry them
LARGE_VECTORS = 1 << 26  # bytes; records carry up to this many if scores would be too rough
_SCORE_ERROR = 0.01


@dataclass(frozen=True)
class Goal:
    metric: Metric = "cosine"
    route: str = "clusters"
    recall: float = 0.9
    lists: int | None = None
    projection: str | None = None
    dimensions: int | None = None
    arrangement: str | None = None
    bits: int | None = None


@dataclass(frozen=True)
class Commission:
    """Everything that a route's builder is given."""

    items: Items
    goal: Goal
    calibration: Calibration
    """The sample of the searches that the index is expected to serve."""
    trials: Callable[[Integers], Sequence[Trial]]
    """A function that makes all the recall trials, given the cluster of each item."""
    column_starts: Callable[[Integers], Sequence[int]]
    """A function from the item in each slot to the first slot of each column of records.

    It assumes that the records carry their vectors.
    """
    work: Work
    is_eased: bool = False
    """This is true if some trials have a lower target, because exact words help those searches."""


@dataclass(frozen=True)
class Routed:
    """Everything that a route's builder returns."""

    route: Route
    matrices: dict[str, Matrix]
    slots: Integers
    """The item in each slot."""
    layout: str
    findings: list[Finding]
    score_error: float | None
    """The error of 95% of scores, or None if the records must carry vectors for exact scores."""
    model: bytes = b""
    """The route's secret model, which only the broker may know."""
    homes: Integers | None = None
    """The cluster of each item, if the route's recall depends on where a filter's items lie."""


class Builder(Protocol):
    """The interface of the `layout` module in each route's folder."""

    SETTINGS: tuple[str, ...]
    """The fields of `Goal` that the route uses, besides the metric and the recall."""
    Reviser: Any
    """A class like `clusters.regrouping.Regrouping`, or None if every update builds afresh."""

    def check(self, goal: Goal) -> None:
        """Raise InputError for a goal that the route cannot serve."""

    def build(self, commission: Commission) -> Routed: ...


def needs_vectors(items: Items, score_error: float) -> bool:
    """Tell whether records should carry their vectors, so that a client computes exact scores."""
    is_worth_it = score_error > _SCORE_ERROR and affords_vectors(items)
    return items.space.is_sparse or is_worth_it or _vector_bytes(items) <= _SMALL_VECTORS


def affords_vectors(items: Items) -> bool:
    return _vector_bytes(items) <= LARGE_VECTORS


def _vector_bytes(items: Items) -> int:
    vectors = items.vectors
    return int(vectors.nnz * 8 if sparse.issparse(vectors) else vectors.nbytes)
