"""Drops visits that an earlier source already held, as when a log is read with its backup.

A visit is identified by a hash of its user, time, host and path. One match does not prove a
duplicate: a page may be loaded twice in a second while the log is rotated, or through two servers.
So matches are dropped only where nearly all the visits in a stretch of time match.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

IDENTITY = ("user", "time", "host", "path")

_REPEATED_SHARE = 0.9
"""The share of a stretch's visits that must match for the stretch to count as a duplicate.

It is under 1 because people delete pages from a history between two exports.
"""


@dataclass(frozen=True)
class _Seen:
    users: frozenset[str]
    first: int
    last: int
    keys: NDArray[np.uint64]
    """The hashes of the batch's visits, in sorted order."""

    def may_share_with(self, other: "_Seen") -> bool:
        in_time = self.first <= other.last and other.first <= self.last
        return in_time and not self.users.isdisjoint(other.users)


class Overlap:
    """Remembers the visits of earlier sources, in 8 bytes for each."""

    def __init__(self) -> None:
        self._earlier: list[_Seen] = []
        self._current: list[_Seen] = []

    def next_source(self) -> None:
        self._earlier += self._current
        self._current = []

    def keep_last(self, visits: int) -> None:
        """Forget the oldest batches, keeping enough of them to hold this many visits."""
        sizes = [len(seen.keys) for seen in (*self._earlier, *self._current)]
        while sum(sizes[1:]) >= visits:
            del (self._earlier or self._current)[0], sizes[0]

    def without_repeats(self, visits: pl.DataFrame) -> pl.DataFrame:
        """Return the current source's next batch, less duplicates. It needs `IDENTITY`."""
        if visits.is_empty():
            return visits
        keys = visits.select(IDENTITY).hash_rows().to_numpy()
        times = visits["time"].to_physical().to_numpy()
        users = frozenset(visits["user"].unique())
        batch = _Seen(users, times.min(), times.max(), np.sort(keys))
        earlier = [seen.keys for seen in self._earlier if seen.may_share_with(batch)]
        if earlier and _is_stretch(visits, repeats := _repeats(keys, earlier)):
            visits = visits.filter(~repeats)
            batch = _Seen(users, batch.first, batch.last, np.sort(keys[~repeats]))
        self._current.append(batch)
        return visits


def _repeats(keys: NDArray[np.uint64], earlier: list[NDArray[np.uint64]]) -> NDArray[np.bool_]:
    """Mark the keys seen earlier. If a key came twice before and thrice now, two are marked."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    before = sum(
        np.searchsorted(s, ordered, "right") - np.searchsorted(s, ordered) for s in earlier
    )
    repeats = np.empty(len(keys), np.bool_)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered) < before
    return repeats


def _is_stretch(visits: pl.DataFrame, repeats: NDArray[np.bool_]) -> bool:
    """Return whether the repeats are nearly all their users' visits in the time they span."""
    found = visits.filter(repeats)
    times = found["time"]
    if times.n_unique() < 2:  # A log may have been cut in two at that moment.
        return bool(repeats.all())
    is_theirs = visits["user"].is_in(found["user"].unique().implode())
    within = is_theirs & visits["time"].is_between(times.min(), times.max())
    return len(found) >= _REPEATED_SHARE * int(within.sum())
