"""From the candidates' scores to the slots to fetch.

The work is the same with and without filters, boosts or distinct values, since the broker sees
how long it takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nearveil.search.arrays import Candidates
from nearveil.search.space import Floats
from nearveil.search.traits import Mask, at_slots, kinds_of


@dataclass(frozen=True)
class Plan:
    """What a search is for. None of it shows in the traffic."""

    vectors: Sequence[Floats]
    turns: Sequence[int]
    """For each of the k places, the vector whose best item fills it."""
    allowed: Mask | None = None
    """For each slot, whether it may be a hit."""
    boosts: Floats | None = None
    """For each slot, a positive factor on its score, for ranking alone."""
    distinct: str | bool = True
    """The field of which each value may be hit once: a name, the index's own, or none."""


@dataclass(frozen=True)
class Pick:
    vector: int
    slot: int
    similarity: float


def choose(candidates: Candidates, plan: Plan, codes: NDArray[np.int32]) -> list[Pick]:
    """Fill each place in turn. A vector that has run out yields to the best of any other."""
    slots, similarities = candidates
    allowed = at_slots(np.ones(1, np.bool_) if plan.allowed is None else plan.allowed, slots)
    boosts = at_slots(np.ones(1) if plan.boosts is None else plan.boosts, slots)
    worth = np.where(similarities > 0, similarities * boosts, similarities / boosts)
    worth = np.where(np.isfinite(worth), worth, -np.inf)
    worth += np.array([-np.inf, 0]).take(allowed.view(np.uint8))  # a branch would take uneven time
    worth[len(plan.vectors) :] = -np.inf  # the dummies
    kinds, vectors, picks = kinds_of(slots, codes), np.arange(len(slots)), []
    for turn in plan.turns:
        places = worth.argmax(axis=1)
        best = worth[vectors, places]
        vector = turn if best[turn] > -np.inf else int(best.argmax())
        at = vector, places[vector]
        if best[vector] > -np.inf:
            picks.append(Pick(vector, int(slots[at]), float(similarities[at])))
        worth[kinds == kinds[at]] = -np.inf
    return picks
