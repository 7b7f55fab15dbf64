"""What a build is asked for, what a route's builder is given, and what it hands back."""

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

_SMALL_VECTORS = 1 << 20  # bytes that add little to a fetch
LARGE_VECTORS = 1 << 26  # bytes that are worth it where scores would otherwise be rough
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
    """All that a route is built from."""

    items: Items
    goal: Goal
    calibration: Calibration
    """The searches that the index expects."""
    trials: Callable[[Integers], Sequence[Trial]]
    """Makes every trial of the promise of recall, given the cluster of each item."""
    column_starts: Callable[[Integers], Sequence[int]]
    """Given the item in each slot, the first slot of each column of records with their vectors."""
    work: Work
    is_eased: bool = False
    """Whether some trials have a lower target, because words serve those searches too."""


@dataclass(frozen=True)
class Routed:
    route: Route
    matrices: dict[str, Matrix]
    slots: Integers
    """The item in each slot."""
    layout: str
    findings: list[Finding]
    score_error: float | None
    """What 95% of scores are within, or None if records are to carry vectors for exact ones."""
    model: bytes = b""
    """What only the broker may know."""
    homes: Integers | None = None
    """The cluster of each item, if the route's recall depends on where a filter's items lie."""


class Builder(Protocol):
    """The module `layout` of a route's folder."""

    SETTINGS: tuple[str, ...]
    """The fields of a goal that the route takes, beside the metric and the recall."""
    Reviser: Any
    """A class like `clusters.regrouping.Regrouping`, or None if every update builds afresh."""

    def check(self, goal: Goal) -> None:
        """Raise InputError for a goal that the route cannot serve."""

    def build(self, commission: Commission) -> Routed: ...


def needs_vectors(items: Items, score_error: float) -> bool:
    """Whether records should carry their vectors, from which the client computes exact scores."""
    is_worth_it = score_error > _SCORE_ERROR and affords_vectors(items)
    return items.space.is_sparse or is_worth_it or _vector_bytes(items) <= _SMALL_VECTORS


def affords_vectors(items: Items) -> bool:
    return _vector_bytes(items) <= LARGE_VECTORS


def _vector_bytes(items: Items) -> int:
    vectors = items.vectors
    return int(vectors.nnz * 8 if sparse.issparse(vectors) else vectors.nbytes)
