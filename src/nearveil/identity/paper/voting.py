"""The paper's two hashing matchers. Each of L rounds votes for a user, and the most votes win.

A user's score is their votes plus a fraction of at most a half, which breaks ties and ranks the
users with no vote. Users who tie within a round each get its vote, so their order never matters.

Hashes are computed when they are first read. A claim reads one round, and `predict` stops once the
remaining rounds cannot change the winner.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.core.checks import check_choice, positive_number, whole_number
from nearveil.core.rows import InputRows, blocks
from nearveil.errors import InputError
from nearveil.hashing import PStableHash
from nearveil.hashing.seeds import SeedLike
from nearveil.identity.paper.distances import (
    hash_distances,
    profile_distances,
    shared_hashes,
    squared_lengths,
)
from nearveil.identity.paper.family import ALL, GivenFamily, HashedRows, RandomFamily, Selection
from nearveil.identity.paper.kernels import LANES
from nearveil.identity.paper.matcher import Matcher
from nearveil.identity.paper.parameters import MatchRule, Parameters, derive_parameters, spacing

MOST_HASHES = 2_000_000_000
"""The limit on users times k times L. So many hashes take 4 GB."""
MOST_HASHES_A_USER = 10_000_000
MOST_ROUNDS = 10_000

_Rounds: TypeAlias = Iterator[tuple[int, Selection]]
"""The number of each round in turn, with the probes that still need its vote."""


@dataclass(eq=False)
class _Voting(Matcher):
    n_hashes: int
    _: KW_ONLY
    width: float
    rounds: int
    miss_rate: float | None = None
    contrast: float = 1.1
    hasher: PStableHash | None = None
    random_state: SeedLike = None

    def _fit(self, rows: InputRows) -> None:
        super()._fit(rows)
        self.family_ = self._family(self._rule())
        self.n_hashes_, self.width_, self.rounds_ = self.family_.parameters
        self._users = self.family_.of(self.profiles_)
        self._known_rounds: dict[int, tuple[NDArray[Any], NDArray[np.float64]]] = {}

    @property
    def hashes_(self) -> list[NDArray[Any]]:
        """The users' hashes in each round, shaped (users, n_hashes)."""
        return [self._round(number)[0] for number in range(self.rounds_)]

    @abstractmethod
    def _rule(self) -> MatchRule: ...

    @abstractmethod
    def _vote(
        self, probes: sparse.csr_array, rounds: _Rounds, votes: NDArray[np.int16]
    ) -> NDArray[np.float64]:
        """Add each round's votes to `votes`, and return the fractions that break ties."""

    def _family(self, rule: MatchRule) -> RandomFamily | GivenFamily:
        users, features = self.profiles_.shape
        if self.hasher is not None:
            if self.miss_rate is not None:
                raise InputError("hasher and miss_rate both choose the hashes; give only one")
            return GivenFamily(self.hasher, self.profiles_)
        if self.miss_rate is None:
            parameters = Parameters(
                whole_number("n_hashes", self.n_hashes),
                positive_number("width", self.width),
                whole_number("rounds", self.rounds, high=MOST_ROUNDS),
            )
        else:
            far = spacing(self.profiles_)
            parameters = derive_parameters(rule, self.miss_rate, users, far, self.contrast)
        each, most = parameters.n_hashes * parameters.rounds, MOST_HASHES // users
        if each > (most := min(most, MOST_HASHES_A_USER)):
            raise InputError(
                f"n_hashes times rounds is {each:,}, and for {users:,} users the limit is "
                f"{most:,}; lower one of them, or use NearestNeighbour"
            )
        return RandomFamily(parameters, features, self.random_state)

    def _values_a_probe(self) -> int:
        return max(len(self.classes_), self.n_hashes_)

    def _scores(self, probes: sparse.csr_array, winner_only: bool = False) -> NDArray[np.float64]:
        votes = np.zeros((probes.shape[0], len(self.classes_)), np.int16)
        fractions = self._vote(probes, self._rounds(votes, winner_only), votes)
        return votes + fractions

    def _closest(self, probes: sparse.csr_array) -> NDArray[np.int64]:
        return self._scores(probes, winner_only=True).argmax(axis=1)

    def _rounds(self, votes: NDArray[np.int16], winner_only: bool) -> _Rounds:
        undecided: Selection = ALL
        for number in range(self.rounds_):
            if winner_only and (left := self.rounds_ - number) < number and votes.shape[1] > 1:
                second, first = np.partition(votes[undecided], -2)[:, -2:].T
                undecided = np.arange(len(votes))[undecided][first - second <= left]
                if not len(undecided):
                    return
            yield number, undecided

    def _round(self, number: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Return the users' hashes in one round, and the squared length of each row of them."""
        if number not in self._known_rounds:
            hashes = self._users.hashes(number)
            self._known_rounds[number] = hashes, squared_lengths(hashes)
        return self._known_rounds[number]

    def _claim_distances(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        # Algorithm 2 tests a claim with one round's hashes.
        return hash_distances(self.family_.of(probes).hashes(0), *self._round(0))


@dataclass(eq=False)
class ModeClosestHash(_Voting):
    """Algorithm 1: a round votes for the user whose k hashes are nearest to the probe's.

    `n_hashes` is the number of hashes in a round (the paper's k), `width` is the width of a hash's
    buckets (w), and `rounds` is the number of rounds (L). If you give `miss_rate`, all three are
    derived from it and from `contrast`: see `derive_parameters`. If you give a `hasher`, it is the
    only round. After `fit`, the values in use are `n_hashes_`, `width_` and `rounds_`.
    """

    n_hashes: int = 4_000
    _: KW_ONLY
    width: float = 1.0
    rounds: int = 10

    def _rule(self) -> MatchRule:
        return "closest hash"

    def _vote(
        self, probes: sparse.csr_array, rounds: _Rounds, votes: NDArray[np.int16]
    ) -> NDArray[np.float64]:
        hashed, total = self.family_.of(probes), np.zeros(votes.shape)
        for number, rows in rounds:
            distances = hash_distances(hashed.hashes(number, rows), *self._round(number))
            votes[rows] += distances == distances.min(axis=1, keepdims=True)
            total[rows] += distances
        return _nearness(total / self.rounds_)


@dataclass(eq=False)
class Bins(_Voting):
    """Section 3: a round's candidates are the users who share any of the probe's k hashes.

    The round votes for the candidate who shares the most (`by="vote"`), or whose profile is nearest
    (`by="distance"`). The other options are those of `ModeClosestHash`.
    """

    n_hashes: int = 1_000
    _: KW_ONLY
    width: float = 10.0
    rounds: int = 100
    by: Literal["vote", "distance"] = "distance"

    def _rule(self) -> MatchRule:
        check_choice("by", self.by, ("vote", "distance"))
        self.by_ = self.by
        return self.by

    def _vote(
        self, probes: sparse.csr_array, rounds: _Rounds, votes: NDArray[np.int16]
    ) -> NDArray[np.float64]:
        hashed = self.family_.of(probes)
        if self.by_ == "distance":
            distances = profile_distances(probes, self.profiles_)
            self._vote_by_distance(hashed, distances, rounds, votes)
            return _nearness(distances)
        total = np.zeros(votes.shape, np.int32)
        for number, rows in rounds:
            counts = shared_hashes(hashed.hashes(number, rows), self._round(number)[0])
            votes[rows] += counts == counts.max(axis=1, keepdims=True, initial=1)
            total[rows] += counts
        return total / (2 * self.n_hashes_ * self.rounds_)

    def _vote_by_distance(
        self,
        hashed: HashedRows,
        distances: NDArray[np.float64],
        rounds: _Rounds,
        votes: NDArray[np.int16],
    ) -> None:
        """Try each probe's nearest users first. If one is a candidate, no other user can win."""
        probes, nearest = np.nonzero(distances == distances.min(axis=1, keepdims=True))
        for number, rows in rounds:
            needs_vote = np.zeros(len(votes), np.bool_)
            needs_vote[rows] = True
            pairs = np.flatnonzero(needs_vote[probes])
            won = pairs[self._share_a_hash(number, hashed, probes[pairs], nearest[pairs])]
            votes[probes[won], nearest[won]] += 1
            needs_vote[probes[won]] = False
            if len(rest := np.flatnonzero(needs_vote)):
                counts = shared_hashes(hashed.hashes(number, rest), self._round(number)[0])
                apart = np.where(counts > 0, distances[rest], np.inf)
                votes[rest] += (counts > 0) & (apart == apart.min(axis=1, keepdims=True))

    def _share_a_hash(
        self, number: int, hashed: HashedRows, probes: NDArray[np.int64], users: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Return whether each pair shares a hash. The first few hashes settle nearly every pair."""
        shares, start = np.zeros(len(probes), np.bool_), 0
        while start < self.n_hashes_ and len(pairs := np.flatnonzero(~shares)):
            span = slice(start, start := max(LANES, 4 * start))
            (some_probes, left), (some_users, right) = (
                np.unique(side[pairs], return_inverse=True) for side in (probes, users)
            )
            theirs = self._users.hashes(number, some_users, span)
            ours = hashed.hashes(number, some_probes, span)
            for block in blocks(len(pairs), ours.shape[1]):
                shares[pairs[block]] = (ours[left[block]] == theirs[right[block]]).any(axis=1)
        return shares


def _nearness(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return scores that fall from a half to 0 as distance grows, and keep large ones apart."""
    return 0.5 / (1 + np.log1p(distances))
