"""Keeping each campaign within its budgets. An *account* is one campaign's money in one currency.

An account's spend includes what the catalogue says was spent elsewhere, since that counts toward
its budgets. So invoices are made from the `totals` table, and never from accounts.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from nearveil.catalog.deals import USUAL_CLICK_RATE, Deal
from nearveil.counting.ledger.money import EXACT, ZERO, written
from nearveil.counting.ledger.store import Database


class Charge(NamedTuple):
    billed: Decimal
    spends_the_rest: bool
    """Whether this charge used up a budget."""


def record_accounts(
    db: Database, deals: Sequence[Deal], ends: Mapping[str, float], today: int
) -> dict[tuple[str, str], int]:
    """Store the budgets that apply from today, and return the accounts by code and currency."""
    members = defaultdict(list)
    for deal in deals:
        if deal.campaign_code:
            members[deal.campaign_code, deal.currency or ""].append(deal)
    db.execute("UPDATE accounts SET is_listed = 0 WHERE is_listed")
    accounts = {}
    for (code, currency), own in members.items():
        prices, worths = zip(*map(_price_and_worth, own), strict=True)
        account = accounts[code, currency] = _account(db, code, currency)
        db.execute(
            """UPDATE accounts SET is_listed = 1, currency = max(currency, ?), ends = ?,
            top_price = ?, top_worth = ? WHERE account = ?""",
            [currency, ends.get(code), max(prices), max(worths), account],
        )
        budgets = own[0].budget, own[0].daily_budget
        stored = tuple(None if amount is None else written(amount) for amount in budgets)
        known = _budgets(db, account, today)
        if own[0].spent is not None:
            _carry_over(db, account, own[0].spent)
        if own[0].spent_today and not known:  # a later feed does not say which day it means
            row = today, account, written(own[0].spent_today)
            db.execute("INSERT INTO daily_spend VALUES (?, ?, ?)", row)
        if known != stored:
            db.execute("DELETE FROM budgets WHERE account = ? AND day >= ?", [account, today])
            db.execute("INSERT INTO budgets VALUES (?, ?, ?, ?)", [account, today, *stored])
    return accounts


def _account(db: Database, code: str, currency: str) -> int:
    """Return a campaign's account, and create it if it is new.

    A blank currency matches any other, so adding or dropping a currency does not reset a budget.
    """
    query = """SELECT account FROM accounts WHERE code = :code
        AND (currency = :currency OR '' IN (currency, :currency)) ORDER BY account DESC"""
    new = "INSERT INTO accounts (code, currency) VALUES (:code, :currency) RETURNING account"
    names = {"code": code, "currency": currency}
    return (db.execute(query, names).fetchall() or db.execute(new, names).fetchall())[0][0]


def _carry_over(db: Database, account: int, spent: Decimal) -> None:
    """Count the part of a catalogue's `spent` that this ledger did not bill.

    A feed's figure may include the ledger's own billing, but always lags behind it. So the account
    keeps the largest amount by which the figure has exceeded that billing. A figure lower than
    that amount is taken as a correction.
    """
    query = "SELECT spend, spent_elsewhere FROM accounts WHERE account = ?"
    spend, before = map(Decimal, db.execute(query, [account]).fetchone())
    billed = EXACT.subtract(spend, before)
    elsewhere = max(EXACT.subtract(spent, billed), before if spent >= before else ZERO)
    db.execute(
        "UPDATE accounts SET spend = ?, spent_elsewhere = ? WHERE account = ?",
        [written(EXACT.add(billed, elsewhere)), written(elsewhere), account],
    )


def _price_and_worth(deal: Deal) -> tuple[float, float]:
    """Return the cost of one billed event and the expected income of one impression, for pacing."""
    bid = float(deal.bid or 0)
    if deal.bid_type == "cpm":
        return bid / 1000, bid / 1000
    return bid, bid * float(USUAL_CLICK_RATE)


def charge(db: Database, account: int, day: int, today: int, cost: Decimal) -> Charge:
    """Bill as much of `cost` as fits both the total budget and the daily budget of `day`."""
    spend, spend_that_day = db.execute(
        """SELECT spend, (SELECT spend FROM daily_spend WHERE day = ? AND account = a.account)
        FROM accounts a WHERE account = ?""",
        [day, account],
    ).fetchone()
    budget, _ = _budgets(db, account, today) or (None, None)
    _, daily_budget = _budgets(db, account, day) or (None, None)
    room = [
        max(EXACT.subtract(Decimal(limit), Decimal(used or 0)), ZERO)
        for limit, used in ((budget, spend), (daily_budget, spend_that_day))
        if limit is not None
    ]
    billed = min([cost, *room])
    db.execute(
        """UPDATE accounts SET spend = exact_add(spend, ?), delivered = delivered + ?
        WHERE account = ?""",
        [written(billed), float(cost) if day == today else 0, account],
    )
    db.execute(
        """INSERT INTO daily_spend VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET spend = exact_add(spend, excluded.spend)""",
        [day, account, written(billed)],
    )
    return Charge(billed, billed > 0 and billed in room)


def _budgets(db: Database, account: int, day: int) -> tuple[str | None, str | None] | None:
    """Return the (total, daily) budgets at the end of `day`, or else the earliest known ones."""
    return db.execute(
        """SELECT budget, daily_budget FROM budgets WHERE account = :account
        ORDER BY day > :day, abs(day - :day) LIMIT 1""",
        {"account": account, "day": day},
    ).fetchone()
