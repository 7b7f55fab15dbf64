"""Watches an index file, and switches the broker to each new version of it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nearveil.core.files import stamp_of
from nearveil.errors import InputError, NearveilError
from nearveil.search.broker import Broker
from nearveil.search.index import Index
from nearveil.web.metrics import Metrics

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 5


class IndexFile:
    """An index file that a broker serves.

    Changes are found by polling, which notices a rename, a copy and a moved symbolic link alike, on
    any file system.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened: tuple[int, ...] | None = None
        self._asked = False

    def open(self) -> Index:
        # The stamp is taken before the file is read, so that a change meanwhile is not missed.
        self._opened, self._asked = stamp_of(self._path), False
        return Index.open(self._path)

    def reload_soon(self) -> None:
        """Ask for the file to be read again at the next poll. A signal handler may call this."""
        self._asked = True

    @contextmanager
    def followed_by(
        self, broker: Broker, metrics: Metrics, report: Callable[[str], None]
    ) -> Iterator[None]:
        stopped = threading.Event()

        def follow() -> None:
            stamp, retry_at = self._opened, None
            while not stopped.wait(_POLL_SECONDS):
                earlier, stamp = stamp, stamp_of(self._path)
                settled = stamp == earlier  # or else a copy is still under way
                due = retry_at is not None and time.monotonic() > retry_at
                if self._asked or (settled and (stamp != self._opened or due)):
                    again = self._reload(broker, metrics, report)
                    retry_at = time.monotonic() + _RETRY_SECONDS if again else None

        threading.Thread(target=follow, name="nearveil-watch", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _reload(self, broker: Broker, metrics: Metrics, report: Callable[[str], None]) -> bool:
        """Switch to the file's version. Return True if that failed and a retry might work."""
        try:
            index = self.open()
            is_new = index.version != broker.index.version
            if is_new:
                broker.switch(index)
        except Exception as error:  # whatever it is, the old version and this thread must go on
            metrics.reloads.labels("failed").inc()
            metrics.stale.set(1)
            cause = str(error) if isinstance(error, NearveilError) else repr(error)
            report(f"Still serving version {broker.index.version[:8]}: {cause}")
            return not isinstance(error, InputError)
        metrics.reloads.labels("switched" if is_new else "unchanged").inc()
        metrics.stale.set(0)
        news = "Switched to" if is_new else "The file still holds"
        report(f"{news} version {index.version[:8]}, of {index.report.items:,} items")
        return False
