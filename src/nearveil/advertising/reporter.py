"""A device's connection to its publisher's relay. It fetches the notice and sends reports."""

import hashlib
import os
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress

import msgspec

from nearveil import limits
from nearveil.ads.reporting import REPORT_BYTES, REPORTS_PATH, Event, Notice
from nearveil.advertising.unsent import Unsent
from nearveil.client.http.calls import is_private, server_url
from nearveil.client.http.transport import HttpTransport
from nearveil.core.files import replacing
from nearveil.core.home import cache_folder
from nearveil.counting.sealing import seal
from nearveil.counting.wire import fetch_notice
from nearveil.errors import BrokerError, InputError, MessageError, RelayWarning, UnavailableError
from nearveil.search.manifest import version_of
from nearveil.search.searcher.dialogue import Searcher, Wish
from nearveil.search.searcher.session import Outcome
from nearveil.search.wire.http import RELAY
from nearveil.search.wire.steps import GetManifest, Steps, Transport, Wait

FRESH_SECONDS = 2.0
STALE_SECONDS = 3600
"""How long the last notice stays in use while the relay is down."""
VOUCHING_PAUSES = (0, 0.25, 0.25, 0.5, 0.5, 0.5, 1, 1, 1)
"""The seconds to wait before each new fetch of a notice that lacks the broker's version."""
_TIMEOUT_SECONDS = 5.0


class Reporter:
    """Talks to one relay. It connects anew for each request, so connections reveal no timing."""

    def __init__(self, url: str, timeout: float, ca_file: str | os.PathLike[str] | None) -> None:
        self.url = server_url(url, RELAY)
        if not is_private(self.url):
            raise InputError("the network could forge the relay's notice; use its https:// URL")
        timeout = min(timeout, _TIMEOUT_SECONDS)
        self._relay = HttpTransport(url, timeout, ca_file=ca_file, cache=False, party=RELAY)
        name = hashlib.sha256(str(self.url).encode()).hexdigest()[:32]
        self._file = cache_folder(f"notices/{name}.json")
        self._notice, self._heard_at = self._stored()
        self._ask_at = 0.0
        self._unsent = Unsent(cache_folder(f"unsent/{name}"))
        self._sending = threading.Lock()

    def notice(self, fresh: bool = False) -> Notice:
        """Return the relay's notice. While the relay is down, return its last one for an hour."""
        if fresh or time.monotonic() >= self._ask_at or not self._notice:
            try:
                with closing(self._relay):
                    self._keep(fetch_notice(self._relay))
            except (BrokerError, MessageError):
                if fresh or not 0 <= time.time() - self._heard_at < STALE_SECONDS:
                    raise
            self._ask_at = time.monotonic() + FRESH_SECONDS
        assert self._notice
        return self._notice

    def report(self, events: Sequence[Event]) -> None:
        """Seal and send one request's events, and then any reports that were not accepted before.

        A failure raises no error. It stores the reports and issues a `RelayWarning`.
        """
        reports = b"".join(seal((self._notice or self.notice()).key, event) for event in events)
        with self._sending, closing(self._relay):
            try:
                self._post(reports)
                reports = b""
                self._send_unsent()
            except (BrokerError, MessageError) as error:
                if reports:
                    self._unsent.keep(events[0].version.hex(), reports)
                warning = f"the relay has not taken some reports, which go with the next: {error}"
                warnings.warn(warning, RelayWarning, stacklevel=3)

    def _send_unsent(self) -> None:
        """Resend the stored reports, except those for an index version that has been replaced.

        Those would stand out in their batch, and the broker knows who searched that version.
        """
        with self._unsent.taking() as parcels:
            listed = self.notice(fresh=True).versions if parcels else []
            self._post(b"".join(reports for version, reports in parcels if version in listed))

    def _post(self, reports: bytes) -> None:
        size = limits.REQUEST_REPORTS * REPORT_BYTES
        for start in range(0, len(reports), size):
            self._relay.call(REPORTS_PATH, reports[start : start + size], 0)

    def _keep(self, notice: Notice) -> None:
        self._notice, self._heard_at = notice, time.time()
        if self._file:
            with suppress(OSError):  # the copy only helps a later process through an outage
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with replacing(self._file, private=True) as file:
                    file.write(msgspec.json.encode(notice))

    def _stored(self) -> tuple[Notice | None, float]:
        if self._file:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                notice = msgspec.json.decode(self._file.read_bytes(), type=Notice)
                if time.time() - (heard_at := self._file.stat().st_mtime) < STALE_SECONDS:
                    return notice, heard_at
        return None, 0.0


class VouchedSearcher(Searcher):
    """Searches only the versions of the index that the relay lists, and parses no other."""

    def __init__(self, transport: Transport, reporter: Reporter) -> None:
        super().__init__(transport)
        self._reporter = reporter

    def search(
        self, wishes: Sequence[Wish], k: int, *, for_ads: bool = False
    ) -> Steps[list[Outcome]]:
        versions = self._reporter.notice().versions
        if (session := self.session) and session.version not in versions:
            self.session = None
        return (yield from super().search(wishes, k, for_ads=for_ads))

    def _manifest(self, fresh: bool) -> Steps[bytes]:
        manifest = yield GetManifest(fresh)
        if (version := version_of(manifest)) in self._reporter.notice().versions:
            return manifest
        if not fresh:
            return (yield from self._manifest(fresh=True))
        for pause in VOUCHING_PAUSES:
            yield Wait(pause)
            if version in self._reporter.notice(fresh=True).versions:
                return manifest
        raise UnavailableError(
            f"the relay at {self._reporter.url} does not vouch for version {version[:8]} of the "
            "broker's index; check that it is this broker's relay, or try again later"
        )
