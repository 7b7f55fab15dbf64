"""The exact price and budgets of an ad. Only the index's owner and the ledger see them."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

USUAL_CLICK_RATE = Decimal("0.005")
"""The assumed clicks per impression, which is used to compare CPC bids with CPM bids."""


@dataclass(frozen=True, kw_only=True)
class Deal:
    """One ad's bid and its campaign's budgets. Ads with the same `campaign_code` share budgets."""

    id: str | int
    title: str
    advertiser: str | None
    campaign: str | None
    """The campaign's name, as the catalogue spells it."""
    campaign_code: str | None
    """The campaign's code in the manifest. An ad or ad set with its own budget has its own code."""
    bid_type: Literal["cpc", "cpm"]
    bid: Decimal | None
    """The price of one click, or of a thousand impressions. An ad with no bid is not billed."""
    currency: str | None
    budget: Decimal | None
    daily_budget: Decimal | None
    spent: Decimal | None = None
    """How much of the total budget is already spent, according to the catalogue."""
    spent_today: Decimal | None = None
    """How much of the daily budget is already spent, according to the catalogue."""
    halted: bool = False
    """Whether the ad may not run. No honest device reports such an ad, so it is never billed."""
