"""The ledger's SQLite file. It holds the private key, so only its owner can read it.

In its tables, a day is a number of days since 1970 in UTC, and an amount of money is text.
`prices.py` explains editions and deals, and `accounts.py` explains accounts.
"""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Self

from nearveil.core.files import check_output
from nearveil.counting.ledger.money import add_written
from nearveil.counting.sealing import new_key
from nearveil.errors import InputError, NearveilError

FORMAT = 1
HOUR, DAY = 3600, 86_400
_APPLICATION_ID = 0x4E56_4C47  # "NVLG"
_WAIT_SECONDS = 60
_EPOCH = date(1970, 1, 1)

_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE ledger (private_key BLOB NOT NULL, swept_to BLOB NOT NULL DEFAULT x'');
CREATE TABLE publishers (
    publisher INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, token_digest BLOB UNIQUE,
    last_day INTEGER, last_batch_size INTEGER);

CREATE TABLE editions (
    edition INTEGER PRIMARY KEY, version BLOB NOT NULL, day INTEGER NOT NULL,
    after_gap INTEGER NOT NULL);
CREATE INDEX editions_by_version ON editions (version);
CREATE TABLE deals (
    deal INTEGER PRIMARY KEY, ad BLOB NOT NULL, first_edition INTEGER NOT NULL,
    last_edition INTEGER, id TEXT NOT NULL, title TEXT, advertiser TEXT, campaign TEXT,
    account INTEGER, bid_type TEXT NOT NULL, bid TEXT, currency TEXT);
CREATE INDEX deals_by_ad ON deals (ad, first_edition);

CREATE TABLE accounts (
    account INTEGER PRIMARY KEY, code TEXT NOT NULL, currency TEXT NOT NULL,
    spend TEXT NOT NULL DEFAULT '0.00', spent_elsewhere TEXT NOT NULL DEFAULT '0.00',
    is_listed INTEGER, ends REAL, top_price REAL,
    top_worth REAL, delivered REAL NOT NULL DEFAULT 0, UNIQUE (code, currency));
CREATE TABLE budgets (
    account INTEGER, day INTEGER, budget TEXT, daily_budget TEXT,
    PRIMARY KEY (account, day)) WITHOUT ROWID;
CREATE TABLE daily_spend (
    day INTEGER, account INTEGER, spend TEXT NOT NULL, PRIMARY KEY (day, account)) WITHOUT ROWID;

CREATE TABLE totals (
    day INTEGER, publisher INTEGER, deal INTEGER, impressions INTEGER NOT NULL,
    clicks INTEGER NOT NULL, spend TEXT NOT NULL, unbilled TEXT NOT NULL,
    PRIMARY KEY (day, publisher, deal)) WITHOUT ROWID;
CREATE TABLE outcomes (
    day INTEGER, publisher INTEGER, outcome TEXT, reports INTEGER NOT NULL,
    PRIMARY KEY (day, publisher, outcome)) WITHOUT ROWID;
CREATE TABLE waiting (
    day INTEGER, publisher INTEGER, version BLOB, ad BLOB, kind INTEGER, reports INTEGER NOT NULL,
    PRIMARY KEY (day, publisher, version, ad, kind)) WITHOUT ROWID;
CREATE TABLE traffic (hour INTEGER PRIMARY KEY, reports INTEGER NOT NULL);

CREATE TABLE batches (
    publisher INTEGER, id BLOB, day INTEGER NOT NULL, PRIMARY KEY (publisher, id)) WITHOUT ROWID;
CREATE INDEX batches_by_day ON batches (day);
CREATE TABLE nonces (nonce BLOB PRIMARY KEY, day INTEGER NOT NULL) WITHOUT ROWID
"""

Database = sqlite3.Connection


def day_at(seconds: float) -> int:
    return int(seconds // DAY)


def day_of(when: date) -> int:
    return (when - _EPOCH).days


def date_of(day: int) -> date:
    return _EPOCH + timedelta(day)


class Store:
    """One connection, which threads share under a lock. Other processes may use the file too."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path, self._lock = path, threading.Lock()
        if create:
            check_output(path)
            # SQLite gives its log the file's mode, so both are private from their first byte.
            with suppress(FileExistsError):
                os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL, 0o600))
        elif not path.is_file():
            raise InputError(
                f"there is no ledger {path}; check the path, "
                "or create it with `nearveil ledger add-publisher`"
            )
        with self._explained():
            self._db = db = sqlite3.connect(
                path.resolve(), _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            db.create_function("exact_add", 2, add_written, deterministic=True)
            try:
                self._prepare(create)
            except BaseException:
                db.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def reading(self) -> AbstractContextManager[Database]:
        """Return a transaction that sees one state of the file, and blocks no other process."""
        return self._transaction("BEGIN")

    def writing(self) -> AbstractContextManager[Database]:
        """Return a transaction whose changes are all on disk when the block ends, or none are."""
        return self._transaction("BEGIN IMMEDIATE")

    def _prepare(self, create: bool) -> None:
        self._db.execute("PRAGMA synchronous = FULL")
        with self.writing() if create else self.reading() as db:
            is_blank = not self._pragma("schema_version")
            if self._pragma("application_id") != _APPLICATION_ID and not (create and is_blank):
                raise InputError(f"{self.path} is not a ledger; name another file")
            if (found := self._pragma("user_version")) > FORMAT:
                raise InputError(
                    f"{self.path} is a ledger of format {found}, and this release reads format "
                    f"{FORMAT}; upgrade nearveil"
                )
            if create and self.path.stat().st_mode & 0o077:  # a restored backup may be readable
                for ending in "", "-wal":
                    with suppress(FileNotFoundError):
                        Path(f"{self.path.resolve()}{ending}").chmod(0o600)
            if is_blank:
                for statement in _SCHEMA.split(";"):  # `executescript` would commit first
                    db.execute(statement)
                db.execute("INSERT INTO ledger (private_key) VALUES (?)", [new_key()])
        if create:
            self._db.execute("PRAGMA journal_mode = WAL")

    def _pragma(self, name: str) -> int:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Database]:
        with self._lock, self._explained(), self._db:
            self._db.execute(begin)
            yield self._db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise NearveilError(
                f"the ledger {self.path} could not be used ({error}), and is unchanged; check that "
                "its disk has room, and that you may write the file and its folder"
            ) from None
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{self.path} is damaged or is not a ledger ({error}); restore it, or name another"
            ) from None
