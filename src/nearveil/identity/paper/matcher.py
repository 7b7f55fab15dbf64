"""The base class of the paper's matchers, and the exact nearest neighbour."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nearveil.core.rows import InputRows, as_rows, blocks, extremes
from nearveil.errors import InputError
from nearveil.hashing.transformer import Transformer
from nearveil.identity.paper.distances import as_profiles, is_empty, profile_distances
from nearveil.limits import MAGNITUDE

_PAIRS_AT_ONCE = 1 << 24


@dataclass(eq=False)
class Matcher(Transformer):
    """A classifier that holds one profile for each user, and compares other profiles with them.

    A profile whose owner is in question is a *probe*. Columns of scores follow `classes_`.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        """Enrol one row for each user. `y` names them, and by default they are numbered from 0."""
        rows = as_rows(X)
        names = np.arange(rows.shape[0]) if y is None else np.asarray(y)
        if names.shape != (rows.shape[0],) or not len(names):
            raise InputError(
                f"X has {rows.shape[0]} rows and y is shaped {names.shape}; "
                "give at least one row, and one name for each"
            )
        classes, order, repeats = np.unique(names, return_index=True, return_counts=True)
        if len(classes) < len(names):
            raise InputError(
                f"user {str(classes[repeats.argmax()])!r} has {repeats.max()} rows; "
                "merge them into one profile"
            )
        self._order = order
        super().fit(X)
        self.classes_: NDArray[Any] = classes
        return self

    def decision_function(self, X: Any) -> NDArray[np.float64]:
        """Return scores for ranking users, shaped (probes, users). Higher is closer."""
        return self.transform(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the closest user to each probe. A tie goes to the first in `classes_`."""
        probes = _checked(self._fitting_rows(X))
        if (empty := is_empty(probes)).any():
            raise InputError(
                f"row {empty.argmax()} of X is an empty profile and matches nobody; leave it out"
            )
        closest = np.empty(probes.shape[0], np.int64)
        for block in self._blocks(probes):
            closest[block] = self._closest(probes[block])
        return self.classes_[closest]

    def score(self, X: Any, y: ArrayLike) -> float:
        """Return the share of probes for which `predict` gives the user in `y`."""
        return float(np.mean(self.predict(X) == np.asarray(y)))

    def claim_scores(self, X: Any) -> NDArray[np.float64]:
        """Return scores for checking claimed identities, shaped (probes, users).

        A score is a negated distance, and does not depend on the other users. It is -inf if either
        profile is empty.
        """
        probes = _checked(self._fitting_rows(X))
        scores = self._in_blocks(lambda some: -self._claim_distances(some), probes)
        scores[is_empty(probes)] = scores[:, is_empty(self.profiles_)] = -np.inf
        return scores

    def authenticate(self, X: Any, users: ArrayLike, *, threshold: float) -> NDArray[np.bool_]:
        """Return whether each probe is within `threshold` of its claimed user (Algorithm 2)."""
        scores, claims = self.claim_scores(X), np.atleast_1d(users).tolist()
        columns = {user: column for column, user in enumerate(self.classes_.tolist())}
        if len(claims) not in (1, len(scores)):
            raise InputError(
                f"there are {len(claims)} users for {len(scores)} probes; give one, or one for each"
            )
        if unknown := [user for user in claims if user not in columns]:
            raise InputError(f"user {unknown[0]!r} is not enrolled; claim one of classes_")
        return -scores[np.arange(len(scores)), [columns[user] for user in claims]] < threshold

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _fit(self, rows: InputRows) -> None:
        self.profiles_: sparse.csr_array = _checked(rows)[self._order]

    def _transform(self, rows: InputRows) -> NDArray[np.float64]:
        return self._in_blocks(self._scores, _checked(rows))

    @abstractmethod
    def _scores(self, probes: sparse.csr_array) -> NDArray[np.float64]: ...

    @abstractmethod
    def _claim_distances(self, probes: sparse.csr_array) -> NDArray[np.float64]: ...

    def _closest(self, probes: sparse.csr_array) -> NDArray[np.int64]:
        return self._scores(probes).argmax(axis=1)

    def _values_a_probe(self) -> int:
        """Return the size of the largest row that scoring one probe needs, to size the blocks."""
        return len(self.classes_)

    def _blocks(self, probes: sparse.csr_array) -> list[slice]:
        return list(blocks(probes.shape[0], self._values_a_probe(), _PAIRS_AT_ONCE))

    def _in_blocks(
        self, score: Callable[[sparse.csr_array], NDArray[np.float64]], probes: sparse.csr_array
    ) -> NDArray[np.float64]:
        scores = np.empty((probes.shape[0], len(self.classes_)))
        for block in self._blocks(probes):
            scores[block] = score(probes[block])
        return scores


@dataclass(eq=False)
class NearestNeighbour(Matcher):
    """Finds the user whose profile is nearest. Every score is a negated Euclidean distance."""

    def _scores(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        return -self._claim_distances(probes)

    def _claim_distances(self, probes: sparse.csr_array) -> NDArray[np.float64]:
        return profile_distances(probes, self.profiles_)


def _checked(rows: InputRows) -> sparse.csr_array:
    profiles = as_profiles(rows)
    if profiles.nnz and np.abs(extremes(profiles.data)).max() > MAGNITUDE:
        raise InputError(f"X has a value beyond {MAGNITUDE:g}; scale it down")
    return profiles
