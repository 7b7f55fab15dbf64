"""Visits as arrays of hashes, grouped into bags.

A *bag* is a run of one person's visits that are judged together, such as a day.
"""

import hashlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.visits.profiles import HOURS_A_WEEK, hours_of_week

DAY = 86_400
VISIT = np.dtype([("second", "<i8"), ("host", "<u4"), ("domain", "<u4"), ("genre", "<u2")])
"""One visit: its wall-clock second from 1970, hashes of its host and parent domain, and a genre."""

SITTING_GAP = 20 * 60
SITTING_VISITS = 15
"""A pause of `SITTING_GAP` seconds ends a sitting, once it has this many visits."""
_LONGEST_SITTING = 1000

EARLIER_SHARE = 0.7
"""The share of a history that is used for training, when the rest is held back for testing."""

Integers = NDArray[np.int64]
Per: TypeAlias = Literal["all", "day"] | int
"""How visits are cut into bags: all together, by day, or into runs of this many visits."""

_FIRST_WEEK = hours_of_week(pl.Series(np.arange(HOURS_A_WEEK).astype("M8[h]").astype("M8[ms]")))


@dataclass(frozen=True)
class Bags:
    visits: NDArray[np.void]
    """The visits of all the bags, in time order within each."""
    starts: Integers
    """Where each bag starts in `visits`, followed by where the last one ends. No bag is empty."""
    owners: Integers
    """The number of each bag's user."""

    @classmethod
    def of_each(cls, histories: Sequence[NDArray[np.void]]) -> Self:
        """Return one bag for each history."""
        starts = np.cumsum([0, *map(len, histories)], dtype=np.int64)
        return cls(np.concatenate(histories), starts, np.arange(len(histories), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, bag: int) -> NDArray[np.void]:
        return self.visits[self.starts[bag] : self.starts[bag + 1]]

    @property
    def sizes(self) -> Integers:
        return np.diff(self.starts)

    @property
    def numbers(self) -> Integers:
        """The number of each visit's bag."""
        return np.repeat(np.arange(len(self), dtype=np.int64), self.sizes)

    @property
    def last_seconds(self) -> Integers:
        return self.visits["second"][self.starts[1:] - 1]

    def renumbered(self) -> Self:
        """Return the same bags, with each bag's own number as its owner."""
        return type(self)(self.visits, self.starts, np.arange(len(self)))

    def cut(self, per: Per) -> Self:
        """Cut each bag into days, or into runs of so many visits and a remainder."""
        if per == "all":
            return self
        numbers = self.numbers
        if per == "day":
            parts = self.visits["second"] // DAY
        else:
            parts = (np.arange(len(numbers)) - self.starts[numbers]) // per
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1) | np.diff(parts, prepend=0))
        return type(self)(
            self.visits, np.append(firsts, len(numbers)), self.owners[numbers[firsts]]
        )

    def sittings(self) -> Self:
        """Cut each bag into sittings. None of them crosses a midnight."""
        days, seconds = self.cut("day"), self.visits["second"]
        each = [sitting_starts(seconds[first:end]) for first, end in pairwise(days.starts)]
        counts = [*map(len, each)]
        firsts = np.concatenate(each) + np.repeat(days.starts[:-1], counts)
        owners = np.repeat(days.owners, counts)
        return type(self)(self.visits, np.append(firsts, len(seconds)), owners)

    def at_pauses(self) -> Self:
        """Cut each bag at every pause and midnight, however few visits that leaves in a part."""
        days = self.cut("day")
        pauses = np.flatnonzero(np.diff(self.visits["second"]) >= SITTING_GAP) + 1
        starts = np.union1d(days.starts, pauses)
        return type(self)(self.visits, starts, self.owners[self.numbers[starts[:-1]]])

    def where(self, kept: NDArray[np.bool_]) -> Self:
        """Keep only the marked visits, and drop any bag that is left with none."""
        sizes = np.bincount(self.numbers[kept], minlength=len(self))
        starts = np.cumsum(np.append(0, sizes[sizes > 0]), dtype=np.int64)
        return type(self)(self.visits[kept], starts, self.owners[sizes > 0])

    def only(self, kept: NDArray[np.bool_]) -> Self:
        """Keep only the marked bags."""
        return self.where(np.repeat(kept, self.sizes))

    def runs(self, visits: int, bags: int) -> Iterator[Self]:
        """Yield groups of consecutive bags, each within these limits, to bound a step's memory.

        A bag that has over `visits` visits is a group of its own.
        """
        first = 0
        while first < len(self):
            end = int(np.searchsorted(self.starts, self.starts[first] + visits, side="right")) - 1
            end = max(first + 1, min(end, first + bags))
            starts = self.starts[first : end + 1]
            yield type(self)(
                self.visits[starts[0] : starts[-1]], starts - starts[0], self.owners[first:end]
            )
            first = end


def hashed(
    table: pl.DataFrame, salt: bytes, genres: NDArray[np.integer] | None = None
) -> NDArray[np.void]:
    """Return a table's visits as `VISIT` records, in the table's order."""
    times, hosts = table["time"], table["host"]
    if times.dtype != pl.Datetime or times.has_nulls() or hosts.has_nulls():
        raise InputError("every visit needs a time and a host; read the log with read_visits")
    distinct, places = _numbered(hosts)
    visits = np.zeros(len(table), VISIT)
    visits["host"] = hashed_hosts(distinct, salt)[places]
    visits["domain"] = hashed_hosts(map(_parent, distinct), salt)[places]
    clock = times.dt.replace_time_zone(None) if getattr(times.dtype, "time_zone", None) else times
    visits["second"] = clock.to_numpy().astype("datetime64[s]").view(np.int64)
    if genres is not None:
        visits["genre"] = genres
    return visits


def grouped(visits: NDArray[np.void], labels: pl.Series) -> tuple[list[str], Bags, Integers]:
    """Return the sorted labels, a bag for each, and each bagged visit's index in `visits`."""
    names, numbers = _numbered(labels)
    ranks = np.argsort(sorted(range(len(names)), key=names.__getitem__)).astype(np.int32)
    numbers = ranks[numbers]
    order = np.lexsort((visits["second"], numbers))
    starts = np.cumsum(np.append(0, np.bincount(numbers)))
    return sorted(names), Bags(visits[order], starts, np.arange(len(names))), order


def visit_keys(visits: NDArray[np.void]) -> Integers:
    """Return a key for each visit. Only visits to the same host in the same second share one."""
    return visits["second"] << 32 | visits["host"]


def is_among(visits: NDArray[np.void], others: NDArray[np.void]) -> NDArray[np.bool_]:
    return np.isin(visit_keys(visits), visit_keys(others))


def merged(old: NDArray[np.void], new: NDArray[np.void]) -> NDArray[np.void]:
    """Merge two histories that may overlap. A visit that is in both counts once."""
    both = np.concatenate([old, new])
    kinds = np.unique(visit_keys(both), return_inverse=True)[1]
    known = np.bincount(kinds[: len(old)], minlength=len(both))
    # A page may ask one host many times in a second, so repeats are matched one for one.
    order = np.argsort(kinds[len(old) :], kind="stable")
    arriving = kinds[len(old) :][order]
    repeats = np.arange(len(new)) - np.searchsorted(arriving, arriving)
    both = np.concatenate([old, new[np.sort(order[repeats >= known[arriving]])]])
    return both[np.argsort(both["second"], kind="stable")]


def sitting_starts(seconds: Integers) -> list[int]:
    """Return where each sitting starts in one day's visits. Later visits never move a start."""
    pauses = [
        *(np.flatnonzero(seconds[1:] - seconds[:-1] >= SITTING_GAP) + 1).tolist(),
        len(seconds),
    ]
    starts = [0]
    while (least := starts[-1] + SITTING_VISITS) < len(seconds):
        end = pauses[bisect_left(pauses, least)]
        if end > (most := starts[-1] + _LONGEST_SITTING):
            end = int(np.searchsorted(seconds, seconds[most - 1], side="right"))
        if end == len(seconds):
            break
        starts.append(end)
    return starts


def day_count(visits: NDArray[np.void]) -> int:
    return 1 + int(np.count_nonzero(np.diff(visits["second"] // DAY)))


def hours_of(visits: NDArray[np.void]) -> NDArray[np.int32]:
    """Return each visit's hour of the week."""
    return _FIRST_WEEK[visits["second"] // 3600 % HOURS_A_WEEK]


def hashed_hosts(hosts: Iterable[str], salt: bytes) -> NDArray[np.uint32]:
    digests = (hashlib.blake2b(host.encode(), digest_size=4, key=salt).digest() for host in hosts)
    return np.frombuffer(b"".join(digests), "<u4")


def _numbered(column: pl.Series) -> tuple[list[Any], NDArray[np.int32]]:
    """Return the distinct values, and each row's index among them.

    A dict is faster than Polars for a short column, such as one probe's.
    """
    places: defaultdict[Any, int] = defaultdict(count().__next__)
    parts = (column.slice(start, 100_000).to_list() for start in range(0, len(column), 100_000))
    numbers = np.fromiter(
        map(places.__getitem__, chain.from_iterable(parts)), np.int32, len(column)
    )
    return list(places), numbers


def _parent(host: str) -> str:
    """Drop a host's first label, so that img1.example.com and img2.example.com match."""
    return host.partition(".")[2] if host.count(".") > 1 else host


def midnight_cut(days: NDArray[np.integer], share: float = EARLIER_SHARE, least: int = 1) -> int:
    """Return how many visits come before the midnight that best splits off `share` of them.

    `days` has each visit's day, in order. The result is 0 if no midnight has `least` visits on each
    side. A cut within a day would leave parts of one sitting on both sides, and make every method
    look better than it is.
    """
    midnights = np.flatnonzero(np.diff(days)) + 1
    usable = midnights[np.minimum(midnights, len(days) - midnights) >= least]
    return int(usable[abs(usable / len(days) - share).argmin()]) if len(usable) else 0
