"""From a profile to ads, in one private request.

Nothing here may send more, less or later because of the profile. Whatever it holds, and even if it
does not fit the broker's catalogue, the request goes out with the manifest's number of vectors.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearveil.ads.profile import Interest, Profile
from nearveil.ads.targeting import Targeting
from nearveil.search.client import Hit, Plan, Searcher
from nearveil.search.manifest import Manifest

__all__ = ["Ad", "Targeting", "choose_ads"]


@dataclass(frozen=True)
class Ad:
    hit: Hit
    interest: Interest | None
    """The interest that it matches, or None if it was picked at random."""

    @property
    def why(self) -> str:
        """The reason for it, as a sentence for the person who sees it."""
        if self.interest is None:
            return "Picked at random, since the profile has no interests."
        others = len(self.interest.pages) - 1
        more = f" and {others} more page{'s' * (others > 1)} like it" if others else ""
        return f'You read "{self.interest.label}"{more}.'

    def as_dict(self) -> dict[str, Any]:
        """The hit's fields, and `why`. A record's own field of that name becomes `source_why`."""
        fields = self.hit.as_dict()
        if "why" in fields:
            fields["source_why"] = fields.pop("why")
        why = {"interest": self.interest and self.interest.id, "text": self.why}
        return fields | {"why": why}


def choose_ads(
    searcher: Searcher,
    profile: Profile,
    k: int = 3,
    targeting: Targeting | None = None,
    now: float | None = None,
    *,
    check: Callable[[Manifest], None] = lambda manifest: None,
) -> list[Ad]:
    """Return up to k ads, best first, and count them in the profile as shown.

    `now` is in seconds since 1970. Save the profile afterwards, or caps have nothing to count.
    `check` may refuse a manifest, for reasons that have nothing to do with the profile.
    """
    rules, moment = targeting or Targeting(), time.time() if now is None else now
    interests = profile.interests(moment)
    asked: list[Interest] = []

    def plan_for(manifest: Manifest) -> Plan:
        check(manifest)
        space = manifest.space
        fitting = [one for one in interests if len(one.vector) == space.dimensions]
        asked[:] = fitting[: manifest.interests] if profile.encoder == space.encoder else []
        vectors = [np.asarray(one.vector, np.float64) for one in asked]
        if not asked:
            vectors = list(
                np.random.default_rng().normal(size=(manifest.interests, space.dimensions))
            )
        return Plan(
            vectors=vectors,
            turns=share_places([one.weight for one in asked] or [1.0] * len(vectors), k),
            allowed=rules.allowed(manifest.traits, profile, moment),
            boosts=rules.boosts(manifest.traits),
            distinct=rules.distinct,
        )

    found = searcher.search_many(plan_for, k)
    for _, hit in found:
        profile.saw(hit.id, moment)
    ads = [Ad(hit, asked[number] if asked else None) for number, hit in found]
    return sorted(ads, key=lambda ad: -ad.hit.score)


def share_places(weights: Sequence[float], k: int) -> list[int]:
    """The interest that fills each of k places. Shares go by the square root of the weight.

    That gives a second interest one of three places unless the first is nine times as strong.
    """
    taken = [0] * len(weights)
    turns = []
    for _ in range(k):
        turn = max(range(len(weights)), key=lambda at: weights[at] / (taken[at] + 1) ** 2)
        taken[turn] += 1
        turns.append(turn)
    return turns
