"""What each ad pays, exactly. Only the index's owner and the ledger ever see this."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

USUAL_CLICK_RATE = Decimal("0.005")
"""The clicks that an impression is taken to bring, so that bids for the two can be compared."""


@dataclass(frozen=True, kw_only=True)
class Deal:
    """One ad's price and its campaign's budgets. Ads with one code have the same budgets."""

    id: str | int
    title: str
    advertiser: str | None
    campaign: str | None
    """The campaign's name, as the catalogue spells it."""
    campaign_code: str | None
    """The campaign's name in the manifest. An ad or ad set with a budget has its own code."""
    bid_type: Literal["cpc", "cpm"]
    bid: Decimal | None
    """The price of one click, or of a thousand impressions. An ad with none is not billed."""
    currency: str | None
    budget: Decimal | None
    daily_budget: Decimal | None
    spent: Decimal | None = None
    """How much of the budget the catalogue says is gone."""
    spent_today: Decimal | None = None
    """Likewise, of the daily budget."""
    halted: bool = False
    """Whether it may not run. No honest device reports such an ad, so it is never billed."""
