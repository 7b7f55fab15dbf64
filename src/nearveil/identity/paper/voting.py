"""The paper's two hashing matchers. Each of L rounds votes for a user, and the mode wins.

A score is the user's votes, plus at most a half that breaks ties and ranks the users without a
vote. Users who tie within a round each get its vote, so their order never matters.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nearveil.core.checks import check_choice, positive_number, whole_number
from nearveil.core.rows import InputRows
from nearveil.errors import InputError
from nearveil.hashing import PStableHash
from nearveil.hashing.seeds import SeedLike
from nearveil.identity.paper.distances import hash_distances, profile_distances, squared_lengths
from nearveil.identity.paper.family import GivenFamily, RandomFamily
from nearveil.identity.paper.kernels import agreements
from nearveil.identity.paper.matcher import Matcher
from nearveil.identity.paper.parameters import MatchRule, Parameters, derive_parameters, spacing

MOST_HASHES = 2_000_000_000
"""The most hashes of all users together, which take 4 GB."""
MOST_HASHES_A_USER = 10_000_000
MOST_ROUNDS = 10_000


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
        self.hashes_ = list(self.family_.hashes(self.profiles_))
        self._squares = [squared_lengths(hashes) for hashes in self.hashes_]

    @abstractmethod
    def _rule(self) -> MatchRule: ...

    def _family(self, rule: MatchRule) -> RandomFamily | GivenFamily:
        users, features = self.profiles_.shape
        if self.hasher is not None:
            if self.miss_rate is not None:
                raise InputError("a hasher leaves nothing to derive from miss_rate; give only one")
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

    def _hash_distances(self, probes: sparse.csr_array) -> Iterator[NDArray[np.float64]]:
        return map(hash_distances, self.family_.hashes(probes), self.hashes_, self._squares)

    def _claim_distances(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        # Algorithm 2 tests with one set of k hashes.
        return next(self._hash_distances(probes))


@dataclass(eq=False)
class ModeClosestHash(_Voting):
    """Algorithm 1: a round votes for the user whose k hashes are nearest to the probe's.

    `n_hashes`, `width` and `rounds` are the paper's k, w and L. Given `miss_rate`, they are derived
    instead: see `derive_parameters`, which also explains `contrast`. A given `hasher` is the one
    round. `fit` sets `n_hashes_`, `width_`, `rounds_`, and each round's `hashes_` of the users.
    """

    n_hashes: int = 4_000
    _: KW_ONLY
    width: float = 1.0
    rounds: int = 10

    def _rule(self) -> MatchRule:
        return "closest hash"

    def _scores(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        votes, total = _tallies(probes, self.classes_)
        for distances in self._hash_distances(probes):
            votes += distances == distances.min(axis=1, keepdims=True)
            total += distances
        return votes + _nearness(total / self.rounds_)


@dataclass(eq=False)
class Bins(_Voting):
    """Section 3: a round's candidates are the users who share any of the probe's k hashes.

    It votes for the one who shares the most (`by="vote"`), or whose profile is nearest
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

    def _scores(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        shared = map(agreements, self.family_.hashes(probes), self.hashes_)
        votes, total = _tallies(probes, self.classes_)
        if self.by_ == "vote":
            for counts in shared:
                votes += counts == counts.max(axis=1, keepdims=True, initial=1)
                total += counts
            return votes + total / (2 * self.n_hashes_ * self.rounds_)
        distances = profile_distances(probes, self.profiles_)
        for counts in shared:
            is_candidate = counts > 0
            least = distances.min(axis=1, keepdims=True, where=is_candidate, initial=np.inf)
            votes += is_candidate & (distances == least)
        return votes + _nearness(distances)


def _tallies(probes: sparse.csr_array, users: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = (probes.shape[0], len(users))
    return np.zeros(shape, np.int16), np.zeros(shape)


def _nearness(distances: NDArray[np.float64]) -> NDArray[np.float64]:
    """Turn distances into scores from a half to 0. A logarithm keeps large ones apart."""
    return 0.5 / (1 + np.log1p(distances))
