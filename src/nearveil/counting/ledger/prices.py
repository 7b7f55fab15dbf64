"""What each ad paid in each version of the index.

An *edition* is one load of the index by the ledger. A *deal* is one ad's terms, such as its bid,
over a range of editions. So a new edition stores only the ads whose terms have changed.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from nearveil import limits
from nearveil.ads.reporting import Kind, ad_key
from nearveil.catalog.deals import Deal
from nearveil.counting.ledger.accounts import record_accounts
from nearveil.counting.ledger.money import EXACT, ZERO, written
from nearveil.counting.ledger.store import Database

_TERMS = "id, title, advertiser, campaign, account, bid_type, bid, currency"


@dataclass(frozen=True)
class PriceList:
    """The part of one version of an index that the ledger needs."""

    version: str
    deals: Sequence[Deal]
    ends: Mapping[str, float] = field(default_factory=dict)
    """When each campaign's last ad stops, in seconds since 1970, by code. Some never stop."""


class Price(NamedTuple):
    deal: int
    account: int | None
    amount: Decimal
    """What one event costs."""


def record_prices(db: Database, prices: PriceList, today: int, after_gap: bool) -> None:
    """Make these the current prices. `after_gap` means the ledger may have missed versions."""
    accounts = record_accounts(db, prices.deals, prices.ends, today)
    new = {ad_key(deal.id): _terms(deal, accounts) for deal in prices.deals if not deal.halted}
    ended = []
    for row in db.execute(f"SELECT deal, ad, {_TERMS} FROM deals WHERE last_edition IS NULL"):
        if new.get(row[1]) == row[2:]:
            del new[row[1]]
        else:
            ended.append(row[0])
    version = bytes.fromhex(prices.version)
    query = "SELECT edition, version FROM editions ORDER BY edition DESC LIMIT 1"
    last, last_version = db.execute(query).fetchone() or (0, None)
    if version == last_version and not new and not ended:
        return
    edition = last + 1, version, today, after_gap and last > 0
    db.execute("INSERT INTO editions VALUES (?, ?, ?, ?)", edition)
    db.executemany("UPDATE deals SET last_edition = ? WHERE deal = ?", ((last, d) for d in ended))
    db.executemany(
        f"INSERT INTO deals (ad, first_edition, {_TERMS}) VALUES ({', '.join('?' * 10)})",
        ((ad, last + 1, *terms) for ad, terms in new.items()),
    )


def _terms(deal: Deal, accounts: Mapping[tuple[str, str], int]) -> tuple[Any, ...]:
    return (
        json.dumps(deal.id),
        deal.title,
        deal.advertiser,
        deal.campaign,
        accounts.get((deal.campaign_code or "", deal.currency or "")),
        deal.bid_type,
        None if deal.bid is None else written(deal.bid),
        deal.currency,
    )


def open_editions(db: Database, day: int) -> dict[bytes, int]:
    """Return the versions that can be billed on `day`, newest first, with their latest editions."""
    editions: dict[bytes, int] = {}
    newest_first = "SELECT edition, version, day FROM editions ORDER BY edition DESC"
    for edition, version, loaded in db.execute(newest_first):
        editions.setdefault(version, edition)
        if loaded < day - limits.LEDGER_DAYS:  # any earlier one had been replaced by then
            break
    return editions


def is_known(db: Database, version: bytes) -> bool:
    return bool(db.execute("SELECT 1 FROM editions WHERE version = ?", [version]).fetchone())


def editions_around_gaps(db: Database, day: int) -> list[int]:
    """Return the editions just before and after each outage of the ledger that covers `day`.

    The day after an outage counts too, since a batch may fill a day after its reports were made.
    """
    pairs = db.execute(
        """SELECT earlier.edition, later.edition FROM editions later
        JOIN editions earlier ON earlier.edition = later.edition - 1
        WHERE later.after_gap AND ? BETWEEN earlier.day AND later.day + 1""",
        [day],
    )
    return [edition for pair in pairs for edition in pair]


def price_in(db: Database, edition: int, ad: bytes, kind: int) -> Price | None:
    """Return the price of an impression or a click, or None if the ad did not run in `edition`."""
    row = db.execute(
        """SELECT last_edition, deal, account, bid_type, bid FROM deals
        WHERE ad = ? AND first_edition <= ? ORDER BY first_edition DESC LIMIT 1""",
        [ad, edition],
    ).fetchone()
    if row is None or (row[0] or edition) < edition:
        return None
    _, deal, account, bid_type, bid = row
    amount = Decimal(bid or 0)
    if bid_type == "cpm":
        return Price(deal, account, EXACT.scaleb(amount, -3) if kind == Kind.IMPRESSION else ZERO)
    return Price(deal, account, amount if kind == Kind.CLICK else ZERO)
