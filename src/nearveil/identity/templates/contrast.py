"""The default method: a linear template for each user, trained against a fixed background.

The *cohort* is the templates of the background's own users. A score is a dot product, standardised
by how the cohort scores the same probe. So it counts standard deviations above a typical other
person, and does not depend on any other enrolled user.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.identity.bags import Bags, Integers, grouped, hashed
from nearveil.identity.models import ProbeScorer, Scores, SparseRows
from nearveil.identity.templates.features import (
    OF_HOSTS,
    OF_HOURS,
    WIDTH,
    BagFeatures,
)
from nearveil.identity.templates.training import Examples, Negatives

MOST_BACKGROUND_USERS = 200
_NEGATIVES = 10_000
_VISITS_AT_ONCE = 1_000_000
_USUAL_SPREAD = 1 / 6
"""The usual deviation of the cohort's scores. It puts scores of several days on the usual scale."""


class StoredRows(msgspec.Struct, frozen=True):
    """Sparse rows as bytes: int32 starts and features, and float32 values."""

    starts: bytes
    features: bytes
    values: bytes

    @classmethod
    def of(cls, rows: SparseRows) -> Self:
        starts, features = (part.astype("<i4").tobytes() for part in (rows.indptr, rows.indices))
        return cls(starts, features, rows.data.astype("<f4").tobytes())

    def rows(self) -> SparseRows:
        starts, features = (np.frombuffer(part, "<i4") for part in (self.starts, self.features))
        return checked_rows(np.frombuffer(self.values, "<f4"), features, starts)


def checked_rows(
    values: NDArray[np.float32], features: NDArray[np.int32], starts: Any
) -> SparseRows:
    """Build sparse rows from stored arrays. They are checked, since the kernels trust indices."""
    rows = scipy.sparse.csr_array((values, features, starts), (len(starts) - 1, WIDTH))
    rows.check_format()
    return rows


class Contrast(msgspec.Struct, frozen=True, dict=True):
    """A fitted background: how common each feature is, a sample of bags, and the cohort."""

    users: list[str]
    hours: bool
    commonness: StoredRows
    """A single row, which counts the users who show each feature."""
    negatives: StoredRows
    costs: list[float]
    owners: list[int]
    cohort: StoredRows

    @classmethod
    def fit(
        cls, histories: Bags, names: Sequence[str], hours: bool = True
    ) -> tuple[Self, SparseRows]:
        """Return the background, and its own users' templates."""
        shown = [
            BagFeatures.of(run, hours=hours).features for run in histories.runs(50_000, len(names))
        ]
        features, counts = np.unique(np.concatenate(shown), return_counts=True)
        commonness = scipy.sparse.csr_array((counts, features, [0, len(counts)]), (1, WIDTH))
        examples = Examples.of(histories, _rarity(commonness, len(names)), hours)
        chances = np.minimum(1, examples.costs * _NEGATIVES / examples.costs.sum())
        kept = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        rows, costs, owners = (
            examples.rows[kept],
            (examples.costs / chances)[kept],
            examples.users[kept],
        )
        cohort = Negatives(rows, costs, owners).train(
            examples, [*range(len(names))], histories.sizes
        )
        parts = StoredRows.of(commonness), StoredRows.of(rows), costs.tolist(), owners.tolist()
        return cls(list(names), hours, *parts, StoredRows.of(cohort)), cohort

    def train(self, histories: Bags, names: Sequence[str]) -> SparseRows:
        selves, parts = iter(self.places(names).tolist()), []
        for run in histories.runs(_VISITS_AT_ONCE, len(names)):
            examples = Examples.of(run, self.rarity, self.hours)
            parts.append(
                self._negatives.train(examples, [next(selves) for _ in run.owners], run.sizes)
            )
        return scipy.sparse.vstack(parts, format="csr")

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> "ContrastScorer":
        return ContrastScorer(self, templates, self.places(names))

    def places(self, names: Sequence[str]) -> Integers:
        """Return each user's number in the background, or -1 for one who is not in it."""
        return np.array([self._numbers.get(name, -1) for name in names], np.int64)

    @cached_property
    def rarity(self) -> NDArray[np.float32]:
        return _rarity(self.commonness.rows(), len(self.users))

    @cached_property
    def postings(self) -> SparseRows:
        """The cohort's weights, shaped (features, users)."""
        return self.cohort.rows().T.tocsr()

    @cached_property
    def mean_weights(self) -> NDArray[np.float32]:
        return np.asarray(self.cohort.rows().mean(axis=0), np.float32)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.users)}

    @cached_property
    def _negatives(self) -> Negatives:
        return Negatives(self.negatives.rows(), np.array(self.costs), np.array(self.owners))


@dataclass(frozen=True)
class ContrastScorer(ProbeScorer):
    background: Contrast
    templates: SparseRows
    selves: Integers

    @cached_property
    def _postings(self) -> SparseRows:
        """The templates' weights, shaped (features, users)."""
        is_cohort = (  # true in calibration, where it saves `compare` a product
            len(self.selves) == len(self.background.users)
            and StoredRows.of(self.templates) == self.background.cohort
        )
        return self.background.postings if is_cohort else self.templates.T.tocsr()

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        vectors = BagFeatures.of(probes, hours=self.background.hours)
        values = vectors.values(self.background.rarity)
        raw = _products(vectors, values, self.background.postings)
        means, spreads = self._standards(raw)
        if self._postings is not self.background.postings:
            raw = _products(vectors, values, self._postings)
        scores = (raw - means[:, -1:]) / spreads[:, -1:]
        members = np.flatnonzero(self.selves >= 0)
        places = self.selves[members]
        scores[:, members] = (raw[:, members] - means[:, places]) / spreads[:, places]
        return scores, scores

    def compare_habits(self, probes: Bags) -> Scores:
        """Score probes of several days. A feature weighs more for each day on which it recurs.

        These are not standardised by the probe's own spread, which is narrow for a stranger who
        is like nobody, and would lift whoever is nearest to them.
        """
        days = probes.renumbered().cut("day")
        vectors = BagFeatures.of(days, hours=self.background.hours).summed(days.owners)
        values = vectors.values(self.background.rarity, all_counted=True)
        raw = _products(vectors, values, self._postings)
        return raw.astype(np.float64) / _USUAL_SPREAD

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        vectors = BagFeatures.of(probes, hours=self.background.hours, trace=True)
        values = vectors.values(self.background.rarity)
        own = np.arange(len(users)), self.selves[users]
        raw = _products(vectors, values, self.background.postings)
        means, spreads = (part[own] for part in self._standards(raw))
        weights = self._weights(vectors, users)
        scores = (np.bincount(vectors.bags, values * weights) - means) / spreads

        shares = (
            values
            * (weights - self.background.mean_weights[vectors.features])
            / spreads[vectors.bags]
        )
        by_visit = [
            np.bincount(vectors.visits, shares * about[vectors.blocks], len(probes.visits))
            for about in (OF_HOSTS, OF_HOURS)
        ]
        return scores, np.array(by_visit)

    def contest(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        """Return each probe's score for one user, and its best for anyone else in the cohort."""
        vectors = BagFeatures.of(probes, hours=self.background.hours)
        values = vectors.values(self.background.rarity)
        raw = _products(vectors, values, self.background.postings)
        means, spreads = self._standards(raw)
        own = np.arange(len(users)), self.selves[users]
        claimed = np.bincount(vectors.bags, values * self._weights(vectors, users))
        rivals = (np.hstack([raw, np.full((len(raw), 1), -np.inf)]) - means) / spreads
        rivals[own] = -np.inf
        return (claimed - means[own]) / spreads[own], rivals.max(axis=1)

    def _weights(self, vectors: BagFeatures, users: Integers) -> NDArray[np.float32]:
        """Return each entry's weight in the template of its bag's user, or zero."""
        weights = np.zeros(len(vectors.features), np.float32)
        for user, (first, end) in zip(users.tolist(), pairwise(vectors.starts()), strict=True):
            row = slice(*self.templates.indptr[user : user + 2])
            if len(known := self.templates.indices[row]):
                features = vectors.features[first:end]
                found = np.searchsorted(known[:-1], features)
                weights[first:end] = self.templates.data[row][found] * (known[found] == features)
        return weights

    @staticmethod
    def _standards(products: NDArray[np.float32]) -> tuple[Scores, Scores]:
        """Return the mean and deviation of the cohort's scores for each probe.

        Column i leaves out member i, so that nobody is compared with their own template. The last
        column is for the whole cohort.
        """
        raw = products.astype(np.float64)
        left_out = np.hstack([raw, np.zeros((len(raw), 1))])
        others = np.append(np.full(raw.shape[1], raw.shape[1] - 1), raw.shape[1])
        means = (raw.sum(axis=1, keepdims=True) - left_out) / others
        squares = ((raw**2).sum(axis=1, keepdims=True) - left_out**2) / others
        return means, np.sqrt(np.maximum(squares - means**2, 0) + 1e-4)


class Templates:
    """The default method with a scikit-learn interface, and with no file or thresholds.

    The fitted users are their own background. Tables have the columns `time` and `host`. `fit` also
    needs `user`, and scoring needs `bag`, which numbers the probes from 0. If `hours` is false, no
    feature uses the times.
    """

    def __init__(self, hours: bool = True) -> None:
        self.hours = hours

    def fit(self, table: pl.DataFrame) -> Self:
        names, histories, _ = grouped(hashed(table, b""), table["user"])
        if len(names) < 3:
            raise InputError(
                f"the table has {len(names)} users, too few to compare; give 3 or more"
            )
        chosen = np.random.default_rng(0).permutation(len(names)) < MOST_BACKGROUND_USERS
        sample = [name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen]
        background, rows = Contrast.fit(histories.only(chosen), sample, self.hours)
        self.classes_ = np.array(names)
        if not chosen.all():
            others = background.train(histories.only(~chosen), self.classes_[~chosen].tolist())
            places = np.argsort(np.argsort(~chosen, kind="stable"))
            rows = scipy.sparse.vstack([rows, others], format="csr")[places]
        self._scorer = background.scorer(rows, names)
        return self

    def decision_function(self, table: pl.DataFrame) -> Scores:
        """Return standardised scores, shaped (bags, users). A higher score is a closer match."""
        _, probes, _ = grouped(hashed(table, b""), table["bag"])
        return np.vstack([self._scorer.compare(run)[0] for run in probes.runs(50_000, 4096)])


def _rarity(commonness: SparseRows, users: int) -> NDArray[np.float32]:
    """Return each feature's inverse document frequency, with users as the documents."""
    rarity = np.full(WIDTH, 1 + np.log(1 + users), np.float32)
    rarity[commonness.indices] -= np.log1p(np.minimum(commonness.data, users))
    return rarity


def _products(vectors: BagFeatures, values: Any, postings: SparseRows) -> NDArray[np.float32]:
    """Return each bag's dot product with each template, shaped (bags, users)."""
    if postings.shape[1] <= MOST_BACKGROUND_USERS:
        # The kernel is twice as fast, but importing Numba would double the time of a command.
        return (vectors.rows(values) @ postings).toarray()

    from nearveil.identity.templates import kernels

    out = np.zeros((vectors.bags[-1] + 1, postings.shape[1]), np.float32)
    parts = postings.indptr, postings.indices, postings.data
    kernels.score_all(vectors.bags, vectors.features, values, parts, out)
    return out
