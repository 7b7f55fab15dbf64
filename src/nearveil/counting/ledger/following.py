"""Keeping the ledger's prices in step with an index file, as `update` replaces it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nearveil.core.files import stamp_of
from nearveil.counting.ledger.index_file import read_prices
from nearveil.counting.ledger.ledger import Ledger
from nearveil.counting.ledger.store import Store
from nearveil.errors import NearveilError

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 5


class Follower:
    """Opens a ledger, and loads the prices of an index file into it whenever the file changes."""

    def __init__(self, index: Path, path: Path, tell: Callable[[str], None]) -> None:
        self._index, self.tell, self._lock = index, tell, threading.Lock()
        self._stamp, prices = stamp_of(index), read_prices(index)  # a bad index makes no ledger
        self._failure: str | None = None
        self._failed_at = 0.0
        self.ledger = Ledger(Store(path, create=True))
        self.ledger.load(prices, after_gap=True)
        self.version, self.ads = prices.version, len(prices.deals)

    def catch_up(self) -> None:
        """Load the file if it has changed. If it cannot be read, the prices stay as they are."""
        with self._lock:
            stamp = stamp_of(self._index)
            is_due = self._failure and time.monotonic() > self._failed_at + _RETRY_SECONDS
            if stamp == self._stamp and not is_due:
                return
            self._stamp = stamp
            try:
                prices = read_prices(self._index)
                self.ledger.load(prices)
            except Exception as error:  # whatever it is, counting must go on
                cause = str(error) if isinstance(error, NearveilError) else repr(error)
                if cause != self._failure:
                    self.tell(f"Still pricing by version {self.version[:8]}: {cause}")
                self._failure, self._failed_at = cause, time.monotonic()
                return
            self.version, self.ads, self._failure = prices.version, len(prices.deals), None
            self.tell(f"Pricing by version {self.version[:8]}, which has {self.ads:,} ads")


@contextmanager
def following(index: Path, path: Path, tell: Callable[[str], None]) -> Iterator[Follower]:
    """Open or create the ledger at `path`, and load new versions of the index in the background.

    `tell` is called with a line for the operator each time a version loads or fails to load.
    """
    follower, stopped = Follower(index, path, tell), threading.Event()

    def poll() -> None:
        while not stopped.wait(_POLL_SECONDS):
            follower.catch_up()

    thread = threading.Thread(target=poll, name="nearveil-prices", daemon=True)
    with follower.ledger.store:
        thread.start()
        try:
            yield follower
        finally:
            stopped.set()
            thread.join()
