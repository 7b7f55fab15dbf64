"""Adding up the `totals` table by deal, by publisher and by day, in one pass.

A year can hold millions of rows. SQLite would sort them once for each grouping, and call Python for
each exact amount. So it hands over a day at a time, in the table's own order, and NumPy adds.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal, localcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nearveil.counting.ledger.money import EXACT, ZERO
from nearveil.counting.ledger.store import Database

# All the aggregates of a query meet the rows in the same order, so the lists line up.
_DAYS = """SELECT day, group_concat(publisher), group_concat(deal), group_concat(impressions),
        group_concat(clicks), group_concat(spend), group_concat(unbilled)
    FROM totals WHERE day BETWEEN :first AND :last AND coalesce(publisher = :publisher, 1)
    AND (:deals IS NULL OR deal IN (SELECT value FROM json_each(:deals))) GROUP BY day"""
_CACHED_AMOUNTS = 100_000


class Sum(NamedTuple):
    """The figures of one deal, publisher or day, in one currency."""

    key: int
    """The number of the deal, the publisher or the day."""
    has_bid: bool
    currency: str | None
    figures: tuple[int, int, Decimal, Decimal]
    """The impressions, clicks, spend and unbilled cost."""


class _Accumulator:
    """Four running figures for each number below `size`."""

    def __init__(self, size: int) -> None:
        self._columns = [np.full(size, zero) for zero in (np.int64(0), np.int64(0), ZERO, ZERO)]

    def add(self, keys: np.ndarray, figures: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        for column, (rows, values) in zip(self._columns, figures, strict=True):
            np.add.at(column, keys[rows], values)

    def filled(self) -> Iterator[tuple[int, Any]]:
        keys = np.flatnonzero(self._columns[0] + self._columns[1])
        figures = zip(*(column[keys].tolist() for column in self._columns), strict=True)
        return zip(keys.tolist(), figures, strict=True)


def add_up(
    db: Database, scope: Mapping[str, int | None], deals: Sequence[int] | None
) -> dict[str, list[Sum]]:
    """Return the sums by "deal", "publisher" and "day".

    `scope` gives the "first" and "last" days and the "publisher". A publisher of None means every
    publisher, and `deals` of None means every deal.
    """
    units, unit_of = _units(db)
    [(last_publisher,)] = db.execute("SELECT coalesce(max(publisher), 0) FROM publishers")
    by_deal = _Accumulator(len(unit_of))
    by_publisher = _Accumulator((last_publisher + 1) * len(units))
    days, parse = list[Sum](), lru_cache(_CACHED_AMOUNTS)(Decimal)
    chosen = {**scope, "deals": None if deals is None else json.dumps(deals)}
    with localcontext(EXACT):
        for day, *lists, spend, unbilled in db.execute(_DAYS, chosen):
            publisher, deal, *counts = map(_integers, lists)
            amounts = (np.fromiter(map(parse, t.split(",")), object) for t in (spend, unbilled))
            # Most amounts are zero, and a Decimal is slow to add.
            figures = [(rows := np.flatnonzero(own), own[rows]) for own in (*counts, *amounts)]
            by_deal.add(deal, figures)
            by_publisher.add(publisher * len(units) + unit_of[deal], figures)
            (by_unit := _Accumulator(len(units))).add(unit_of[deal], figures)
            days += [Sum(day, *units[unit], own) for unit, own in by_unit.filled()]
    pairs = [(divmod(key, len(units)), own) for key, own in by_publisher.filled()]
    return {
        "deal": [Sum(deal, *units[int(unit_of[deal])], own) for deal, own in by_deal.filled()],
        "publisher": [Sum(publisher, *units[unit], own) for (publisher, unit), own in pairs],
        "day": days,
    }


def _units(db: Database) -> tuple[list[tuple[bool, str | None]], np.ndarray]:
    """Return each distinct (has a bid, currency) pair, and an array of each deal's pair number."""
    [(last_deal,)] = db.execute("SELECT coalesce(max(deal), 0) FROM deals")
    units, unit_of = list[tuple[bool, str | None]](), np.zeros(last_deal + 1, np.int64)
    query = "SELECT bid IS NOT NULL, currency, group_concat(deal) FROM deals GROUP BY 1, 2"
    for has_bid, currency, deals in db.execute(query):
        unit_of[_integers(deals)] = len(units)
        units.append((bool(has_bid), currency))
    return units, unit_of


def _integers(text: str) -> np.ndarray:
    return np.fromstring(text, np.int64, sep=",")
