"""Keep ads away from the subjects that a reader has removed.

A device sees only an ad's score, never its vector. But scores are linear, so the device subtracts
the removed subjects from each query vector. An ad's score is then its similarity to the interest
minus its similarity to those subjects. Ads on a removed subject rank lower, and one that is fetched
anyway is recognised by its low score. The request has the same size and timing as any other.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearveil.ads.profile import Profile
from nearveil.search.wire.space import Floats

_MARGIN = 0.1
"""How much nearer to the removed subjects than to its own interest an ad may be, as a cosine."""
_RIDGE = 0.05  # keeps the vector short when two removals are nearly the same


@dataclass(frozen=True, eq=False)
class Aversion:
    """The adjustment that steers queries away from a profile's removed subjects."""

    vector: Floats
    """The vector to subtract from each unit query vector."""
    floor: float
    """An ad is on a removed subject if its dot product with the adjusted query is below this."""

    @classmethod
    def of(cls, profile: Profile, *, has_interests: bool) -> Self | None:
        """Return the adjustment for a profile, or None if it has no removals."""
        if not (removals := profile.removals()):
            return None
        # With these weights every subject counts about once, even where they overlap.
        subjects = np.array([removal.vector for removal in removals], np.float64)
        overlaps = subjects @ subjects.T + _RIDGE * np.eye(len(subjects))
        weights = _solve(overlaps, np.full(len(subjects), 1 + _RIDGE))
        if has_interests:  # a longer vector would outweigh the interests
            weights /= max(1, float(np.linalg.norm(weights @ subjects)))
        unrelated = profile.baseline * (has_interests - float(weights.sum()))
        return cls(weights @ subjects, unrelated - _MARGIN * (1 - profile.baseline))


def _solve(matrix: Floats, wanted: Floats) -> Floats:
    """Solve a linear system by Gauss-Jordan elimination, since the slot's NumPy has no LAPACK.

    The matrix must be positive definite, so that no rows need swapping.
    """
    rows = np.column_stack([matrix, wanted])
    for place in range(len(rows)):
        pivot = rows[place, place:] / rows[place, place]
        rows[:, place:] -= np.outer(rows[:, place], pivot)
        rows[place, place:] = pivot
    return rows[:, -1]
