"""Count once the visits that several sources hold, such as a log and its backup.

A visit is known by a hash of its user, time, host and path. One that an earlier source holds may
still be new: a page is loaded twice in a second, and the log is rotated in between, or two servers
share the load. So visits are dropped only where they form a stretch that repeats nearly whole.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

IDENTITY = ("user", "time", "host", "path")

_REPEATED_SHARE = 0.9
"""The share of a stretch's visits that must recur for the stretch to count as a repeat.

It is under 1 because people delete pages from a history between two exports.
"""


@dataclass(frozen=True)
class _Seen:
    users: frozenset[str]
    first: int
    last: int
    keys: NDArray[np.uint64]
    """Sorted."""

    def may_share_with(self, other: "_Seen") -> bool:
        in_time = self.first <= other.last and other.first <= self.last
        return in_time and not self.users.isdisjoint(other.users)


class Overlap:
    """Remembers 8 bytes for each visit."""

    def __init__(self) -> None:
        self._earlier: list[_Seen] = []
        self._current: list[_Seen] = []

    def next_source(self) -> None:
        self._earlier += self._current
        self._current = []

    def keep_last(self, visits: int) -> None:
        """Forget the batches that came before the last so many visits."""
        sizes = [len(seen.keys) for seen in (*self._earlier, *self._current)]
        while sum(sizes[1:]) >= visits:
            del (self._earlier or self._current)[0], sizes[0]

    def without_repeats(self, visits: pl.DataFrame) -> pl.DataFrame:
        """`visits` is the next batch of the current source, with the columns of `IDENTITY`."""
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
    """A key that came twice before and comes three times now is new once."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    before = sum(
        np.searchsorted(s, ordered, "right") - np.searchsorted(s, ordered) for s in earlier
    )
    repeats = np.empty(len(keys), np.bool_)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered) < before
    return repeats


def _is_stretch(visits: pl.DataFrame, repeats: NDArray[np.bool_]) -> bool:
    """Whether these are nearly all that their users did from the first of them to the last."""
    found = visits.filter(repeats)
    times = found["time"]
    if times.n_unique() < 2:  # A log may have been cut in two at that moment.
        return bool(repeats.all())
    is_theirs = visits["user"].is_in(found["user"].unique().implode())
    within = is_theirs & visits["time"].is_between(times.min(), times.max())
    return len(found) >= _REPEATED_SHARE * int(within.sum())
