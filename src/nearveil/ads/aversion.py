"""Keep ads away from the subjects that a reader has removed.

A device never sees an ad's vector, only its score. But scores are linear. So the device subtracts
the removed subjects from each vector that it asks with, and an ad then scores what the interest
gives it, less what they do. Ads on those subjects sink, others fill their places, and one that is
fetched even so is known by its low score. The request is as large and as quick as any other.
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
    vector: Floats
    """What to subtract from a unit vector."""
    floor: float
    """An ad whose product with the difference is below this is on a removed subject."""

    @classmethod
    def of(cls, profile: Profile, *, has_interests: bool) -> Self | None:
        if not (removals := profile.removals()):
            return None
        # With these weights every subject counts about once, even where they overlap.
        subjects = np.array([removal.vector for removal in removals], np.float64)
        overlaps = subjects @ subjects.T + _RIDGE * np.eye(len(subjects))
        weights = _solve(overlaps, np.full(len(subjects), 1 + _RIDGE))
        if has_interests:  # a longer vector would drown them
            weights /= max(1, float(np.linalg.norm(weights @ subjects)))
        unrelated = profile.baseline * (has_interests - float(weights.sum()))
        return cls(weights @ subjects, unrelated - _MARGIN * (1 - profile.baseline))


def _solve(matrix: Floats, wanted: Floats) -> Floats:
    """Gauss-Jordan elimination, since the slot's NumPy has no LAPACK for `np.linalg.solve`.

    The matrix must be positive definite, so that no rows need swapping.
    """
    rows = np.column_stack([matrix, wanted])
    for place in range(len(rows)):
        pivot = rows[place, place:] / rows[place, place]
        rows[:, place:] -= np.outer(rows[:, place], pivot)
        rows[place, place:] = pivot
    return rows[:, -1]
