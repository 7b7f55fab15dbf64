"""The default method: a linear template for each user, against a frozen background.

A score is a dot product, standardised by how the background's own templates score the same probe.
So it counts deviations above a typical other person, and depends on no other enrolled user.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from nearveil.errors import InputError
from nearveil.identity.bags import Bags, Integers, grouped, hashed
from nearveil.identity.models import Scores, SparseRows
from nearveil.identity.templates.features import OF_HOSTS, OF_HOURS, WIDTH, BagFeatures
from nearveil.identity.templates.training import Examples, Negatives

MOST_BACKGROUND_USERS = 200
_NEGATIVES = 10_000
_VISITS_AT_ONCE = 1_000_000
_USUAL_SPREAD = 1 / 6
"""About the deviation of the cohort's scores. It gives scores of several days a familiar scale."""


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
    """The kernels trust their indices, so stored ones are checked."""
    rows = sparse.csr_array((values, features, starts), (len(starts) - 1, WIDTH))
    rows.check_format()
    return rows


class Contrast(msgspec.Struct, frozen=True, dict=True):
    """A background: other people's features, a sample of their bags, and their templates."""

    users: list[str]
    hours: bool
    commonness: StoredRows
    """One row: how many of the users show each feature."""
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
        commonness = sparse.csr_array((counts, features, [0, len(counts)]), (1, WIDTH))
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
        return sparse.vstack(parts, format="csr")

    def scorer(self, templates: SparseRows, names: Sequence[str]) -> "ContrastScorer":
        return ContrastScorer(self, templates, self.places(names))

    def places(self, names: Sequence[str]) -> Integers:
        """Each user's number in the background, or -1."""
        return np.array([self._numbers.get(name, -1) for name in names], np.int64)

    @cached_property
    def rarity(self) -> NDArray[np.float32]:
        return _rarity(self.commonness.rows(), len(self.users))

    @cached_property
    def postings(self) -> sparse.csc_array:
        return self.cohort.rows().tocsc()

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
class ContrastScorer:
    background: Contrast
    templates: SparseRows
    selves: Integers

    @cached_property
    def _postings(self) -> sparse.csc_array:
        return self.templates.tocsc()

    def compare(self, probes: Bags) -> tuple[Scores, Scores]:
        vectors = BagFeatures.of(probes, hours=self.background.hours)
        values = vectors.values(self.background.rarity)
        means, spreads = self._cohort(vectors, values, len(probes))
        raw = _products(vectors, values, len(probes), self._postings)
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
        days = Bags(probes.visits, probes.starts, np.arange(len(probes))).cut("day")
        vectors = BagFeatures.of(days, hours=self.background.hours).summed(days.owners)
        values = vectors.values(self.background.rarity, all_counted=True)
        raw = _products(vectors, values, len(probes), self._postings)
        return raw.astype(np.float64) / _USUAL_SPREAD

    def explain(self, probes: Bags, users: Integers) -> tuple[Scores, Scores]:
        vectors = BagFeatures.of(probes, hours=self.background.hours, trace=True)
        values, own = (
            vectors.values(self.background.rarity),
            (np.arange(len(users)), self.selves[users]),
        )
        means, spreads = (part[own] for part in self._cohort(vectors, values, len(probes)))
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
        """Each probe's score against one user, and the best of anyone else in the background."""
        vectors = BagFeatures.of(probes, hours=self.background.hours)
        values = vectors.values(self.background.rarity)
        raw = _products(vectors, values, len(probes), self.background.postings)
        means, spreads = self._standards(raw)
        own = np.arange(len(users)), self.selves[users]
        claimed = np.bincount(vectors.bags, values * self._weights(vectors, users))
        rivals = (np.hstack([raw, np.full((len(raw), 1), -np.inf)]) - means) / spreads
        rivals[own] = -np.inf
        return (claimed - means[own]) / spreads[own], rivals.max(axis=1)

    def _weights(self, vectors: BagFeatures, users: Integers) -> NDArray[np.float32]:
        from nearveil.identity.templates import kernels

        parts = self.templates.indptr, self.templates.indices, self.templates.data
        return kernels.look_up(users[vectors.bags], vectors.features, parts)

    def _cohort(self, vectors: BagFeatures, values: Any, count: int) -> tuple[Scores, Scores]:
        return self._standards(_products(vectors, values, count, self.background.postings))

    @staticmethod
    def _standards(products: NDArray[np.float32]) -> tuple[Scores, Scores]:
        """The cohort's mean score and deviation, without each member in turn and then whole."""
        raw = products.astype(np.float64)
        left_out = np.hstack([raw, np.zeros((len(raw), 1))])
        others = np.append(np.full(raw.shape[1], raw.shape[1] - 1), raw.shape[1])
        means = (raw.sum(axis=1, keepdims=True) - left_out) / others
        squares = ((raw**2).sum(axis=1, keepdims=True) - left_out**2) / others
        return means, np.sqrt(np.maximum(squares - means**2, 0) + 1e-4)


class Templates:
    """The method alone, in scikit-learn's manner, with the enrolled users as their background.

    Tables have the columns `time` and `host`. `fit` also needs `user`, and scoring needs `bag`,
    which numbers the probes from 0. Without `hours`, no feature uses the times.
    """

    def __init__(self, hours: bool = True) -> None:
        self.hours = hours

    def fit(self, table: pl.DataFrame) -> Self:
        names, histories, _ = grouped(hashed(table, b""), table["user"])
        if len(names) < 3:
            raise InputError(
                f"templates contrast users, and {len(names)} are too few; give 3 or more"
            )
        chosen = np.random.default_rng(0).permutation(len(names)) < MOST_BACKGROUND_USERS
        sample = [name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen]
        background, rows = Contrast.fit(histories.only(chosen), sample, self.hours)
        self.classes_ = np.array(names)
        self._scorer = background.scorer(
            rows if chosen.all() else background.train(histories, names), names
        )
        return self

    def decision_function(self, table: pl.DataFrame) -> Scores:
        """Standardised scores, shaped (bags, users). Higher is closer."""
        _, probes, _ = grouped(hashed(table, b""), table["bag"])
        return np.vstack([self._scorer.compare(run)[0] for run in probes.runs(50_000, 4096)])


def _rarity(commonness: SparseRows, users: int) -> NDArray[np.float32]:
    """Inverse document frequency, with users as the documents."""
    rarity = np.full(WIDTH, 1 + np.log(1 + users), np.float32)
    rarity[commonness.indices] -= np.log1p(np.minimum(commonness.data, users))
    return rarity


def _products(vectors: BagFeatures, values: Any, count: int, postings: Any) -> NDArray[np.float32]:
    from nearveil.identity.templates import kernels

    out = np.zeros((count, postings.shape[0]), np.float32)
    kernels.score_all(
        vectors.bags,
        vectors.features,
        values,
        (postings.indptr, postings.indices, postings.data),
        out,
    )
    return out
