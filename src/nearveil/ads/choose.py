"""Choose ads for a profile, in one private request.

The number, size and timing of messages must not depend on the profile. The request always has the
number of vectors that the manifest asks for, even if the profile is empty or from another encoder.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearveil.ads.aversion import Aversion
from nearveil.ads.profile import Interest, Profile, dot_products
from nearveil.ads.targeting import Targeting
from nearveil.ads.wording import nearest_title
from nearveil.core.fingerprints import same_items
from nearveil.core.rows import unit_rows
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.searcher.session import Hit, Outcome
from nearveil.search.wire.conditions import parse_where
from nearveil.search.wire.space import Floats

__all__ = ["Ad", "AdRequest", "Searcher", "Targeting", "choose_ads"]

_CONSIDERED = 32
"""How many of the strongest interests compete for the few vectors of a request."""

_LEAST_FIT = 0.1
"""The fit that an interest is given even if it is far from everything in the catalogue."""


@dataclass(frozen=True)
class Ad:
    """One chosen ad, with the interest that led to it."""

    hit: Hit
    interest: Interest | None
    """The interest that it matches, or None if it was picked at random."""
    version: str = ""
    """The version of the index that it came from."""
    click_code: str = field(default="", repr=False, compare=False)
    """A code that `AdClient.clicked` accepts in place of this ad. It is empty without a relay."""

    @property
    def page(self) -> str | None:
        """The title of the interest's page that is worded most like the ad, or None if random."""
        texts = [value for value in self.hit.record.values() if isinstance(value, str)]
        return nearest_title(self.interest.pages, texts) if self.interest else None

    @property
    def why(self) -> str:
        """The reason for showing this ad, as a sentence for the reader."""
        if self.interest is None:
            return "Picked at random, since the profile has no interests."
        others = len(self.interest.pages) - 1
        more = f" and {others} more page{'s' * (others > 1)} like it" if others else ""
        return f'You read "{self.page}"{more}.'

    def as_dict(self) -> dict[str, Any]:
        """Return the hit's fields and `why`. A record's own `why` is renamed `source_why`."""
        fields = self.hit.as_dict()
        if "why" in fields:
            fields["source_why"] = fields.pop("why")
        why = {"interest": self.interest and self.interest.id, "text": self.why}
        return fields | {"why": why}


class AdRequest:
    """One request for ads. The constructor groups the profile's interests, before any traffic."""

    def __init__(
        self, profile: Profile, k: int, targeting: Targeting | None, now: float | None
    ) -> None:
        self._profile, self._k, self._rules = profile, k, targeting or Targeting()
        self.now = time.time() if now is None else now
        self.conditions = parse_where(self._rules.where)
        self._interests = profile.interests(self.now)[:_CONSIDERED]
        self._asked: list[Interest] = []
        """The interest of each vector in the latest plan."""
        self._aversion = Aversion.of(profile, has_interests=bool(self._interests))
        self._floors: list[float] = []
        """For each of those vectors, the cosine below which an ad is on a removed subject."""

    def plan(self, manifest: Manifest) -> Plan:
        """Decide which interests to search for, and which ads may be chosen."""
        space, traits, rules = manifest.space, manifest.traits, self._rules
        fitting = [one for one in self._interests if len(one.vector) == space.dimensions]
        is_alike = same_items(self._profile.encoder, space.encoder)
        own = fitting if is_alike else []
        # Random vectors fill the rest, so that the work is the same for every profile.
        noise = os.urandom(_CONSIDERED * space.dimensions)  # a browser would download numpy.random
        vectors = np.frombuffer(noise, np.int8).astype(np.float64).reshape(_CONSIDERED, -1) + 0.5
        weights = np.full(_CONSIDERED, 0.0 if own else 1.0)
        for row, interest in enumerate(own):
            vectors[row], weights[row] = interest.vector, interest.weight
        shares = claims(manifest, vectors, weights)
        rows = np.argsort(-shares, kind="stable")[: manifest.interests]
        rows = rows[weights[rows] > 0]
        self._asked = [own[row] for row in rows] if own else []
        return Plan(
            vectors=list(self._steered(unit_rows(vectors)[rows], is_alike)),
            turns=share_places(shares[rows].tolist(), self._k),
            allowed=rules.allowed(traits, self._profile, self.now),
            boosts=rules.boosts(traits),
            distinct=rules.distinct,
        ).filtered(traits, self.conditions)

    def _steered(self, vectors: Floats, is_alike: bool) -> Floats:
        """Steer unit vectors away from removed subjects. The work is the same if there are none."""
        away, least, aversion = np.zeros(vectors.shape[1]), -np.inf, self._aversion
        if aversion and is_alike and len(aversion.vector) == len(away):
            away, least = aversion.vector, aversion.floor
        lengths = np.linalg.norm(steered := vectors - away, axis=1)
        self._floors = (least / lengths).tolist()
        return np.asarray(steered / lengths[:, None], np.float64)

    def send(self, searcher: Searcher) -> Outcome:
        return searcher.run(searcher.search([self], self._k, for_ads=True))[0]

    def ads_of(self, outcome: Outcome) -> list[Ad]:
        """Return the ads found, best first. The caller must pass those shown to `Profile.saw`."""
        if outcome.error:
            raise outcome.error
        ads = [
            Ad(hit, self._asked[at] if self._asked else None, outcome.version)
            for at, hit in outcome.found
            if cosine_of(hit, outcome) >= self._floors[at]
        ]
        return sorted(ads, key=lambda ad: -ad.hit.score)


def choose_ads(
    searcher: Searcher,
    profile: Profile,
    k: int = 3,
    targeting: Targeting | None = None,
    now: float | None = None,
) -> list[Ad]:
    """Return up to k ads, best first, and count them in the profile as shown.

    `now` is in seconds since 1970. Save the profile afterwards, or caps have nothing to count.
    """
    request = AdRequest(profile, k, targeting, now)
    ads = request.ads_of(request.send(searcher))
    for ad in ads:
        profile.saw(ad.hit.id, request.now)
    return ads


def cosine_of(hit: Hit, outcome: Outcome) -> float:
    """Return a hit's score as a cosine, even if the index scores by distance."""
    is_distance = outcome.manifest and outcome.manifest.space.metric == "l2"
    return 1 - hit.score * hit.score / 2 if is_distance else hit.score


def claims(manifest: Manifest, vectors: Floats, weights: Floats) -> Floats:
    """Return each interest's share of the places, from its weight and its fit to the catalogue.

    Most of what people read has nothing to do with a given catalogue. Its cluster centres are
    public, so the device can measure an interest's fit as its cosine with the nearest one.

    Taking the cube root of the weights gives weaker interests a chance. Without centres the square
    root is used, since a stray page could otherwise win a place for an ad that does not suit it.
    """
    space = manifest.space
    if (centres := manifest.route.landmarks(space)) is None:
        return np.sqrt(weights)
    with np.errstate(all="ignore"):  # the broker's centres may hold any values
        points = np.array([space.point(row) for row in space.normalised(vectors)])
        cosines = dot_products(unit_rows(points), unit_rows(centres))
    fit = np.nan_to_num(cosines).max(axis=1).clip(_LEAST_FIT, 1)
    return np.cbrt(weights) * np.sqrt(fit)


def share_places(shares: Sequence[float], k: int) -> list[int]:
    """Return the interest for each of k places, in proportion to the shares (D'Hondt's method)."""
    taken = [0] * len(shares)
    turns = []
    for _ in range(k):
        turn = max(range(len(shares)), key=lambda at: shares[at] / (taken[at] + 1))
        taken[turn] += 1
        turns.append(turn)
    return turns
