"""Training one linear template for each user against a fixed sample of other people's bags."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from typing import Self

import numpy as np
import scipy
from numpy.typing import NDArray

from nearveil.core.work import CORES
from nearveil.identity.bags import DAY, Bags, Integers, Per
from nearveil.identity.models import Scores, SparseRows
from nearveil.identity.templates.features import CONSTANT, WIDTH, BagFeatures

_SCALES: tuple[Per, ...] = ("day", 20, 50, 200)
_HALF_LIFE_DAYS = 30
_HABIT_HALF_LIFE_DAYS = 60
_LONGEST_ABSENCE = 14 * DAY
_USER_COST = 10.0
_POSITIVE_WEIGHT = 3
_SPREAD_WITHOUT_HABIT, _SPREAD_PER_LOG_DAY = 0.6, 0.45
"""A weight's prior deviation, and how that grows with the days on which its feature was seen."""
_WEIGHTS_KEPT = 256, 2048


@dataclass(frozen=True)
class Examples:
    """Histories cut into bags of several sizes to train on. Each user's rows are adjacent."""

    rows: SparseRows
    users: Integers
    costs: Scores
    """Each bag's weight in training. Recent bags weigh more, and all users have the same total."""
    habits: SparseRows
    """For each user, on how many recent days each feature appeared."""

    @classmethod
    def of(cls, histories: Bags, rarity: NDArray[np.float32], hours: bool) -> Self:
        histories = histories.renumbered()
        cuts = [histories.cut(scale) for scale in _SCALES]

        def encode(bags: Bags) -> SparseRows:
            parts = []
            for run in bags.runs(50_000, len(bags)):  # small enough to stay in the cache
                vectors = BagFeatures.of(run, hours=hours)
                parts.append(vectors.rows(vectors.values(rarity)))
            return scipy.sparse.vstack(parts, format="csr")

        with ThreadPoolExecutor(CORES) as pool:
            rows = list(pool.map(encode, cuts))
        users = np.concatenate([bags.owners for bags in cuts])
        seconds = np.concatenate([bags.last_seconds for bags in cuts])
        # A long absence counts as a short one, or one visit after it would outweigh all before.
        clock = np.cumsum(np.diff(histories.visits["second"], prepend=0).clip(0, _LONGEST_ABSENCE))
        ends = np.concatenate([bags.starts[1:] for bags in cuts])
        ages = (clock[histories.starts[1:][users] - 1] - clock[ends - 1]) / DAY
        # One long day should not outvote many short ones.
        _, day, alike = np.unique(users << 32 | seconds // DAY & 0xFFFFFFFF, False, True, True)
        costs = 0.5 ** (ages / _HALF_LIFE_DAYS) / alike[day] ** 0.4
        costs = np.maximum(_USER_COST * costs / np.bincount(users, costs)[users], 1e-9)

        days, lengths = rows[0], np.diff(rows[0].indptr)
        recency = 0.5 ** (ages[: len(lengths)] / _HABIT_HALF_LIFE_DAYS)
        places = np.repeat(cuts[0].owners, lengths), days.indices
        habits = scipy.sparse.coo_array(
            (np.repeat(recency, lengths), places), (len(histories), WIDTH)
        )
        order = np.argsort(users, kind="stable")
        return cls(
            scipy.sparse.vstack(rows, format="csr")[order],
            users[order],
            costs[order],
            habits.tocsr(),
        )


class Negatives:
    """The background's bags as negative examples, reduced to the columns that they use."""

    def __init__(self, rows: SparseRows, costs: Scores, users: Integers) -> None:
        self._features, columns = np.unique(np.append(rows.indices, CONSTANT), return_inverse=True)
        self._parts = rows.indptr.astype(np.int64), columns[:-1].astype(np.uint32), rows.data.copy()
        self._costs, self._users, self._constant = costs, users, columns[-1]
        used = scipy.sparse.csr_array(
            (rows.data, columns[:-1], rows.indptr), (len(costs), len(self._features))
        )
        self._mean = costs @ used / costs.sum()
        self._columns = np.full(WIDTH, -1, np.int32)
        self._columns[self._features] = np.arange(len(self._features))

    def train(self, examples: Examples, selves: list[int], sizes: Integers) -> SparseRows:
        """Train a template for each user of the examples.

        `selves` has each user's number in the background, or -1. `sizes` counts their visits.
        """
        bounds = pairwise(np.searchsorted(examples.users, np.arange(len(selves) + 1)).tolist())
        kept = np.clip(2 * sizes, *_WEIGHTS_KEPT)
        with ThreadPoolExecutor(CORES) as pool:
            trained = pool.map(partial(self._one, examples), count(), bounds, selves, kept)
            features, weights = zip(*trained, strict=True)
        starts = np.cumsum([0, *map(len, features)], dtype=np.int32)
        parts = np.concatenate(weights), np.concatenate(features, dtype=np.int32), starts
        return scipy.sparse.csr_array(parts, (len(selves), WIDTH))

    def _one(
        self, examples: Examples, user: int, rows: tuple[int, int], own: int, kept: int
    ) -> tuple[Integers, NDArray[np.float32]]:
        """Train one user's template, and return its `kept` strongest features and their weights."""
        from nearveil.identity.templates import kernels

        starts = examples.rows.indptr[rows[0] : rows[1] + 1].astype(np.int64)
        entries = slice(starts[0], starts[-1])
        habits = slice(*examples.habits.indptr[user : user + 2])
        features = examples.rows.indices[entries]
        columns = self._columns[features]
        unseen, places = np.unique(features[columns < 0], return_inverse=True)
        columns[columns < 0] = len(self._features) + places
        vocabulary = np.concatenate([self._features, unseen])

        # What a user does on many days may weigh more than what they did once.
        spreads = np.ones(len(vocabulary), np.float32)
        seen = examples.habits.indices[habits]
        seen_columns = self._columns[seen]
        is_unseen = seen_columns < 0
        seen_columns[is_unseen] = len(self._features) + np.searchsorted(unseen, seen[is_unseen])
        habit = np.log1p(examples.habits.data[habits])
        spreads[columns] = _SPREAD_WITHOUT_HABIT**2
        spreads[seen_columns] = (_SPREAD_WITHOUT_HABIT + _SPREAD_PER_LOG_DAY * habit) ** 2

        costs = _POSITIVE_WEIGHT * examples.costs[rows[0] : rows[1]]
        positives = starts - starts[0], columns.view(np.uint32), examples.rows.data[entries], costs
        negatives = *self._parts, self._costs * (self._users != own)
        weights = kernels.separate(negatives, positives, spreads)

        strength = abs(weights)
        strength[self._constant] = np.inf
        top = np.flatnonzero(strength > 0)
        top = top[np.argpartition(strength[top], -min(kept, len(top)))[-kept:]]
        # Other people score zero on average, so that users' scores can be compared.
        known = top[top < len(self._mean)]
        weights[self._constant] -= weights[known] @ self._mean[known] / self._mean[self._constant]
        top = top[np.argsort(vocabulary[top])]
        return vocabulary[top], weights[top]
