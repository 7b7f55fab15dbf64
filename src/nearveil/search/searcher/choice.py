"""Chooses which slots to fetch, given the candidates' scores.

The broker sees how long this takes, so the work is the same whatever the scores and the rules
are. Nothing here may branch on them. That rules out `np.where` and assignment through a mask.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError, WrongSpaceError
from nearveil.search.wire.arrays import Candidates, Integers, ordered
from nearveil.search.wire.conditions import Rule
from nearveil.search.wire.pace import Pace
from nearveil.search.wire.space import Floats
from nearveil.search.wire.traits import Mask, Traits, at_slots, kinds_of
from nearveil.search.words.postings import NO_WORDS, QueryWords


@dataclass(frozen=True)
class Plan:
    """The vectors, filter and options of one search. None of them affects the traffic."""

    vectors: Sequence[Floats]
    turns: Sequence[int]
    """For each of the k results, the number of the vector whose best item it should be."""
    allowed: Mask | None = None
    """For each slot, whether it may be a hit."""
    boosts: Floats | None = None
    """For each slot, a positive factor on its score. It changes the order, and not the scores."""
    distinct: str | bool = True
    """The field whose values may not repeat: a name, True for the index's own, or False."""
    words: QueryWords = NO_WORDS
    """The exact words of a text query. They raise the first vector's scores."""
    error: InputError | None = None
    """Why the search cannot be answered. It is raised only after the usual traffic."""
    pace: Pace | None = None
    """The wait that hides how long the filter took to apply, if the index has filters."""

    def filtered(self, traits: Traits, conditions: Sequence[Rule]) -> Self:
        """Return a copy of the plan that also requires these conditions."""
        error, pace = self.error, traits.filter_pace()
        try:
            allowed = traits.allowed(conditions, pace)
        except WrongSpaceError as refusal:  # silence would show who filters by a withdrawn field
            allowed, error = traits.allowed((), pace), refusal
        if not traits.fields:
            return replace(self, error=error)
        if self.allowed is not None:
            allowed &= self.allowed
        return replace(self, allowed=allowed, error=error, pace=pace)


class Picks(NamedTuple):
    """The item chosen for each turn. Where `filled` is false, the slot is only a dummy."""

    vectors: Integers
    slots: Integers
    similarities: Floats
    filled: Mask


def reserve(plan: Plan, codes: NDArray[np.int32], k: int) -> Integers:
    """Return the k allowed slots with the highest boosts, with no repeat of a distinct value."""
    if plan.allowed is None or plan.boosts is None:
        return np.empty(0, np.int64)
    keys, slots = ordered(plan.boosts) * plan.allowed, np.empty(k, np.int64)
    kinds = kinds_of(np.arange(len(keys)), codes)
    for number in range(k):
        slots[number] = best = keys.argmax()
        keys *= kinds != kinds[best]
    return slots


def with_reserve(found: Candidates, slots: Integers) -> Candidates:
    """Add these slots with a cosine of -1, so that they are chosen if too few ads are found."""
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
    """Pick the best remaining candidate of each turn's vector, or of any if that one has none.

    `brought_with` returns the range of slots that are fetched along with a slot. They are not
    picked again.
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
