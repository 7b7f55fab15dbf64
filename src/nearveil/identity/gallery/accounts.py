"""Reading and writing accounts: their waiting visits, client addresses and user agents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.identity.bags import DAY, VISIT, hashed_hosts, merged, sitting_starts
from nearveil.identity.gallery.spellings import Spellings
from nearveil.identity.gallery.store import Store
from nearveil.identity.monitor.account import Account, Sitting, SittingVisits
from nearveil.identity.monitor.evidence import distinct
from nearveil.visits.options import ORIGINS

Origins = Mapping[str, int]
"""Maps names such as "client 10.0.0.7" or "agent curl/8" to the second of their first use."""

_KNOWN_ORIGINS = 512
_NEW_ORIGINS = 64
_ORIGIN_CHARACTERS = 300


class Accounts:
    """The accounts of a store. Use it while `reading` or `writing` the store."""

    def __init__(self, store: Store, salt: bytes) -> None:
        self._store, self._salt = store, salt

    def __iter__(self) -> Iterator[tuple[str, Account]]:
        return self._store.items("accounts", Account)

    def get(self, user: str) -> Account:
        return self._store.get("accounts", user, Account) or Account()

    def put(self, user: str, account: Account) -> None:
        self._store.put("accounts", user, account)

    def read(
        self, user: str, sittings: Sequence[Sitting]
    ) -> tuple[NDArray[np.void], dict[int, str]]:
        """Return these sittings' visits, and the host behind each hash."""
        rows = [self._store.require("sittings", _key(user, s), SittingVisits) for s in sittings]
        hosts: dict[int, str] = {}
        for row in rows:
            hosts |= row.hosts
        return np.frombuffer(b"".join(row.data for row in rows), VISIT), hosts

    def add(
        self, user: str, account: Account, visits: NDArray[np.void], hosts: Mapping[int, str]
    ) -> int:
        """Store visits that are in time order, and return how many were new."""
        days = visits["second"] // DAY
        if days[0] == days[-1]:
            return self._add_day(user, account, visits, hosts)
        parts = np.split(visits, np.flatnonzero(np.diff(days)) + 1)
        return sum(self._add_day(user, account, part, hosts) for part in parts)

    def remove(self, user: str, account: Account, sittings: Sequence[Sitting]) -> None:
        gone = {sitting.first for sitting in sittings}
        for sitting in sittings:
            self._store.delete("sittings", _key(user, sitting))
        account.sittings = [sitting for sitting in account.sittings if sitting.first not in gone]

    def note_origins(self, account: Account, origins: Origins) -> bool:
        """Record the earliest origins that the history lacks. Return whether anything changed."""
        before = account.new_origins
        earlier = [name for name, first in origins.items() if first < before.get(name, first + 1)]
        if not earlier:
            return False
        hashes = hashed_hosts(earlier, self._salt).tolist()
        found = {
            name: origins[name]
            for name, known in zip(earlier, hashes, strict=True)
            if known not in account.known_origins
            and not any(first <= origins[name] <= last for first, last in account.barred)
        }
        in_order = sorted((before | found).items(), key=lambda pair: pair[::-1])
        account.new_origins = dict(in_order[:_NEW_ORIGINS])
        return account.new_origins != before

    def learn_origins(self, account: Account, names: Sequence[str]) -> bool:
        """Record these origins as the owner's. Return whether any of them was new."""
        for name in names:
            account.new_origins.pop(name, None)
        before = account.known_origins
        known = dict.fromkeys([*before, *hashed_hosts(names, self._salt).tolist()])
        account.known_origins = [*known][-_KNOWN_ORIGINS:]
        return account.known_origins != before

    def _add_day(
        self, user: str, account: Account, visits: NDArray[np.void], hosts: Mapping[int, str]
    ) -> int:
        """Cut the day into sittings again, from the last one that began before these visits."""
        second, sittings = int(visits["second"][0]), account.sittings
        end = len(sittings)
        while end and sittings[end - 1].day > second // DAY:
            end -= 1
        start = end
        while start and sittings[start - 1].day == second // DAY:
            start -= 1
            if sittings[start].first <= second:
                break
        reopened, added = sittings[start:end], len(visits)
        if reopened:
            old, old_hosts = self.read(user, reopened)
            follows = second > reopened[-1].last
            joined = old.tobytes() + visits.tobytes()
            visits = np.frombuffer(joined, VISIT) if follows else merged(old, visits)
            hosts, added = {**hosts, **old_hosts}, len(visits) - len(old)
            if not added:
                return 0
        once = distinct(visits)["second"]
        starts = [*sitting_starts(once), len(once)]
        bounds = [*np.searchsorted(visits["second"], once[starts[:-1]]).tolist(), len(visits)]
        before, cut = {sitting.first: sitting for sitting in reopened}, []
        for (low, high), (first, after) in zip(pairwise(starts), pairwise(bounds), strict=True):
            part = visits[first:after]
            sitting = Sitting(int(once[low]), int(once[high - 1]), after - first, high - low)
            sitting.held = any(other.held for other in reopened)
            same = before.pop(sitting.first, None)
            if same and (same.last, same.visits) == (sitting.last, sitting.visits):
                sitting = same
            else:
                named = {host: hosts[host] for host in part["host"].tolist()}
                row = SittingVisits(part.tobytes(), named)
                self._store.put("sittings", _key(user, sitting), row)
            cut.append(sitting)
        for gone in before.values():
            self._store.delete("sittings", _key(user, gone))
        sittings[start:end] = cut
        return added


def origins_of(table: pl.DataFrame, spellings: Spellings) -> Mapping[str, Origins]:
    """Return each user's client addresses and user agents, where the log has them."""
    found: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for kind in ORIGINS:
        if kind in table and table[kind].null_count() < len(table):
            origin = pl.col(kind).str.head(_ORIGIN_CHARACTERS)
            firsts = table.group_by("user", origin).agg(pl.col("time").min().dt.epoch("s"))
            for user, name, first in firsts.drop_nulls().sort("time", kind).iter_rows():
                kept = (spellings.of(user) or [user])[0]
                found[kept].setdefault(f"{kind} {name}", first)
    return found


def _key(user: str, sitting: Sitting) -> str:
    return f"{sitting.first} {user}"
