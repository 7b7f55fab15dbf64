"""Combines an item's vector similarity and its matching words into one score.

Words close a part of the gap between the similarity and the highest that there could be. So for
cosines, a score is the cosine where no word matches, never below it, and never above one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearveil.search.wire.arrays import Candidates, barring
from nearveil.search.wire.space import Floats, Space, squares
from nearveil.search.wire.traits import at_slots
from nearveil.search.words.postings import EXACT_SHARE, Matches

_PULL = 2  # the gap shrinks by e to the power of this times the share of BM25
_FOUND = 10  # a route finds about so many best items, so one that it missed is below them


@dataclass(frozen=True)
class Fusion:
    """The share of one query's best BM25 score that each slot has."""

    matches: Matches
    shares: Floats
    highest: float
    """The similarity of the query to itself."""

    @classmethod
    def of(cls, matches: Matches, space: Space, query: Floats, items: int) -> Self:
        length = squares(query)
        # Every page is written, or the time to free them would show how scattered the slots were.
        shares = np.full(items, 0.0)
        np.add.at(shares, matches.slots, matches.shares)
        return cls(matches, shares, float(space.similarities(length, length, length)))

    def raised(self, candidates: Candidates) -> Candidates:
        """Return the same candidates, with their similarities raised by their words."""
        slots, similarities = candidates.slots, candidates.similarities
        kept = np.exp(-_PULL * np.minimum(at_slots(self.shares, slots), 1 + EXACT_SHARE))
        return Candidates(slots, similarities * kept + self.highest * (1 - kept))

    def joined(self, found: Candidates) -> Candidates:
        """Add the items that only words found to a route's candidates, and raise all by words."""
        scored = slice(found.slots.shape[1] - found.unscored)
        slots, similarities = found.slots[0, scored], found.similarities[0, scored]
        is_scored, shares = np.isfinite(similarities), at_slots(self.shares, slots)
        seen = np.zeros(len(self.shares) + 1, np.bool_)
        seen[np.minimum(slots + 1, len(self.shares)) * is_scored] = True
        is_new = (self.matches.shares > 0) & ~seen[self.matches.slots + 1]
        estimates = _estimates(similarities, shares * is_scored, self.shares[self.matches.slots])
        both = Candidates(
            np.append(found.slots, self.matches.slots)[None],
            np.append(found.similarities, estimates + barring(is_new))[None],
        )
        return self.raised(both)


def _estimates(similarities: Floats, shares: Floats, new_shares: Floats) -> Floats:
    """Estimate the similarities of items that the route did not score.

    They lie on the line that best predicts similarity from share among the items that have both.
    Strong matches count most, since only their like can become hits.
    """
    finite = np.nan_to_num(similarities, nan=-1e30, neginf=-1e30)
    rank = len(finite) - min(max(int((finite > -1e30).sum()), 1), _FOUND)
    ceiling = np.partition(finite, rank)[rank]
    # One faint item at the ceiling stands in where the route scored no match.
    weights, xs, ys = np.append(shares**2, 1e-9), np.append(shares, 0), np.append(finite, ceiling)
    weights /= weights.sum()
    x, y = (weights * xs).sum(), (weights * ys).sum()
    slope = (weights * (xs - x) * (ys - y)).sum() / ((weights * (xs - x) ** 2).sum() + 1e-6)
    return np.minimum(y + max(slope, 0) * (new_shares - x), ceiling)
