"""From a profile to ads, in one private request.

Nothing here may send more, less or later because of the profile. Whatever it holds, and even if it
does not fit the broker's catalogue, the request goes out with the manifest's number of vectors.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearveil.ads.places import claims, share_places
from nearveil.ads.profile import Interest, Profile
from nearveil.ads.targeting import Targeting
from nearveil.search.client import Hit, Plan, Searcher
from nearveil.search.manifest import Manifest

__all__ = ["Ad", "Targeting", "choose_ads"]

_CONSIDERED = 32
"""The strongest interests, from which a request's few are picked."""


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
    interests = profile.interests(moment)[:_CONSIDERED]
    asked: list[Interest] = []

    def plan_for(manifest: Manifest) -> Plan:
        check(manifest)
        space = manifest.space
        fitting = [one for one in interests if len(one.vector) == space.dimensions]
        own = fitting if profile.encoder == space.encoder else []
        # Random vectors fill the rest, so that the work is the same for every profile.
        noise = os.urandom(_CONSIDERED * space.dimensions)  # a browser would download numpy.random
        vectors = np.frombuffer(noise, np.int8).astype(np.float64).reshape(_CONSIDERED, -1) + 0.5
        weights = np.full(_CONSIDERED, 0.0 if own else 1.0)
        for row, interest in enumerate(own):
            vectors[row], weights[row] = interest.vector, interest.weight
        shares = claims(manifest, vectors, weights)
        rows = np.argsort(-shares, kind="stable")[: manifest.interests]
        rows = rows[weights[rows] > 0]
        asked[:] = [own[row] for row in rows] if own else []
        return Plan(
            vectors=list(vectors[rows]),
            turns=share_places(shares[rows].tolist(), k),
            allowed=rules.allowed(manifest.traits, profile, moment),
            boosts=rules.boosts(manifest.traits),
            distinct=rules.distinct,
        )

    found = searcher.search_many(plan_for, k)
    for _, hit in found:
        profile.saw(hit.id, moment)
    ads = [Ad(hit, asked[number] if asked else None) for number, hit in found]
    return sorted(ads, key=lambda ad: -ad.hit.score)
