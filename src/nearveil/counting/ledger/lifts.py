"""Click rates for devices to rank by. They are public, so they are rounded coarsely.

An ad's *lift* is its click rate divided by the usual rate.
"""

import json
import math
from collections import Counter

from nearveil.catalog.deals import USUAL_CLICK_RATE
from nearveil.counting.ledger.store import Database
from nearveil.search.wire.traits import marks_of

_DAYS = 14
_LEAST_IMPRESSIONS = 1_000
_PRIOR_CLICKS = 5
"""Each ad starts as if it had earned this many clicks at the usual rate."""
_STEPS_PER_DOUBLING = 2
_MOST_DOUBLINGS = 3
_MOST_LIFTS = 2_000
"""The most ads that have a lift. Every device downloads the lifts, so only the most shown do."""


def click_lifts(db: Database, today: int) -> dict[int, float]:
    """Return the recent lifts of ads that pay for clicks, by mark (a 16-bit hash of the id)."""
    rows = db.execute(
        """SELECT id, sum(impressions), sum(clicks) FROM totals JOIN deals USING (deal)
        WHERE day > ? AND bid_type = 'cpc' GROUP BY id HAVING sum(impressions) >= ?""",
        [today - _DAYS, _LEAST_IMPRESSIONS],
    ).fetchall()
    impressions, clicks = Counter[int](), Counter[int]()
    marks = marks_of(json.loads(row[0]) for row in rows).tolist()
    for mark, (_, shown, clicked) in zip(marks, rows, strict=True):  # ads may share a mark
        impressions[mark] += shown
        clicks[mark] += clicked
    lifts = {}
    for mark, shown in impressions.most_common(_MOST_LIFTS):
        lift = (clicks[mark] + _PRIOR_CLICKS) / (shown * float(USUAL_CLICK_RATE) + _PRIOR_CLICKS)
        doublings = round(math.log2(lift) * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING
        if doublings:
            lifts[mark] = round(2 ** max(-_MOST_DOUBLINGS, min(doublings, _MOST_DOUBLINGS)), 3)
    return dict(sorted(lifts.items()))  # their order must not tell which ad is shown most
