"""How many reports the ledger can expect in the rest of the day."""

import math
from collections.abc import Sequence

from nearveil.counting.ledger.store import DAY, HOUR, Database, day_at

_HISTORY_DAYS = 7
_RECENT_HOURS = 1
_SHORTEST_SECONDS = 900
"""A new ledger assumes that its first batches took at least this long to fill."""


class Traffic:
    """A forecast: the past week's average for each hour, scaled to match the last hour or two.

    Until there is a whole day to learn from, every hour has the same forecast.
    """

    def __init__(self, db: Database, now: float) -> None:
        self._now, hour = now, int(now // HOUR)
        self.so_far, first = db.execute("SELECT total(reports), min(hour) FROM traffic").fetchone()
        """The number of reports ever received, except those that arrived on a later day."""
        query = "SELECT total(last_batch_size) FROM publishers WHERE last_day >= ?"
        self.in_batches = max(db.execute(query, [day_at(now) - 1]).fetchone()[0], 1)
        """The most reports that can be waiting at relays for their batches to fill."""
        first = max(hour if first is None else min(first, hour), hour - 24 * _HISTORY_DAYS)
        counts = dict(db.execute("SELECT hour, reports FROM traffic WHERE hour >= ?", [first]))
        self.guessed_since: float | None = None
        """When today's traffic began. It is None once there is a whole day to learn from."""
        if hour - first >= 24:
            past = [
                [counts.get(h, 0) for h in range(first, hour) if h % 24 == of] for of in range(24)
            ]
            self._usual: Sequence[float] = [sum(own) / len(own) for own in past]
        else:
            self.guessed_since = max(first * HOUR, day_at(now) * DAY)
            hours = max(now - first * HOUR, _SHORTEST_SECONDS) / HOUR
            self._usual = [(sum(counts.values()) + self.in_batches / 2) / hours] * 24
        since = max(first, hour - _RECENT_HOURS)
        recent = sum(counts.get(h, 0) for h in range(since, hour + 1))
        usual = self._usual_between(since * HOUR, max(now, first * HOUR + _SHORTEST_SECONDS))
        self._scale = (recent + self.in_batches) / (usual + self.in_batches)
        self._today = self._usual_between(now, (day_at(now) + 1) * DAY)

    def expected(self, until: float | None) -> float:
        """Return the reports expected from now to `until`, or to midnight if it is None."""
        return self._scale * (
            self._today if until is None else self._usual_between(self._now, until)
        )

    def _usual_between(self, start: float, end: float) -> float:
        start, end = start / HOUR, end / HOUR
        return sum(
            self._usual[hour % 24] * (min(end, hour + 1) - max(start, hour))
            for hour in range(math.floor(start), math.ceil(end))
        )
