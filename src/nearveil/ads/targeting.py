"""The rules that decide which ads may be shown, and how much their bids count.

The rules run on the device, over the per-ad fields in the broker's manifest. That manifest is not
trusted, and an error that only some rules raised would show the broker that they were in use. So a
value that cannot be read counts as blank, and a rule does the same work whether it is on or off.
"""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from nearveil.ads.profile import Profile, advertiser_name
from nearveil.ads.reporting import Notice
from nearveil.errors import InputError
from nearveil.search.wire.conditions import Where, parse_where
from nearveil.search.wire.traits import Trait, Traits

_WORTH_RATIO = 100
"""An ad's worth is clipped to this many times above or below the usual worth."""
_TIE = 0.002
"""The mean share by which a request raises each score at random, so that equal ads take turns.

The shares are exponential. Were they uniform, the best few of many would lie so close together
that rounding would decide among them.
"""


@dataclass(frozen=True, kw_only=True)
class Targeting:
    """The rules for one request for ads. They never leave the device."""

    where: Where = None
    """Conditions such as "country=de" and "price<50", on fields built with --filter."""
    distinct: str | bool = True
    """A field in which the ads must all differ. True means the index's --distinct field, if any."""
    cap: int | None = None
    """The most times that a profile is shown one ad in 24 hours."""
    blocked: Collection[str] = ()
    """Advertisers to leave out, beside those that the profile blocks."""
    bids: float = 0.25
    """Ads rank by score times expected revenue to this power, so 0 ignores bids."""
    notice: Notice | None = None
    """The relay's notice, which gives each campaign's pacing and each ad's click rate."""

    def __post_init__(self) -> None:
        # The filter is parsed once, and before the broker is asked for anything.
        object.__setattr__(self, "where", parse_where(self.where))
        if self.cap is not None and not (isinstance(self.cap, Integral) and self.cap >= 1):
            raise InputError(f"the cap is {self.cap!r}; choose a whole number from 1, or None")
        if not 0 <= self.bids <= 1:
            raise InputError(f"the weight of bids is {self.bids!r}; choose a number from 0 to 1")

    def allowed(self, traits: Traits, profile: Profile, now: float) -> NDArray[np.bool_]:
        """Return, for each ad in the index, whether its terms, pacing and these rules allow it."""
        allowed = np.ones(traits.count, np.bool_)
        if halted := traits.terms.get("halted"):
            allowed = allowed & (halted.codes == 0)
        if campaigns := traits.terms.get("campaign"):
            allowed = allowed & self._takes_part(campaigns)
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

    def boosts(self, traits: Traits) -> NDArray[np.float64]:
        """Return the factor for each ad's score. An ad with no bid has the usual worth."""
        worth = np.ones(traits.count)
        with np.errstate(all="ignore"):
            if term := traits.terms.get("worth"):
                worth = _numbers(term)
            if (kinds := traits.terms.get("bid_type")) and self.notice:
                pays_by_click = kinds.matches(["cpc"]).take(kinds.codes)
                worth = worth * traits.by_mark(self.notice.lifts) ** pays_by_click
            worth = np.nan_to_num(worth, nan=1.0).clip(1 / _WORTH_RATIO, _WORTH_RATIO)
        luck = 1 - _TIE * np.log1p(-_draws(traits.count))
        return np.asarray(worth**self.bids * luck, np.float64)

    def _takes_part(self, campaigns: Trait) -> NDArray[np.bool_]:
        """Draw once for each campaign, so that having more ads does not raise its chance."""
        pacing = self.notice.pacing if self.notice else {}
        chances = np.array([pacing.get(code[0], 1) if code else 1 for code in campaigns.values])
        return (_draws(len(chances)) < chances).take(campaigns.codes)


def _draws(count: int) -> NDArray[np.float64]:
    """Return uniform numbers in [0, 1) without numpy.random, which a browser must download."""
    return np.frombuffer(os.urandom(4 * count), np.uint32) / 2**32


def _numbers(term: Trait) -> NDArray[np.float64]:
    """Return a term's value for each ad, or NaN. Times are seconds since 1970."""
    return np.array([_number(cell) for cell in term.values], np.float64)[term.codes]


def _number(cell: Sequence[str]) -> float:
    try:
        number = float(cell[0])
    except (IndexError, ValueError):
        return math.nan
    return number if math.isfinite(number) else math.nan
