"""From the candidates' scores to the slots to fetch.

The broker sees how long this takes, so it does the same work whatever the scores and the rules
are. Nothing here may branch on them: that rules out `np.where` and assignment through a mask.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError, WrongSpaceError
from nearveil.search.wire.arrays import Candidates, Integers, ordered
from nearveil.search.wire.conditions import Rule
from nearveil.search.wire.space import Floats
from nearveil.search.wire.traits import Mask, Traits, at_slots, kinds_of
from nearveil.search.words.postings import NO_WORDS, QueryWords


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
    words: QueryWords = NO_WORDS
    """The words that count beside the first vector, in a search of a text index."""
    error: InputError | None = None
    """Why the search cannot be answered. It is raised only after the usual traffic."""

    def filtered(self, traits: Traits, conditions: Sequence[Rule]) -> Self:
        """The plan that also requires these conditions."""
        try:
            traits.check(conditions)
        except WrongSpaceError as refusal:  # silence would show who filters by a withdrawn field
            return replace(self.filtered(traits, ()), error=refusal)
        if not traits.fields:
            return self
        allowed = traits.allowed(conditions)
        if self.allowed is not None:
            allowed &= self.allowed
        return replace(self, allowed=allowed)


class Picks(NamedTuple):
    """One entry for each turn. A place that nothing could fill still names some slot."""

    vectors: Integers
    slots: Integers
    similarities: Floats
    filled: Mask


def reserve(plan: Plan, codes: NDArray[np.int32], k: int) -> Integers:
    """The k allowed slots, each of another kind, that would be worth most if all scored alike."""
    if plan.allowed is None or plan.boosts is None:
        return np.empty(0, np.int64)
    keys, slots = ordered(plan.boosts) * plan.allowed, np.empty(k, np.int64)
    kinds = kinds_of(np.arange(len(keys)), codes)
    for number in range(k):
        slots[number] = best = keys.argmax()
        keys *= kinds != kinds[best]
    return slots


def with_reserve(found: Candidates, slots: Integers) -> Candidates:
    """Add these slots at the least cosine, to fill the places should a route reach too few ads."""
    shape = len(found.slots), len(slots)
    return Candidates(
        np.hstack([found.slots, np.broadcast_to(slots, shape)]),
        np.hstack([found.similarities, np.full(shape, -1.0)]),
    )


def choose(
    candidates: Candidates,
    plan: Plan,
    codes: NDArray[np.int32],
    turns: Sequence[int],
    brought_with: Callable[[int], tuple[int, int]] | None = None,
) -> Picks:
    """Fill each place in turn. A vector that has run out yields to the best of any other.

    `brought_with` gives the run of slots that a pick's fetch brings too, which then need no pick.
    """
    slots, similarities = candidates.slots, candidates.similarities
    boosts = at_slots(np.ones(1) if plan.boosts is None else plan.boosts, slots)
    worth = np.maximum(similarities, 0) * boosts + np.minimum(similarities, 0) / boosts
    keys = ordered(worth) * np.isfinite(worth)  # zero is for no candidate
    keys *= at_slots(np.ones(1, np.bool_) if plan.allowed is None else plan.allowed, slots)
    keys *= np.arange(len(keys))[:, None] < len(plan.vectors)  # the rest are dummies
    kinds, every = kinds_of(slots, codes), np.arange(len(keys))
    picked, filled = np.empty((2, len(turns)), np.intp), np.empty(len(turns), np.bool_)
    for number, turn in enumerate(turns):
        places = keys.argmax(axis=1)
        best = keys[every, places]
        vector = (best.argmax(), turn)[int(best[turn] > 0)]
        picked[:, number] = at = vector, places[vector]
        filled[number] = best[vector] > 0
        staying = kinds != kinds[at]
        if brought_with:
            start, end = brought_with(int(slots[at]))
            staying &= (slots < start) | (slots >= end)
        keys *= staying
    return Picks(picked[0].astype(np.int64), slots[*picked], similarities[*picked], filled)
