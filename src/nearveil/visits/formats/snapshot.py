"""Copies a SQLite database, so that a running browser's history is read whole and not changed.

A browser locks its database, and keeps its latest visits in a write-ahead log beside it. Opening
the original fails on the lock or misses that log. A copy of both files opens normally.
"""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from operator import methodcaller
from pathlib import Path

from nearveil.errors import InputError
from nearveil.tables.packed import PackedFile, reading

COMPANIONS = ("-wal", "-journal")
_ATTEMPTS = 8


@contextmanager
def _private_copy(file: PackedFile) -> Iterator[Path]:
    """Copy the database and its journals into a folder that only this user can enter."""
    with tempfile.TemporaryDirectory(prefix="nearveil-") as folder:
        copy = Path(folder) / "copy"
        for attempt in range(_ATTEMPTS):
            if _copied_whole(file, copy):
                break
            time.sleep(0.02 * attempt)
        else:
            raise InputError(f"{file.path} keeps changing; close its browser and try again")
        yield copy


@contextmanager
def snapshot(file: PackedFile) -> Iterator[sqlite3.Connection]:
    """Connect to a private copy of a SQLite database, and delete the copy afterwards."""
    with _private_copy(file) as copy:
        try:
            with closing(sqlite3.connect(copy, check_same_thread=False)) as database:
                database.text_factory = methodcaller("decode", "utf-8", "replace")
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:  # Its message quotes the damage.
            raise InputError(
                f"{file.path} is a truncated or damaged history ({error}); copy it again"
            ) from error


def _copied_whole(file: PackedFile, copy: Path) -> bool:
    """Copy the files, and return whether the copy is consistent.

    The write-ahead log may grow meanwhile, because SQLite stops reading at its last whole commit.
    """
    original = file.path.resolve()
    before = _state(original)
    with file.open() as content, copy.open("wb") as target:
        shutil.copyfileobj(content, target, 1 << 20)
    for ending in COMPANIONS:
        Path(f"{copy}{ending}").unlink(missing_ok=True)
        companion = Path(f"{original}{ending}")
        with reading(companion), suppress(FileNotFoundError):
            shutil.copyfile(companion, f"{copy}{ending}")
    return _state(original) == before


def _state(database: Path) -> tuple[int, int, bytes]:
    """Return a value that changes when the database is written or its write-ahead log restarts."""
    status, log, salts = database.stat(), Path(f"{database}-wal"), b""
    with reading(log), suppress(FileNotFoundError), log.open("rb") as file:
        salts = file.read(32)
    return status.st_mtime_ns, status.st_size, salts
