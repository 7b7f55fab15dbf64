"""What a gallery needs of a method, and the paper's methods in that form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.identity.bags import Bags, Integers, hours_of
from nearveil.visits.profiles import HOURS_A_WEEK

if TYPE_CHECKING:
    from nearveil.identity.paper import Matcher

Scores = NDArray[np.float64]
SparseRows: TypeAlias = sparse.csr_array


class ProbeScorer(Protocol):
    """Some users' templates, ready for probes. Higher scores are closer."""

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        """Scores for ranking and for thresholds, each shaped (probes, users)."""

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        """Score each probe against one user. Also return, shaped (2, visits), how much each
        visit's host and hour spoke for that user."""


class TemplateModel(Protocol):
    def train(self, histories: Bags, names: Sequence[str]) -> SparseRows:
        """One template for each history. Each depends on no other of them."""

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> ProbeScorer: ...


def presence(bags: Integers, columns: Integers, shape: tuple[int, int]) -> SparseRows:
    """Ones wherever a bag has a column, however often."""
    rows = sparse.coo_array((np.ones(len(bags), np.float32), (bags, columns)), shape).tocsr()
    rows.data[:] = 1
    return rows


@dataclass(frozen=True)
class Grid:
    """The paper's binary weekday by hour by genre vectors, under one of its matchers."""

    genres: int
    matcher: Callable[[], "Matcher"]

    def cells(self, bags: Bags) -> Integers:
        return hours_of(bags.visits) * self.genres + bags.visits["genre"]

    def vectors(self, bags: Bags) -> SparseRows:
        return presence(bags.numbers, self.cells(bags), (len(bags), HOURS_A_WEEK * self.genres))

    def train(self, histories: Bags, names: Sequence[str]) -> SparseRows:
        return self.vectors(histories)

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> ProbeScorer:
        return _GridScorer(self, templates[:, : HOURS_A_WEEK * self.genres])


@dataclass(frozen=True)
class _GridScorer:
    grid: Grid
    templates: SparseRows

    @cached_property
    def _matcher(self) -> "Matcher":
        return self.grid.matcher().fit(self.templates)

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        vectors = self.grid.vectors(probes)
        return self._matcher.decision_function(vectors), self._matcher.claim_scores(vectors)

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        scores = self._matcher.claim_scores(self.grid.vectors(probes))[
            np.arange(len(probes)), users
        ]
        known = self.templates[users[probes.numbers], self.grid.cells(probes)]
        return scores, np.tile((known - 0.5) / probes.sizes[probes.numbers], (2, 1))
