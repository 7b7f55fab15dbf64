"""The ledger without its HTTP server. It takes prices and batches, and produces a notice."""

import time
from collections.abc import Callable

from nearveil.ads.reporting import Notice
from nearveil.counting.ledger.billing import bill_waiting
from nearveil.counting.ledger.intake import open_batch, take_in
from nearveil.counting.ledger.lifts import click_lifts
from nearveil.counting.ledger.pacing import Pacer
from nearveil.counting.ledger.prices import PriceList, open_editions, record_prices
from nearveil.counting.ledger.store import HOUR, Store, day_at
from nearveil.counting.sealing import Opener, public_key
from nearveil.counting.wire import Batch

_NOTICE_SECONDS = 10
_NAMED_VERSIONS = 100


class Ledger:
    """Counts and bills batches. It is thread-safe. `clock` returns seconds since 1970."""

    def __init__(self, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.store, self._clock = store, clock
        with store.reading() as db:
            [(private,)] = db.execute("SELECT private_key FROM ledger")
        self.key, self._opener = public_key(private), Opener(private)
        self._pacer = Pacer()
        self._notice = Notice(self.key)
        self._notice_period: float | None = None
        self._lifts_hour: float | None = None

    def load(self, prices: PriceList, *, after_gap: bool = False) -> None:
        """Make these the current prices, and bill any reports that waited for them.

        `after_gap` means that the ledger was down, so it may have missed other versions.
        """
        today = day_at(self._clock())
        with self.store.writing() as db:
            record_prices(db, prices, today, after_gap)
            bill_waiting(db, bytes.fromhex(prices.version), today)
            self._notice_period = None

    def count(self, publisher: int, batch: Batch) -> None:
        """Count a batch unless it was counted before. The result is on disk when this returns."""
        opened = open_batch(batch, self._opener)
        with self.store.writing() as db:
            if take_in(db, publisher, opened, self._clock()):
                self._notice_period = None

    def notice(self) -> Notice:
        """Return the key, versions, pacing and click rates that relays pass to devices.

        The notice is cached for ten seconds, or until a budget runs out or prices change.
        """
        now = self._clock()
        with self.store.reading() as db:
            if self._notice_period != now // _NOTICE_SECONDS:
                is_due = self._lifts_hour != now // HOUR or not self._notice.lifts
                versions = [*open_editions(db, day_at(now))][:_NAMED_VERSIONS]
                self._notice = Notice(
                    self.key,
                    [version.hex() for version in versions],
                    self._pacer.shares(db, now),
                    click_lifts(db, day_at(now)) if is_due else self._notice.lifts,
                )
                self._notice_period, self._lifts_hour = now // _NOTICE_SECONDS, now // HOUR
            return self._notice
