"""The rules that decide which ads may be shown, and how much their bids count.

They run on the device, over the traits in the broker's manifest. The manifest is not trusted, and
an error that only some rules raised would show the broker that they were in use. So a term that
cannot be read counts as blank, and a rule that is off still does its work.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from nearveil.ads.profile import Profile, advertiser_name
from nearveil.errors import InputError
from nearveil.search.wire.conditions import Where, parse_where
from nearveil.search.wire.traits import Trait, Traits

_BID_RATIO = 100
"""How far a bid may count as above or below the usual one."""


@dataclass(frozen=True, kw_only=True)
class Targeting:
    where: Where = None
    """Conditions such as "country=de" and "price<50", on fields built with --filter."""
    distinct: str | bool = True
    """A field of which no two ads share a value. True takes the index's own, if it has one."""
    cap: int | None = None
    """The most times that a profile is shown one ad in 24 hours."""
    blocked: Collection[str] = ()
    """Advertisers to leave out, beside those that the profile blocks."""
    bids: float = 0.25
    """Ads rank by score times bid to this power, so 0 ignores bids."""

    def __post_init__(self) -> None:
        # Read once, and before the broker is asked for anything.
        object.__setattr__(self, "where", parse_where(self.where))
        if self.cap is not None and not (isinstance(self.cap, Integral) and self.cap >= 1):
            raise InputError(f"the cap is {self.cap!r}; choose a whole number from 1, or None")
        if not 0 <= self.bids <= 1:
            raise InputError(f"the weight of bids is {self.bids!r}; choose a number from 0 to 1")

    def allowed(self, traits: Traits, profile: Profile, now: float) -> NDArray[np.bool_]:
        """For each slot, whether its dates, its advertiser and the cap let its ad be shown now."""
        allowed = np.ones(traits.count, np.bool_)
        if start := traits.terms.get("start"):
            allowed = allowed & ~(_numbers(start) > now)
        if end := traits.terms.get("end"):
            allowed = allowed & ~(_numbers(end) <= now)
        if advertiser := traits.terms.get("advertiser"):
            given = [self.blocked] if isinstance(self.blocked, str) else self.blocked
            blocked = profile.blocked | {advertiser_name(str(name)) for name in given}
            is_blocked = advertiser.matches(blocked - {""}, advertiser_name)
            allowed = allowed & ~is_blocked.take(advertiser.codes)
        cap = self.cap or math.inf
        spent = [ad for ad, times in profile.impressions(now).items() if times >= cap]
        return allowed & ~traits.marked(spent)

    def boosts(self, traits: Traits) -> NDArray[np.float64] | None:
        """For each slot, what its score is multiplied by. An ad with no bid has the usual one."""
        if "bid" not in traits.terms:
            return None
        with np.errstate(all="ignore"):
            bids = _numbers(traits.terms["bid"])
            if not (bids > 0).any():
                return None
            ratios = np.nan_to_num(bids / np.median(bids[bids > 0]), nan=1.0)
        return np.asarray(ratios.clip(1 / _BID_RATIO, _BID_RATIO) ** self.bids, np.float64)


def _numbers(term: Trait) -> NDArray[np.float64]:
    """A term's value in each slot, or NaN. Times are seconds since 1970."""
    return np.array([_number(cell) for cell in term.values], np.float64)[term.codes]


def _number(cell: Sequence[str]) -> float:
    try:
        number = float(cell[0])
    except (IndexError, ValueError):
        return math.nan
    return number if math.isfinite(number) else math.nan
