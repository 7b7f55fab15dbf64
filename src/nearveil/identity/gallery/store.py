"""The gallery's SQLite file. Every value carries a checksum, and deleted bytes are overwritten."""

import errno
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from nearveil.errors import DamagedGalleryError, InputError, NearveilError

FORMAT = 2
_APPLICATION_ID = 0x4E56_474C  # "NVGL"
_WAIT_SECONDS = 3600  # a second writer waits its turn, however long the first one trains
_FIRST_TABLES = ("shared", "templates", "histories")
_LATER_TABLES = ("accounts", "sittings")
"""Format 2 added these. A gallery of format 1 gains them with its next change."""
_NOT_DAMAGE = ("FULL", "IOERR", "BUSY", "READONLY", "CANTOPEN")
_CREATING = threading.Lock()

TableName = Literal["shared", "templates", "histories", "accounts", "sittings"]
Value = TypeVar("Value")


class Store:
    """Tables from a name to a MessagePack value. Use it inside `reading` or `writing`."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._checked: int | None = None
        self._tables: tuple[str, ...] = ()
        self._model_changes = 0
        try:
            _prepare(path, create)
        except OSError as error:
            fix = "name a file in a folder of yours" if create else "`nearveil enroll` makes one"
            raise InputError(f"cannot open the gallery {path}: {error.strerror}; {fix}") from None
        with self._explained():
            self._db = sqlite3.connect(
                path.resolve(), _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._db.execute("PRAGMA secure_delete = ON")

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Open a transaction that sees one consistent state of the file."""
        with self._transaction("BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Open a transaction that changes all or nothing. Any other writer waits for it."""
        with self._transaction("BEGIN IMMEDIATE"):
            self.path.chmod(0o600)
            if self._is_blank():
                self._db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            for table in (*_FIRST_TABLES, *_LATER_TABLES)[len(self._tables) :]:
                self._db.execute(f"CREATE TABLE {table} (name TEXT PRIMARY KEY, value BLOB)")
                self._db.execute(f"PRAGMA user_version = {FORMAT}")
                self._tables += (table,)
            yield
            if self.get("shared", "roll", int) != (roll := self._roll()):
                self.put("shared", "roll", roll)

    def version(self) -> tuple[int, int]:
        """Return a value that changes when this connection alters a model, or another writes."""
        return self._pragma("data_version"), self._model_changes

    def sizes(self, table: TableName) -> dict[str, int]:
        """Return each name in a table, with the size of its value in bytes."""
        query = f"SELECT name, length(value) FROM {table} ORDER BY name"
        return dict(self._db.execute(query)) if table in self._tables else {}

    def get(self, table: TableName, name: str, kind: type[Value]) -> Value | None:
        if table not in self._tables:
            return None
        row = self._db.execute(f"SELECT value FROM {table} WHERE name = ?", (name,)).fetchone()
        return None if row is None else self._decode(name, row[0], kind)

    def require(self, table: TableName, name: str, kind: type[Value]) -> Value:
        if (value := self.get(table, name, kind)) is None:
            raise self.damaged("a part is missing")
        return value

    def items(self, table: TableName, kind: type[Value]) -> Iterator[tuple[str, Value]]:
        if table in self._tables:
            for name, data in self._db.execute(f"SELECT name, value FROM {table} ORDER BY name"):
                yield name, self._decode(name, data, kind)

    def put(self, table: TableName, name: str, value: object) -> None:
        self._model_changes += _is_model(table, name)
        data = msgspec.msgpack.encode(value)
        self._db.execute(
            f"REPLACE INTO {table} VALUES (?, ?)", (name, _checksum(name, data) + data)
        )

    def delete(self, table: TableName, name: str) -> None:
        self._model_changes += _is_model(table, name)
        self._db.execute(f"DELETE FROM {table} WHERE name = ?", (name,))

    def erase(self, name: str) -> None:
        """Delete a person's history, template and account. Remove their sittings first."""
        self.delete("histories", name)
        self.delete("templates", name)
        self.delete("accounts", name)

    def mark_unswept(self) -> None:
        """Note that `sweep` has work to do, in case a crash comes first."""
        self.put("shared", "unswept", True)

    def sweep(self) -> bool:
        """Rewrite the file if an erasure has been made, so that no page keeps the erased bytes.

        Return whether there was such an erasure.
        """
        with self.reading():
            if not self.get("shared", "unswept", bool):
                return False
            version = self._pragma("data_version")
        with suppress(sqlite3.Error):
            self._db.execute("VACUUM")
            # Another program may have switched the file to a write-ahead log.
            if not self._pragma("wal_checkpoint(TRUNCATE)"):
                with self.writing():
                    if self._pragma("data_version") == version:  # nobody has erased since
                        self.delete("shared", "unswept")
                return True
        raise NearveilError(
            f"the erasure is made, but {self.path} could not be rewritten and may keep old bytes; "
            "free some disk, close other programs that use it, and run the command again"
        )

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self._explained():
            self._db.execute(begin)
            try:
                self._check_format()
                self._check_roll()
                yield
                self._db.execute("COMMIT")
            except BaseException:
                self._model_changes += 1  # what was read within it may have been undone
                raise
            finally:
                with suppress(sqlite3.Error):
                    self._db.rollback()

    def _check_format(self) -> None:
        if self._pragma("application_id") != _APPLICATION_ID and not self._is_blank():
            raise InputError(f"{self.path} is a database but not a gallery; name another file")
        if (version := self._pragma("user_version")) > FORMAT:
            raise DamagedGalleryError(
                f"{self.path} is a gallery of format {version} and this release reads format "
                f"{FORMAT}; upgrade nearveil"
            )
        later = _LATER_TABLES if version > 1 else ()
        self._tables = () if self._is_blank() else (*_FIRST_TABLES, *later)

    def _check_roll(self) -> None:
        """Check that no row is missing. A damaged page can hide one, checksum and all."""
        version = self._pragma("data_version")
        if version != self._checked and not self._is_blank():
            if self.get("shared", "roll", int) != self._roll():
                raise self.damaged("a part is missing")
            self._checked = version

    def _roll(self) -> int:
        """Return a checksum of the rows' names. Sittings are left out, as accounts list them."""
        names = [
            [name for (name,) in self._db.execute(f"SELECT name FROM {table} ORDER BY name")]
            for table in self._tables
            if table != "sittings"
        ]
        names[0] = [name for name in names[0] if name != "roll"]
        return zlib.crc32(msgspec.msgpack.encode(names))

    def _is_blank(self) -> bool:
        return not (self._pragma("schema_version") or self._pragma("application_id"))

    def _pragma(self, name: str) -> int:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    def _decode(self, name: object, data: object, kind: type[Value]) -> Value:
        if not (isinstance(name, str) and isinstance(data, bytes)):
            raise self.damaged("a value is of the wrong type")
        if data[:4] != _checksum(name, data[4:]):
            raise self.damaged("a checksum does not match")
        try:
            return msgspec.msgpack.decode(memoryview(data)[4:], type=kind)
        except msgspec.DecodeError:
            raise self.damaged("a value cannot be read") from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.removeprefix("SQLITE_").startswith(_NOT_DAMAGE):
                raise NearveilError(
                    f"{self.path} was left as it was ({error}); check that its disk has room and "
                    "that you may write in its folder"
                ) from None
            raise self.damaged(str(error)[:80]) from None

    def damaged(self, cause: str) -> DamagedGalleryError:
        return DamagedGalleryError(
            f"{self.path} is damaged or is not a gallery ({cause}); restore it from a backup, or "
            "enrol into a new file"
        )


def _prepare(path: Path, create: bool) -> None:
    """Check that the file is readable, and create it if asked to, without opening an existing one.

    Closing a file cancels every lock that this process holds on it. For the same reason, no other
    thread may connect to a new file until the thread that created it has closed it.
    """
    with _CREATING, suppress(FileExistsError):
        if create:
            # SQLite gives its journal the file's mode, so both are private from their first byte.
            os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))
    path.stat()
    if not os.access(path, os.R_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _is_model(table: TableName, name: str) -> bool:
    return name in ("settings", "background") if table == "shared" else table in _FIRST_TABLES


def _checksum(name: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(name.encode())).to_bytes(4, "little")
