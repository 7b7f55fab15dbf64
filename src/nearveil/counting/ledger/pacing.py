"""Spreading budgets over the day.

A campaign's *share* is the chance that it takes part in a request. Its spend is about its share,
times the reports that come in, times a *yield* of its own. The pacer measures the yield, and sets
the share that would spend what is left on the traffic that is left.

The yield is measured against reports and not against the clock. So a batch that is late, or a quiet
night, does not look like a lack of demand. Floats are good enough here, since nothing is billed.
"""

from dataclasses import dataclass
from decimal import Decimal

from nearveil.counting.ledger.money import EXACT
from nearveil.counting.ledger.store import DAY, HOUR, Database, day_at
from nearveil.counting.ledger.traffic import Traffic

_HALF_LIFE = 6 * HOUR
_HURRY = 1.2
"""How much faster than evenly to spend, since what is left at midnight is lost."""
_PRIOR_EVENTS = 0.25
"""A new campaign is taken to win every place, with the weight of this many billed events."""
_LEAST_SHARE = 1e-4
_BRAKING, _HARDEST_BRAKE = 6, 0.2


@dataclass
class _Campaign:
    delivered: float
    """The cost of all its ads at the last step, billed or not."""
    share: float = 1
    reported_share: float = 1
    """The share under which the reports that now arrive were made."""
    recent_cost: float = 0
    recent_chances: float = 0
    """Recent reports, times the share under which they were made."""


class Pacer:
    """Its estimates are only in memory. After a restart it starts low, and learns them again."""

    def __init__(self) -> None:
        self._campaigns: dict[int, _Campaign] = {}
        self._time = self._reports = 0.0

    def shares(self, db: Database, now: float) -> dict[str, float]:
        """By campaign code, the shares that are below 1."""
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
    """Slow a campaign that is ahead of the clock. Both arguments are shares of the day's.

    A new ledger paces nothing before its first batch, and cannot foresee that traffic will rise.
    """
    return max(min(money_left / time_left, 1) ** _BRAKING, _HARDEST_BRAKE)


def _left_today(
    now: float, ends: float | None, budget: str | None, daily: str | None, spend: str, today: str
) -> float:
    """What a campaign should still spend today. A total budget is shared among its days left."""
    left = [] if daily is None else [_less(daily, today)]
    if budget is not None:
        days = max((ends - day_at(now) * DAY) / DAY, 1) if ends else 1
        left.append(_less(budget, spend) / days - float(today) * (1 - 1 / days))
    return min(left)


def _less(amount: str, spent: str) -> float:
    return float(EXACT.subtract(Decimal(amount), Decimal(spent)))
