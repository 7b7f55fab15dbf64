"""Cache shrunken pictures between runs. If the cache cannot be used, they are fetched again."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from nearveil.catalog.pictures.choice import Places
from nearveil.catalog.pictures.shrinking import RECIPE
from nearveil.core.home import cache_folder

_KEPT_SECONDS = 90 * 86_400


class Copy(NamedTuple):
    picture: str
    digest: bytes
    """The hash of the file that it was made from."""
    etag: str = ""
    last_modified: str = ""


class Cache:
    """Keeps pictures by address and allowed places, so a stricter run never sees a private one."""

    def __init__(self, places: Places) -> None:
        self._places = places

    def load(self, addresses: Iterable[str]) -> dict[str, Copy]:
        query = "SELECT picture, digest, etag, last_modified FROM copies WHERE key = ?"
        copies = {}
        with suppress(OSError, sqlite3.Error), _database() as database:
            for address in addresses:
                if row := database.execute(query, [self._key(address)]).fetchone():
                    copies[address] = Copy(*row)
        return copies

    def store(self, copies: Mapping[str, Copy], gone: Iterable[str]) -> None:
        now = time.time()
        with suppress(OSError, sqlite3.Error), _database() as database:
            rows = ((self._key(address), now, *copy) for address, copy in copies.items())
            database.executemany("REPLACE INTO copies VALUES (?, ?, ?, ?, ?, ?)", rows)
            keys = ([self._key(address)] for address in gone)
            database.executemany("DELETE FROM copies WHERE key = ?", keys)
            database.execute("DELETE FROM copies WHERE used < ?", [now - _KEPT_SECONDS])

    def _key(self, address: str) -> bytes:
        """Return a hash, because an address may contain an access token."""
        return hashlib.sha256(ascii((RECIPE, self._places, address)).encode()).digest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    if folder := cache_folder("pictures"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(folder / "copies.db" if folder else ":memory:")) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS copies "
            "(key PRIMARY KEY, used, picture, digest, etag, last_modified)"
        )
        with database:
            yield database
