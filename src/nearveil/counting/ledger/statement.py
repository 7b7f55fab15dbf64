"""The lines of a report or an invoice. Amounts in different currencies are never added together."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

from nearveil.counting.ledger import money
from nearveil.counting.ledger.outcomes import Outcome
from nearveil.counting.ledger.publishers import publisher_named
from nearveil.counting.ledger.store import Database, date_of, day_of
from nearveil.counting.ledger.sums import Sum, add_up
from nearveil.errors import InputError

NAMES = {
    "ad": ("ad", "title", "advertiser", "campaign", "bid_type", "bid"),
    "campaign": ("campaign", "advertiser"),
    "advertiser": ("advertiser",),
    "publisher": ("publisher",),
    "day": ("day",),
}
"""The fields that name a line in each grouping. Two advertisers may share a campaign's name."""


def fields_of(by: str) -> list[str]:
    """Return the fields that a line of this grouping has in JSON and CSV."""
    amounts = ["spend", "unbilled", *["due"] * (by == "advertiser")]
    return [*NAMES[by], "impressions", "clicks", "click_rate", *amounts, "currency"]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The part of the ledger to report on. Both days are included, and names match in any case."""

    since: date | None = None
    until: date | None = None
    advertiser: str | None = None
    campaign: str | None = None
    publisher: str | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise InputError(f"--since {self.since} is after --until {self.until}; swap them")

    @property
    def is_for_advertiser(self) -> bool:
        return self.advertiser is not None or self.campaign is not None


@dataclass(frozen=True)
class Line:
    impressions: int
    clicks: int
    spend: Decimal
    unbilled: Decimal
    """The cost of ads that were delivered after a budget had run out."""
    currency: str | None
    names: dict[str, Any] = field(default_factory=dict)
    due: Decimal | None = field(default=None, compare=False)
    """The spend in whole cents. Only an advertiser's line has it, so a bill is rounded once."""

    @property
    def click_rate(self) -> float | None:
        return self.clicks / self.impressions if self.impressions else None

    def as_dict(self) -> dict[str, Any]:
        """Return the names and the figures, with each amount as text."""
        return {
            name: money.written(v) if isinstance(v, Decimal) else v for name, v in self._fields()
        }

    def as_json(self) -> str:
        """Return a JSON object in which each amount is a number with all its digits."""
        pairs = (
            f'"{name}": {money.written(value) if isinstance(value, Decimal) else json.dumps(value)}'
            for name, value in self._fields()
        )
        return "{" + ", ".join(pairs) + "}"

    def _fields(self) -> list[tuple[str, Any]]:
        names = fields_of(next(iter(self.names)))
        return [(n, self.names[n] if n in self.names else getattr(self, n)) for n in names]


def sums(lines: Iterable[Line]) -> list[Line]:
    """Return the total of the lines in each currency."""
    by_currency = defaultdict(list)
    for line in lines:
        by_currency[line.currency].append(line)
    return [
        Line(
            sum(line.impressions for line in own),
            sum(line.clicks for line in own),
            money.total(line.spend for line in own),
            money.total(line.unbilled for line in own),
            currency,
            due=money.total(dues) if (dues := [n.due for n in own if n.due is not None]) else None,
        )
        for currency, own in sorted(by_currency.items(), key=lambda pair: pair[0] or "")
    ]


class Statement:
    """The totals of a selection, in any grouping.

    Use it inside one `Store.reading` block, so that all its figures agree while batches arrive.
    """

    def __init__(self, db: Database, selection: Selection) -> None:
        self._db, self.selection = db, selection
        publisher = selection.publisher
        self._scope = {
            "first": day_of(selection.since or date.min),
            "last": day_of(selection.until or date.max),
            "publisher": None if publisher is None else publisher_named(db, publisher),
        }
        self._deals = _chosen_deals(db, selection) if selection.is_for_advertiser else None

    def lines(self, by: str) -> list[Line]:
        """Return days in date order, and other lines by currency with the largest spend first."""
        currencies = {own.currency for own in self._sums["day"] if own.has_bid}
        # Ads with no bid cost nothing, so they join the lines of the only currency if there is one.
        free = currencies.pop() if len(currencies) == 1 else None
        groups = defaultdict(list)
        for own, names in self._named_sums(by):
            key = tuple(value for name, value in names.items() if name != "title")
            groups[key, own.currency if own.has_bid else free].append((own.figures, names))
        lines = [_line(members, currency) for (_, currency), members in groups.items()]
        if by == "advertiser":
            lines = [replace(own, due=money.payable(own.spend, own.currency)) for own in lines]
        if by != "day":
            lines.sort(key=lambda line: (line.spend, line.impressions), reverse=True)
            lines.sort(key=lambda line: line.currency or "")
        return lines

    def publishers(self) -> list[dict[str, Any]]:
        """Return each publisher with the outcomes of its reports, whichever ads they were for."""
        tallies = defaultdict[int, Counter[str]](Counter)
        for publisher, outcome, count in self._db.execute(
            """SELECT publisher, outcome, sum(reports) FROM outcomes
            WHERE day BETWEEN :first AND :last GROUP BY 1, 2
            UNION ALL SELECT publisher, 'waiting', sum(reports) FROM waiting
            WHERE day BETWEEN :first AND :last GROUP BY 1""",
            self._scope,
        ):
            tallies[publisher][outcome] = count
        return [
            {
                "publisher": name,
                "revoked": digest is None,
                "last_batch": last_day and date_of(last_day).isoformat(),
                **{str(outcome): tallies[number][outcome] for outcome in (*Outcome, "waiting")},
            }
            for number, name, digest, last_day in self._db.execute(
                """SELECT publisher, name, token_digest, last_day FROM publishers
                WHERE coalesce(publisher = :publisher, 1) ORDER BY name""",
                self._scope,
            )
        ]

    @cached_property
    def _sums(self) -> dict[str, list[Sum]]:
        return add_up(self._db, self._scope, self._deals)

    def _named_sums(self, by: str) -> Iterable[tuple[Sum, dict[str, Any]]]:
        if by == "day":
            return ((own, {by: date_of(own.key).isoformat()}) for own in self._sums[by])
        if by == "publisher":
            names = dict(self._db.execute("SELECT publisher, name FROM publishers"))
            return ((own, {by: names[own.key]}) for own in self._sums[by])
        pairs = zip(self._sums["deal"], self._deal_names, strict=True)
        return ((own, {name: names[name] for name in NAMES[by]}) for own, names in pairs)

    @cached_property
    def _deal_names(self) -> list[dict[str, Any]]:
        """The naming fields of each deal in `_sums`, in the same order."""
        folded = cache(_folded)
        advertisers = _usual_spellings(self._db, "advertiser")
        campaigns = _usual_spellings(self._db, "advertiser, campaign")
        return [
            {
                "ad": json.loads(id),
                "title": title,
                "advertiser": advertisers[folded(advertiser),],
                "campaign": campaigns[folded(advertiser), folded(campaign)],
                "bid_type": bid and bid_type,
                "bid": bid and Decimal(bid),
            }
            for id, title, advertiser, campaign, bid_type, bid in self._db.execute(
                """SELECT id, title, advertiser, campaign, bid_type, bid FROM deals
                WHERE deal IN (SELECT value FROM json_each(?)) ORDER BY deal""",
                [json.dumps([own.key for own in self._sums["deal"]])],
            )
        ]


def _line(members: Sequence[tuple[Any, dict[str, Any]]], currency: str | None) -> Line:
    """Add up (figures, names) pairs into one line.

    It takes the last pair's names, so that an ad has its latest title.
    """
    impressions, clicks, spend, unbilled = zip(*(figures for figures, _ in members), strict=True)
    amounts = money.total(spend), money.total(unbilled)
    return Line(sum(impressions), sum(clicks), *amounts, currency, members[-1][1])


def _chosen_deals(db: Database, selection: Selection) -> list[int]:
    """Return the numbers of the deals that belong to the selection's advertiser and campaign."""
    query = "SELECT advertiser, campaign, json_group_array(deal) FROM deals GROUP BY 1, 2"
    groups = db.execute(query).fetchall()
    for column, by in enumerate(["advertiser", "campaign"]):
        if (name := getattr(selection, by)) is not None:
            groups = [
                own for own in groups if own[column] and _folded(own[column]) == _folded(name)
            ]
            if not groups:
                whose = " for that advertiser" if column and selection.advertiser else ""
                raise InputError(
                    f"the ledger has no {by} {name!r:.80}{whose}; "
                    f"`--by {by}` lists those whose ads were shown"
                )
    if len({_folded(advertiser) for advertiser, _, _ in groups}) > 1:
        raise InputError(
            f"several advertisers have a campaign {selection.campaign!r:.80}; give --advertiser too"
        )
    return [deal for _, _, deals in groups for deal in json.loads(deals)]


def _folded(name: str | None) -> str:
    """Return a name without its case and spacing, which a catalogue also ignores."""
    return " ".join((name or "").lower().split())


def _usual_spellings(db: Database, columns: str) -> dict[tuple[str, ...], str | None]:
    """Map each `_folded` name to the spelling that most running ads use.

    The name is in the last of `columns`. One mistyped row of a feed should not change the name on
    an invoice.
    """
    rows = db.execute(
        f"""SELECT {columns} FROM deals GROUP BY {columns}
        ORDER BY sum(last_edition IS NULL), count(*), max(deal)"""
    )
    return {tuple(map(_folded, row)): row[-1] for row in rows}
