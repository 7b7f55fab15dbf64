"""Reading the totals. Amounts in different currencies are never added together."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

from nearveil.counting.ledger import money
from nearveil.counting.ledger.billing import Outcome
from nearveil.counting.ledger.publishers import publisher_named
from nearveil.counting.ledger.store import Database, date_of, day_of
from nearveil.errors import InputError

NAMES = {
    "ad": ("ad", "title", "advertiser", "campaign"),
    "campaign": ("campaign", "advertiser"),
    "advertiser": ("advertiser",),
    "publisher": ("publisher",),
    "day": ("day",),
}
"""For each grouping, what names a line. Two advertisers may each have a campaign called Spring."""
FIGURES = "impressions", "clicks", "click_rate", "spend", "unbilled", "currency"

_COLUMNS = {"ad": "id", "publisher": "name"}
_GROUPS = {
    "ad": "ad, folded(advertiser), folded(campaign)",  # an id may pass to another payer
    "campaign": "folded(advertiser), folded(campaign)",
    "advertiser": "folded(advertiser)",
}
_CHOSEN = """totals JOIN deals USING (deal) JOIN publishers USING (publisher)
    WHERE day BETWEEN :first AND :last AND coalesce(publisher = :publisher, 1)
    AND (:advertisers IS NULL OR advertiser IN (SELECT value FROM json_each(:advertisers)))
    AND (:campaigns IS NULL OR campaign IN (SELECT value FROM json_each(:campaigns)))"""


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
            raise InputError(f"the first day, {self.since}, is after the last; swap them")

    @property
    def is_for_advertiser(self) -> bool:
        return self.advertiser is not None or self.campaign is not None


@dataclass(frozen=True)
class Line:
    impressions: int
    clicks: int
    spend: Decimal
    unbilled: Decimal
    """What the ads would have cost beyond their budgets."""
    currency: str | None
    names: dict[str, Any] = field(default_factory=dict)

    @property
    def click_rate(self) -> float | None:
        return self.clicks / self.impressions if self.impressions else None

    def as_dict(self) -> dict[str, Any]:
        """The names and the figures, with the amounts as text."""
        return self.names | {name: getattr(self, name) for name in FIGURES} | self._amounts()

    def as_json(self) -> str:
        """The same, with each amount as a number that has all its digits."""
        values = {name: json.dumps(value) for name, value in self.as_dict().items()}
        pairs = (f'"{name}": {value}' for name, value in (values | self._amounts()).items())
        return "{" + ", ".join(pairs) + "}"

    def _amounts(self) -> dict[str, str]:
        return {"spend": money.written(self.spend), "unbilled": money.written(self.unbilled)}


def sums(lines: Iterable[Line]) -> list[Line]:
    """The total of the lines in each currency."""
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
        )
        for currency, own in sorted(by_currency.items(), key=lambda pair: pair[0] or "")
    ]


class Statement:
    """Use it within one `Store.reading`, so that all its groupings agree while batches arrive."""

    def __init__(self, db: Database, selection: Selection) -> None:
        self._db, self.selection = db, selection
        db.create_function("folded", 1, _folded, deterministic=True)
        publisher = selection.publisher
        self._chosen: dict[str, Any] = {
            "first": day_of(selection.since or date.min),
            "last": day_of(selection.until or date.max),
            "publisher": None if publisher is None else publisher_named(db, publisher),
            "advertisers": self._spellings("advertiser", selection.advertiser),
            "campaigns": self._spellings("campaign", selection.campaign),
        }
        if selection.campaign is not None and selection.advertiser is None:
            self._refuse_shared_name()
        query = f"SELECT DISTINCT currency FROM {_CHOSEN} AND bid IS NOT NULL"
        currencies = db.execute(query, self._chosen).fetchall()
        # Ads with no bid cost nothing in any currency, so they need no lines apart.
        self._chosen["free"] = currencies[0][0] if len(currencies) == 1 else None
        self._usual = _usual_spellings(db, "advertiser") | _usual_spellings(
            db, "advertiser, campaign"
        )

    def lines(self, by: str) -> list[Line]:
        """Days in their order, and other lines with the greatest spend of each currency first."""
        columns = [_COLUMNS.get(name, name) for name in NAMES[by]]
        # With `max`, SQLite takes an ad's title from its latest deal.
        rows = self._db.execute(
            f"""SELECT max(deal), sum(impressions), sum(clicks), exact_sum(spend),
                exact_sum(unbilled), iif(bid IS NULL, :free, currency) AS unit, {", ".join(columns)}
            FROM {_CHOSEN} GROUP BY {_GROUPS.get(by, by)}, unit""",
            self._chosen,
        )
        lines = [
            Line(shown, clicks, Decimal(spend), Decimal(unbilled), currency, self._named(by, names))
            for _, shown, clicks, spend, unbilled, currency, *names in rows
        ]
        if by != "day":
            lines.sort(key=lambda line: (line.spend, line.impressions), reverse=True)
            lines.sort(key=lambda line: line.currency or "")
        return lines

    def publishers(self) -> list[dict[str, Any]]:
        """Each publisher, with what became of the reports that it sent, for every advertiser."""
        tallies = defaultdict[int, Counter[str]](Counter)
        for publisher, outcome, count in self._db.execute(
            """SELECT publisher, outcome, sum(reports) FROM outcomes
            WHERE day BETWEEN :first AND :last GROUP BY 1, 2
            UNION ALL SELECT publisher, 'waiting', sum(reports) FROM waiting
            WHERE day BETWEEN :first AND :last GROUP BY 1""",
            self._chosen,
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
                self._chosen,
            )
        ]

    def _named(self, by: str, values: Sequence[Any]) -> dict[str, Any]:
        names = dict(zip(NAMES[by], values, strict=True))
        if by == "ad":
            names["ad"] = json.loads(names["ad"])
        elif by == "day":
            names["day"] = date_of(names["day"]).isoformat()
        owner = _folded(names.get("advertiser"))
        if "advertiser" in names:
            names["advertiser"] = self._usual[(owner,)]
        if "campaign" in names:
            names["campaign"] = self._usual[owner, _folded(names["campaign"])]
        return names

    def _spellings(self, column: str, name: str | None) -> str | None:
        """The ways in which catalogues have written a name, as a JSON list."""
        if name is None:
            return None
        known = self._db.execute(f"SELECT DISTINCT {column} FROM deals WHERE {column} NOT NULL")
        if not (found := [own for (own,) in known if _folded(own) == _folded(name)]):
            raise InputError(
                f"the ledger has no {column} {name!r:.80}; `--by {column}` shows those with ads"
            )
        return json.dumps(found)

    def _refuse_shared_name(self) -> None:
        owners = self._db.execute(
            """SELECT DISTINCT advertiser FROM deals
            WHERE campaign IN (SELECT value FROM json_each(:campaigns))""",
            self._chosen,
        )
        if len({_folded(owner) for (owner,) in owners}) > 1:
            raise InputError(
                f"several advertisers have a campaign {self.selection.campaign!r:.80}; "
                "give --advertiser (advertiser=) too"
            )


def _folded(name: str | None) -> str:
    """As in a catalogue, names that differ only in case or spacing are the same."""
    return " ".join((name or "").lower().split())


def _usual_spellings(db: Database, columns: str) -> dict[tuple[str, ...], str | None]:
    """By folded names, how most running ads spell the last, so that no stray row names a bill."""
    rows = db.execute(
        f"""SELECT {columns} FROM deals GROUP BY {columns}
        ORDER BY sum(last_edition IS NULL), count(*), max(deal)"""
    )
    return {tuple(map(_folded, row)): row[-1] for row in rows}
