"""The relay's two background jobs: tracking the broker's version, and talking to the ledger."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from nearveil.ads.reporting import Event, Kind, Notice
from nearveil.client.http.calls import TokenRefusedError
from nearveil.client.http.transport import HttpTransport
from nearveil.counting.relay.store import Store
from nearveil.counting.relay.vouching import Vouched
from nearveil.counting.sealing import seal
from nearveil.counting.wire import BATCHES_PATH, fetch_notice
from nearveil.errors import InputError, MessageError, NearveilError, UnavailableError
from nearveil.search.manifest import version_of
from nearveil.search.wire.http import HEALTH_PATH

ROUND_SECONDS = 1.0
NOTICE_SECONDS = 5.0
"""The shortest time between two downloads of the ledger's notice."""
_REPLY_BYTES = 4_096


class Troubles:
    """Reports a failure once when it starts and once when it ends, rather than at every retry."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._causes: dict[str, str] = {}

    @contextmanager
    def noting(self, job: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, NearveilError) else repr(error)
            if self._causes.get(job) != cause:
                self._causes[job] = cause
                self._tell(f"The relay cannot {job}: {cause}")
            raise
        if self._causes.pop(job, None):
            self._tell(f"The relay can {job} again.")


class _Health(msgspec.Struct):
    index: str


class BrokerErrand:
    """Adds the broker's current version to the notice, after fetching and hashing its manifest."""

    job = "vouch for the broker's index"

    def __init__(self, broker: HttpTransport, store: Store, versions_per_hour: int) -> None:
        self._broker, self._store, self._per_hour = broker, store, versions_per_hour

    def run(self, stopped: threading.Event) -> None:
        vouched = self._store.vouched()
        if self._announced() in vouched.versions(time.time()):
            return
        self._check_rate(vouched)
        version = version_of(self._broker.manifest(fresh=True))

        def listed(vouched: Vouched) -> Vouched:
            if version in vouched.versions(now := time.time()):
                return vouched
            self._check_rate(vouched)
            return vouched.with_version(version, now, self._per_hour)

        self._store.change_vouched(listed)

    def _announced(self) -> str:
        """Return the version that the broker claims. It is trusted only to skip a download."""
        try:
            reply = self._broker.call(HEALTH_PATH, None, _REPLY_BYTES)
            return msgspec.json.decode(reply, type=_Health).index
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise MessageError(f"{HEALTH_PATH} names no version; check the broker's URL") from None

    def _check_rate(self, vouched: Vouched) -> None:
        if vouched.delay(time.time(), self._per_hour):
            raise UnavailableError(
                f"the index has changed more than {self._per_hour} times in an hour, which could "
                "single out readers, so they get no ads until another change is allowed; ask the "
                "broker's operator to update less often, or raise --versions-per-hour "
                "(versions_per_hour=)"
            )


class LedgerErrand:
    """Downloads the ledger's notice, and sends it full batches if its key is the trusted one."""

    job = "use the ledger"

    def __init__(self, ledger: HttpTransport, store: Store, key: bytes | None) -> None:
        self._ledger, self._store, self._key = ledger, store, key
        self._notice_due = 0.0
        self._tried = 0
        """The number of the last batch tried, so that a refused batch does not block later ones."""

    def run(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            self.read_notice()
            if not (batch := self._store.batch_after(self._tried)):
                if not self._tried:
                    return
                self._tried = 0
                continue
            self._tried, message = batch
            try:
                self._ledger.call(BATCHES_PATH, message, _REPLY_BYTES)
            except NearveilError:
                self._notice_due = 0.0  # check the ledger's key again before the next batch
                raise
            self._store.remove_batch(self._tried)

    def read_notice(self) -> None:
        if time.monotonic() >= self._notice_due:
            notice = replace(fetch_notice(self._ledger), versions=[])
            seal(notice.key, Event.new("", None, Kind.BLANK))  # raises if the key is not valid
            self._store.change_vouched(lambda vouched: self._pinned(vouched, notice))
            self._notice_due = time.monotonic() + NOTICE_SECONDS

    def _pinned(self, vouched: Vouched, notice: Notice) -> Vouched:
        pinned = self._key or (vouched.from_ledger or notice).key
        if notice.key != pinned:
            raise InputError(
                f"the ledger's key is {notice.key.hex()}, and this relay expects {pinned.hex()}; "
                "if the ledger's operator confirms the new key, give it as --ledger-key "
                "(ledger_key=)"
            )
        return replace(vouched, from_ledger=notice)


class Errands:
    """Runs each errand in its own thread, so that one hanging server does not block the other.

    When workers share a store, only the one that holds an errand's lock file runs it. The lock only
    saves traffic: a batch that two workers sent would still be counted once.
    """

    def __init__(
        self, broker: BrokerErrand, ledger: LedgerErrand, store: Store, troubles: Troubles
    ) -> None:
        self._broker, self._ledger, self._store, self._troubles = broker, ledger, store, troubles
        self._stopped, self._starting = threading.Event(), threading.Lock()
        self._started = False

    def check(self) -> None:
        """Contact both servers once. Raise on a wrong token or key, but only report an outage."""
        steps: dict[str, Callable[[], None]] = {
            self._ledger.job: self._ledger.read_notice,
            self._broker.job: lambda: self._broker.run(self._stopped),
        }
        for job, step in steps.items():
            try:
                step()
            except (TokenRefusedError, InputError) as error:
                raise InputError(f"the relay cannot {job}: {error}") from None
            except NearveilError as error:
                with suppress(NearveilError), self._troubles.noting(job):
                    raise error

    def start(self) -> None:
        with self._starting:
            if not self._started:
                self._started = True
                for name, errand in ("broker", self._broker), ("ledger", self._ledger):
                    threading.Thread(target=self._repeat, args=(name, errand), daemon=True).start()

    def stop(self) -> None:
        """Tell the threads to stop. It does not wait, since a relay is safe to kill at any time."""
        self._stopped.set()

    def _repeat(self, name: str, errand: BrokerErrand | LedgerErrand) -> None:
        path = self._store.path
        lock = FileLock(path.with_name(f".{path.name}.{name}.lock"), blocking=False)
        while not self._stopped.is_set():
            # Any failure is reported to the operator, and must not end the loop.
            with suppress(Exception), self._troubles.noting(errand.job), suppress(Timeout):
                if not lock.is_locked:
                    lock.acquire()
                errand.run(self._stopped)
            self._stopped.wait(ROUND_SECONDS)
        lock.release()
