"""The interface between a gallery and a method, and an adapter for the paper's methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np
import scipy  # It loads scipy.sparse on first use, so commands that need none start sooner.
from numpy.typing import NDArray

from nearveil.identity.bags import Bags, Integers, hours_of
from nearveil.visits.profiles import HOURS_A_WEEK

if TYPE_CHECKING:
    from nearveil.identity.paper import Matcher

Scores = NDArray[np.float64]
SparseRows: TypeAlias = "scipy.sparse.csr_array"


class ProbeScorer(Protocol):
    """Scores probes against some users' templates. A higher score means a closer match."""

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        """Return scores for ranking and scores for thresholds, each shaped (probes, users)."""

    def threshold_scores(self, probes: Bags) -> Scores:
        """Return only the scores for thresholds, which may cost much less than a ranking."""
        return self.compare(probes)[1]

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        """Score each probe against one user.

        Also return how much each visit's host and hour added to the score, shaped (2, visits).
        """


class TemplateModel(Protocol):
    def train(self, histories: Bags, names: Sequence[str]) -> SparseRows:
        """Return a template for each history. No template depends on the other histories."""

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> ProbeScorer: ...


def presence(bags: Integers, columns: Integers, shape: tuple[int, int]) -> SparseRows:
    """Return a matrix with a 1 for each pair of a bag and a column, however often it occurs."""
    rows = scipy.sparse.coo_array((np.ones(len(bags), np.float32), (bags, columns)), shape).tocsr()
    rows.data[:] = 1
    return rows


@dataclass(frozen=True)
class Grid:
    """The paper's method: a bit for each weekday, hour and genre, compared by a matcher."""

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
class _GridScorer(ProbeScorer):
    grid: Grid
    templates: SparseRows

    @cached_property
    def _matcher(self) -> "Matcher":
        return self.grid.matcher().fit(self.templates)

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        ranks = self._matcher.decision_function(self.grid.vectors(probes))
        return ranks, self.threshold_scores(probes)

    def threshold_scores(self, probes: Bags) -> Scores:
        return self._matcher.claim_scores(self.grid.vectors(probes))

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        scores = self.threshold_scores(probes)[np.arange(len(probes)), users]
        known = self.templates[users[probes.numbers], self.grid.cells(probes)]
        return scores, np.tile((known - 0.5) / probes.sizes[probes.numbers], (2, 1))
