"""The relay's SQLite file, which holds reports but no trace of how they arrived.

One row for each report would reveal their order even with no rowid, since SQLite fills its pages as
rows arrive. A write-ahead log would reveal it too. So the reports that wait for a batch are stored
as one sorted value, which each commit replaces. Freed pages are overwritten, and the journal is
emptied at every commit. A batch is shuffled and given its id in the commit that fills it.
"""

import hashlib
import os
import random
import sqlite3
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from nearveil import limits
from nearveil.ads.reporting import REPORT_BYTES
from nearveil.core.files import check_output
from nearveil.counting.relay.vouching import Vouched
from nearveil.counting.wire import ID_BYTES, Batch
from nearveil.errors import InputError, UnavailableError

REMEMBERED_REPORTS = 10_000
"""The number of recently batched reports whose digests are kept, in order to drop repeats."""
_DIGEST = struct.Struct("8s")
_APPLICATION_ID, _FORMAT = 0x4E56_524C, 1  # "NVRL"
_WAIT_SECONDS = 20
_SETTINGS = "journal_mode = TRUNCATE", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"
_TABLES = (
    "CREATE TABLE state (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE batches (number INTEGER PRIMARY KEY AUTOINCREMENT, message BLOB NOT NULL)",
)


class StoreFullError(UnavailableError):
    """The ledger has taken no batches for so long that there is no room for more."""


class Backlog(NamedTuple):
    """What a relay has yet to deliver.

    It is never served over HTTP, since it would show a broker when each reader reports.
    """

    waiting: list[bytes]
    """The reports that are not in a batch yet."""
    batch: int
    """The number of reports that fill a batch."""
    full_batches: int


class Store:
    """The relay's file, which threads and processes may share.

    With `create=False` the file must exist, and opening it changes nothing.
    """

    def __init__(
        self,
        path: Path,
        batch: int = limits.USUAL_BATCH,
        most_bytes: int = limits.USUAL_STORE_MEGABYTES * 10**6,
        *,
        create: bool = True,
    ) -> None:
        self.path, self._batch, self._most_bytes = path.resolve(), batch, most_bytes
        self._turn = threading.Lock()  # SQLite waits by polling, which could starve a thread
        self._db: sqlite3.Connection | None = None
        self._remembered: tuple[bytes, set[bytes]] = b"", set()
        if hasattr(os, "register_at_fork"):  # SQLite's connections must not cross a fork
            begin, end = self._hold_closed, self._turn.release
            os.register_at_fork(before=begin, after_in_parent=end, after_in_child=end)
        if create:
            check_output(path)
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
        elif not path.is_file():
            raise InputError(f"there is no file {path}; give the path of the relay's --store")
        try:
            self._prepare(create)
        except UnavailableError as error:
            raise InputError(str(error)) from None

    def add(self, reports: Iterable[bytes]) -> None:
        """Store reports durably, and make a batch of each full set. Repeats are dropped."""
        with self._transaction("IMMEDIATE", stays_open=True) as db:
            pages = _pragma(db, "page_count") - _pragma(db, "freelist_count")
            if pages * _pragma(db, "page_size") >= self._most_bytes:
                raise StoreFullError("the relay's store is full until the ledger takes its batches")
            batched = _get(db, "batched")
            if batched != self._remembered[0]:
                self._remembered = batched, {digest for (digest,) in _DIGEST.iter_unpack(batched)}
            new = {report for report in reports if _digest(report) not in self._remembered[1]}
            waiting = list(new.union(split_reports(_get(db, "waiting"))))
            if len(waiting) >= self._batch:
                random.SystemRandom().shuffle(waiting)
                day = datetime.now(UTC).date().isoformat()
                while len(waiting) >= self._batch:
                    full, waiting = waiting[: self._batch], waiting[self._batch :]
                    message = msgspec.msgpack.encode(Batch(os.urandom(ID_BYTES), day, full))
                    db.execute("INSERT INTO batches (message) VALUES (?)", [message])
                    batched += b"".join(map(_digest, full))
                _put(db, "batched", batched[-REMEMBERED_REPORTS * _DIGEST.size :])
            _put(db, "waiting", b"".join(sorted(waiting)))

    def backlog(self) -> Backlog:
        with self._transaction() as db:
            [(full_batches,)] = db.execute("SELECT count(*) FROM batches")
            batch = int.from_bytes(_get(db, "batch")) or self._batch
            return Backlog(split_reports(_get(db, "waiting")), batch, full_batches)

    def batch_after(self, number: int) -> tuple[int, bytes] | None:
        """Return the number and the encoded message of the next full batch, if there is one."""
        query = "SELECT number, message FROM batches WHERE number > ? ORDER BY number LIMIT 1"
        with self._transaction() as db:
            return db.execute(query, [number]).fetchone()

    def remove_batch(self, number: int) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM batches WHERE number = ?", [number])

    def vouched(self) -> Vouched:
        with self._transaction() as db:
            return _vouched(db)

    def change_vouched(self, change: Callable[[Vouched], Vouched]) -> None:
        with self._transaction("IMMEDIATE") as db:
            if (new := change(old := _vouched(db))) != old:
                _put(db, "vouched", msgspec.msgpack.encode(new))

    def close(self) -> None:
        """Close the connection that `add` leaves open. The store can still be used."""
        with self._turn:
            self._disconnect()

    def _hold_closed(self) -> None:
        self._turn.acquire()
        self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _prepare(self, create: bool) -> None:
        # No setting is applied yet, since one of them would alter another program's file.
        with self._transaction("IMMEDIATE" if create else "DEFERRED", settings=()) as db:
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _TABLES:
                    db.execute(statement)
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {_FORMAT}")
            if _pragma(db, "application_id") != _APPLICATION_ID:
                raise InputError(f"{self.path} is not a relay's store; name another file")
            if (found := _pragma(db, "user_version")) > _FORMAT:
                raise InputError(
                    f"{self.path} is a relay's store of format {found}, and this release reads "
                    f"format {_FORMAT}; upgrade nearveil"
                )
        if create:
            with self._transaction("IMMEDIATE") as db:
                _put(db, "batch", self._batch.to_bytes(4))

    @contextmanager
    def _transaction(
        self, kind: str = "DEFERRED", settings: Iterable[str] = _SETTINGS, stays_open: bool = False
    ) -> Iterator[sqlite3.Connection]:
        with self._turn:
            is_kept = False
            try:
                if not self._db:
                    uri = f"{self.path.as_uri()}?mode=rw"
                    self._db = sqlite3.connect(
                        uri, _WAIT_SECONDS, check_same_thread=False, uri=True
                    )
                    for setting in settings:
                        self._db.execute(f"PRAGMA {setting}")
                with self._db:
                    self._db.execute(f"BEGIN {kind}")
                    yield self._db
                is_kept = stays_open
            except (sqlite3.Error, msgspec.DecodeError) as error:
                raise UnavailableError(
                    f"the store {self.path} cannot be used ({error}); "
                    "check that it is a relay's store, that the disk has room, "
                    "and that you may write the file and its folder"
                ) from None
            finally:
                if not is_kept:
                    self._disconnect()


def split_reports(joined: bytes) -> list[bytes]:
    return [joined[at : at + REPORT_BYTES] for at in range(0, len(joined), REPORT_BYTES)]


def _digest(report: bytes) -> bytes:
    return hashlib.sha256(report).digest()[: _DIGEST.size]


def _vouched(db: sqlite3.Connection) -> Vouched:
    stored = _get(db, "vouched")
    return msgspec.msgpack.decode(stored, type=Vouched) if stored else Vouched()


def _get(db: sqlite3.Connection, name: str) -> bytes:
    row = db.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
    return row[0] if row else b""


def _put(db: sqlite3.Connection, name: str, value: bytes) -> None:
    db.execute(
        "INSERT INTO state VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value",
        [name, value],
    )


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return db.execute(f"PRAGMA {name}").fetchone()[0]
