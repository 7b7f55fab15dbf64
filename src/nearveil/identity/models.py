"""What a gallery needs of a method, and the methods that need no background."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.identity.bags import Bags, Integers, hashed_hosts
from nearveil.identity.features import WIDTH, host_features, hours_of_week
from nearveil.identity.paper import Matcher
from nearveil.visits.genres.known import KnownSites

Scores = NDArray[np.float64]
Rows: TypeAlias = sparse.csr_array

_SHARED = 0.25
_MARGIN = 1.5


class Scorer(Protocol):
    """Some users' templates, ready for probes. Higher scores are closer."""

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        """Scores for ranking and for thresholds, each shaped (probes, users)."""

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        """Score each probe against one user. Also return, shaped (2, visits), how much each
        visit's host and hour spoke for that user."""


class Model(Protocol):
    def train(self, histories: Bags, names: Sequence[str]) -> Rows:
        """One template for each history. Each depends on no other of them."""

    def scorer(self, templates: Rows, names: Sequence[str]) -> Scorer: ...


def presence(bags: Integers, columns: Integers, shape: tuple[int, int]) -> Rows:
    """Ones wherever a bag has a column, however often."""
    rows = sparse.coo_array((np.ones(len(bags), np.float32), (bags, columns)), shape).tocsr()
    rows.data[:] = 1
    return rows


@dataclass(frozen=True)
class Familiarity:
    """With no background: the share of a probe's hosts and steps that its user is known for."""

    salt: bytes
    others: Mapping[str, NDArray[np.void]]
    """The histories of the few people at hand. What they do too says little of anyone."""

    def train(self, histories: Bags, names: Sequence[str]) -> Rows:
        days = histories.cut("day")
        steps = host_features(days)
        seen = presence(np.tile(days.numbers, 2), steps.ravel(), (len(days), WIDTH))
        owners = np.searchsorted(histories.starts, days.starts[:-1], side="right") - 1
        counts = presence(owners, np.arange(len(days)), (len(histories), len(days))) @ seen
        counts.data = 1 - 0.5**counts.data
        row_names = np.repeat(names, np.diff(counts.indptr))
        famous = np.isin(days.visits["host"], self._famous) | np.isin(
            days.visits["domain"], self._famous
        )
        shared = np.isin(counts.indices, steps[:, famous])
        for other, features in self._features.items():
            shared |= np.isin(counts.indices, features) & (row_names != other)
        counts.data[shared] *= _SHARED
        return counts.sorted_indices()

    @cached_property
    def _famous(self) -> NDArray[np.uint32]:
        return hashed_hosts(KnownSites().domains, self.salt)

    @cached_property
    def _features(self) -> dict[str, Integers]:
        return {
            name: np.unique(host_features(Bags.of_each([v]))) for name, v in self.others.items()
        }

    def scorer(self, templates: Rows, names: Sequence[str]) -> Scorer:
        return _FamiliarityScorer(templates)


@dataclass(frozen=True)
class _FamiliarityScorer:
    templates: Rows

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        features, shares = _steps(probes)
        places = np.tile(probes.numbers, 2), features.ravel()
        rows = sparse.csr_array((shares.ravel(), places), (len(probes), WIDTH))
        scores = (rows @ self.templates.T).toarray()
        # A probe that is about as familiar to two users is as likely a stranger's.
        runners_up = np.sort(np.hstack([scores, np.zeros((len(scores), 1))]), axis=1)[:, -2:-1]
        return scores, np.where(scores >= _MARGIN * runners_up, scores, 0)

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        numbers, (features, shares) = probes.numbers, _steps(probes)
        known = np.array([self.templates[users[numbers], row] for row in features])
        weights = np.array([((known - _SHARED / 4) * shares).sum(axis=0), np.zeros(len(numbers))])
        return np.add.reduceat((known * shares).sum(axis=0), probes.starts[:-1]), weights


def _steps(probes: Bags) -> tuple[Integers, Scores]:
    """Features, and their shares of a probe. Each counts once a day, so length has no sway."""
    numbers, features = probes.numbers, host_features(probes)
    _, kinds, repeats = np.unique(probes.cut("day").numbers * WIDTH + features, False, True, True)
    shares = 1 / repeats[kinds]
    return features, shares / np.bincount(numbers, shares.sum(axis=0))[numbers]


@dataclass(frozen=True)
class Grid:
    """The paper's binary weekday by hour by genre vectors, under one of its matchers."""

    genres: int
    matcher: Callable[[], Matcher]

    def cells(self, bags: Bags) -> Integers:
        return hours_of_week(bags.visits["second"]) * self.genres + bags.visits["genre"]

    def vectors(self, bags: Bags) -> Rows:
        return presence(bags.numbers, self.cells(bags), (len(bags), 7 * 24 * self.genres))

    def train(self, histories: Bags, names: Sequence[str]) -> Rows:
        return self.vectors(histories)

    def scorer(self, templates: Rows, names: Sequence[str]) -> Scorer:
        return _GridScorer(self, templates[:, : 7 * 24 * self.genres])


@dataclass(frozen=True)
class _GridScorer:
    grid: Grid
    templates: Rows

    @cached_property
    def _matcher(self) -> Matcher:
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
