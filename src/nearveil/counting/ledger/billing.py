"""Pricing a batch's events and adding them to the totals, inside the caller's transaction."""

from collections import Counter
from collections.abc import Mapping

from nearveil.ads.reporting import Kind
from nearveil.counting.ledger.accounts import Charge, charge
from nearveil.counting.ledger.money import EXACT, written
from nearveil.counting.ledger.outcomes import Outcome
from nearveil.counting.ledger.prices import (
    Price,
    editions_around_gaps,
    is_known,
    open_editions,
    price_in,
)
from nearveil.counting.ledger.store import Database

Events = Mapping[tuple[bytes, bytes, int], int]
"""The number of reports for each (index version, ad, kind of event)."""


class Posting:
    """Records the reports that one publisher sent for one day."""

    def __init__(self, db: Database, publisher: int, day: int, today: int) -> None:
        self._db, self._publisher, self._day, self._today = db, publisher, day, today
        self.spent_a_budget = False

    def enter(self, events: Events, others: Mapping[Outcome, int]) -> None:
        """Bill `events` and tally their outcomes. `others` counts reports that are only tallied."""
        db, outcomes = self._db, Counter(others)
        editions, around_gaps = open_editions(db, self._day), editions_around_gaps(db, self._day)
        for (version, ad, kind), count in events.items():
            is_new = version not in editions and not is_known(db, version)
            if version in editions:
                price, outcome = price_in(db, editions[version], ad, kind), Outcome.COUNTED
            else:
                # The ledger missed this version, so it charges the lowest neighbouring price.
                near = filter(None, (price_in(db, e, ad, kind) for e in around_gaps if is_new))
                price = min(near, key=lambda price: price.amount, default=None)
                outcome = Outcome.ESTIMATED
            outcomes[outcome if price else Outcome.UNKNOWN] += count
            if price:
                self._bill(price, kind, count)
            elif is_new:
                self._hold(version, ad, kind, count)
        db.executemany(
            """INSERT INTO outcomes VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET reports = reports + excluded.reports""",
            ((self._day, self._publisher, name, count) for name, count in outcomes.items()),
        )

    def _bill(self, price: Price, kind: int, count: int) -> None:
        cost = EXACT.multiply(price.amount, count)
        made = Charge(cost, False)
        if cost and price.account:
            made = charge(self._db, price.account, self._day, self._today, cost)
        self.spent_a_budget |= made.spends_the_rest
        counts = (count, 0) if kind == Kind.IMPRESSION else (0, count)
        amounts = written(made.billed), written(EXACT.subtract(cost, made.billed))
        self._db.execute(
            """INSERT INTO totals VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
            impressions = impressions + excluded.impressions, clicks = clicks + excluded.clicks,
            spend = exact_add(spend, excluded.spend),
            unbilled = exact_add(unbilled, excluded.unbilled)""",
            [self._day, self._publisher, price.deal, *counts, *amounts],
        )

    def _hold(self, version: bytes, ad: bytes, kind: int, count: int) -> None:
        self._db.execute(
            """INSERT INTO waiting VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET reports = reports + excluded.reports""",
            [self._day, self._publisher, version, ad, kind, count],
        )


def bill_waiting(db: Database, version: bytes, today: int) -> None:
    """Bill the reports that arrived before `version` was loaded, each on its original day."""
    held: dict[tuple[int, int], dict[tuple[bytes, bytes, int], int]] = {}
    for day, publisher, ad, kind, count in db.execute(
        "DELETE FROM waiting WHERE version = ? RETURNING day, publisher, ad, kind, reports",
        [version],
    ):
        held.setdefault((day, publisher), {})[version, ad, kind] = count
    for (day, publisher), events in sorted(held.items()):
        no_longer_unknown = {Outcome.UNKNOWN: -sum(events.values())}
        Posting(db, publisher, day, today).enter(events, no_longer_unknown)
