"""Spreading budgets over the day.

A campaign's *share* is the chance that it takes part in a request. Its spend is roughly its share,
times the number of reports, times its *yield*: what it spends per report when it takes part. The
pacer measures the yield, and picks the share that would spend the remaining budget on the remaining
traffic.

The yield is measured per report and not per hour. So a late batch or a quiet night does not look
like a lack of demand. Floats are good enough here, since nothing is billed from them.
"""

from dataclasses import dataclass
from decimal import Decimal

from nearveil.counting.ledger.money import EXACT
from nearveil.counting.ledger.store import DAY, HOUR, Database, day_at
from nearveil.counting.ledger.traffic import Traffic

_HALF_LIFE = 6 * HOUR
_HURRY = 1.2
"""Campaigns spend this much faster than an even pace, since a day's leftover budget is lost."""
_PRIOR_EVENTS = 0.25
"""A new campaign is assumed to win every place. The guess weighs as much as this many events."""
_LEAST_SHARE = 1e-4
_BRAKING, _HARDEST_BRAKE = 6, 0.2


@dataclass
class _Campaign:
    """The pacer's estimates for one campaign."""

    delivered: float
    """The cost of all its ads at the last update, billed or not."""
    share: float = 1
    reported_share: float = 1
    """The share that applied when the reports now arriving were made."""
    recent_cost: float = 0
    recent_chances: float = 0
    """The number of recent reports, times the share that applied when they were made."""


class Pacer:
    """Sets each campaign's share. After a restart, shares start low while it learns the yields."""

    def __init__(self) -> None:
        self._campaigns: dict[int, _Campaign] = {}
        self._time = self._reports = 0.0

    def shares(self, db: Database, now: float) -> dict[str, float]:
        """Return the shares that are below 1, by campaign code."""
        traffic, today = Traffic(db, now), day_at(now)
        arrived, kept = traffic.so_far - self._reports, 0.5 ** (abs(now - self._time) / _HALF_LIFE)
        self._time, self._reports = now, traffic.so_far
        known, self._campaigns = self._campaigns, {}
        shares: dict[str, float] = {}
        for account, code, delivered, price, worth, ends, *money in db.execute(
            """SELECT a.account, code, delivered, top_price, top_worth, ends,
                budget, daily_budget, a.spend, coalesce(d.spend, 0)
            FROM accounts a JOIN budgets b ON b.account = a.account
                AND b.day = (SELECT max(day) FROM budgets WHERE account = a.account)
            LEFT JOIN daily_spend d ON d.account = a.account AND d.day = ?
            WHERE is_listed AND coalesce(budget, daily_budget) IS NOT NULL""",
            [today],
        ):
            own = self._campaigns[account] = known.get(account) or _Campaign(delivered)
            if account in known:
                caught_up = min(1, 2 * arrived / traffic.in_batches)
                own.reported_share += (own.share - own.reported_share) * caught_up
                own.recent_chances = own.recent_chances * kept + own.reported_share * arrived
                own.recent_cost = own.recent_cost * kept + delivered - own.delivered
                own.delivered = delivered
            ends = ends if ends and ends > now else None
            left = _left_today(now, ends, *money)
            if left <= 0 or not worth:
                own.share = float(left > 0)
            else:
                prior = _PRIOR_EVENTS * price
                own_yield = (own.recent_cost + prior) / (own.recent_chances + prior / worth)
                until = ends if ends and day_at(ends) == today else None
                reports = traffic.expected(until) / _HURRY + traffic.in_batches / 2
                share = left / (own_yield * reports)
                if traffic.guessed_since is not None:
                    end = until or (today + 1) * DAY
                    time_left = (end - now) / (end - traffic.guessed_since)
                    share *= _brake(left / (left + float(money[-1])), time_left)
                # Two digits are enough, and more would tell rivals more about a budget.
                own.share = float(f"{min(max(share, _LEAST_SHARE), 1):.2g}")
            if own.share < shares.get(code, 1):
                shares[code] = own.share
        return shares


def _brake(money_left: float, time_left: float) -> float:
    """Return a factor that slows a campaign which is spending its budget too early.

    The arguments are the fractions left of today's budget and of the day. Only a new ledger needs
    this: it paces nothing before its first batch, and cannot foresee that traffic will rise.
    """
    return max(min(money_left / time_left, 1) ** _BRAKING, _HARDEST_BRAKE)


def _left_today(
    now: float, ends: float | None, budget: str | None, daily: str | None, spend: str, today: str
) -> float:
    """Return what a campaign should still spend today. A total budget is split over its days."""
    left = [] if daily is None else [_less(daily, today)]
    if budget is not None:
        days = max((ends - day_at(now) * DAY) / DAY, 1) if ends else 1
        left.append(_less(budget, spend) / days - float(today) * (1 - 1 / days))
    return min(left)


def _less(amount: str, spent: str) -> float:
    return float(EXACT.subtract(Decimal(amount), Decimal(spent)))
