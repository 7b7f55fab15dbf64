"""Counts each user's visits by weekday, hour and genre, as the behavioural LSH paper does.

A visit falls in one cell, numbered (weekday * 24 + hour) * genres + genre, with Monday as day 0.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy  # It loads scipy.sparse on first use, so commands that need none start sooner.
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.visits.genres import Genres
from nearveil.visits.genres.numbering import Numbering
from nearveil.visits.people import person_key, unknown_user

WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
HOURS_A_WEEK = 7 * 24

_BATCH_ROWS = 1_000_000
# Visits wait as 8 bytes each until there are this many, since a merge copies every count.
_WAITING_VISITS = 8_000_000


@dataclass(frozen=True, eq=False)
class Week:
    """The visits of one user, or of several together, by weekday, hour and genre."""

    owner: str
    """The user's name, or text such as "3 users" if several are counted together."""
    counts: NDArray[np.int64]
    """The number of visits, shaped (7, 24, genres)."""
    names: tuple[str, ...]
    timezone: str | None

    @property
    def visits(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def hours(self) -> NDArray[np.int64]:
        """The number of visits in each hour of the week, shaped (7, 24)."""
        return self.counts.sum(axis=2)

    @cached_property
    def genres(self) -> dict[str, int]:
        """The number of visits to each genre that had any, largest first."""
        totals = self.counts.sum(axis=(0, 1))
        order = np.argsort(-totals, kind="stable")
        return {self.names[genre]: int(totals[genre]) for genre in order if totals[genre]}

    def as_dict(self) -> dict[str, object]:
        return {
            "user": self.owner,
            "visits": self.visits,
            "timezone": self.timezone,
            "genres": self.genres,
            "hours": self.hours.tolist(),
            "bits": self.counts.size,
            "ones": np.flatnonzero(self.counts).tolist(),
        }


@dataclass(frozen=True, eq=False)
class Profiles:
    """Every user's week, as one row of a sparse matrix."""

    users: tuple[str, ...]
    """The user of each row, in sorted order."""
    counts: "scipy.sparse.csr_array"
    """The number of visits in each cell, as uint32 shaped (users, 168 * genres)."""
    timezone: str | None
    genres: Genres

    @cached_property
    def vectors(self) -> "scipy.sparse.csr_array":
        """The paper's binary vectors: 1 wherever there was a visit."""
        # Not bytes, which would overflow silently in a product of two profiles.
        ones = np.ones(self.counts.nnz, np.float32)
        return scipy.sparse.csr_array(
            (ones, self.counts.indices, self.counts.indptr), self.counts.shape
        )

    @cached_property
    def visits(self) -> NDArray[np.int64]:
        """The number of visits by each user."""
        return np.add.reduceat(self.counts.data, self.counts.indptr[:-1]).astype(np.int64)

    def row(self, user: str) -> int:
        """Return the number of a user's row. Raise InputError if there is no such user."""
        if person_key(user) not in self._rows:
            raise unknown_user(user, self.users)
        return self._rows[person_key(user)]

    def week(self, user: str | None = None) -> Week:
        """Return the week of one user or, by default, of all users together."""
        counts, width = self.counts, self.counts.shape[1]
        if user is None:
            totals = (np.ones(len(self.users), np.uint32) @ counts).astype(np.int64)
            user = self.users[0] if len(self.users) == 1 else f"{len(self.users):,} users"
        else:
            cells = slice(*counts.indptr[self.row(user) :][:2])
            totals = np.zeros(width, np.int64)
            totals[counts.indices[cells]] = counts.data[cells]
        return Week(user, totals.reshape(7, 24, -1), self.genres.names, self.timezone)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {person_key(user): row for row, user in enumerate(self.users)}


def cell_numbers(visits: pl.DataFrame, genres: Genres) -> NDArray[np.int32]:
    """Return the number of each visit's cell in a profile vector."""
    return hours_of_week(visits["time"]) * np.int32(len(genres.names)) + genres.numbers(visits)


def hours_of_week(times: pl.Series) -> NDArray[np.int32]:
    """Return the hour of the week of each local time, from 0 (Monday at 00:00) to 167."""
    if times.dtype != pl.Datetime or times.has_nulls():
        raise InputError("every visit needs a date and time; read the log with read_visits")
    minutes = times.dt.epoch("ms").to_numpy() // 60_000
    if len(minutes) and (span := int(np.ptp(minutes)) + 1) < len(minutes) // 2:
        # The zone's rules are slow to apply, and a busy log has fewer minutes than visits.
        first = minutes.min()
        zoned = pl.Datetime("ms", getattr(times.dtype, "time_zone", None))
        grid = pl.Series((first + np.arange(span, dtype=np.int64)) * 60_000).cast(zoned)
        return hours_of_week(grid).take(minutes - first)
    return (times.dt.weekday().to_numpy().astype(np.int32) - 1) * 24 + times.dt.hour().to_numpy()


def build_profiles(visits: Any, genres: Genres | None = None) -> Profiles:
    """Count each user's visits by weekday, hour and genre.

    `visits` is the result of `read_visits` or `scan_visits`, or a Polars frame with their columns.
    Memory grows with the number of distinct hosts and filled cells, and not with the visits.
    """
    genres = genres or Genres()
    width = HOURS_A_WEEK * len(genres.names)
    counts = scipy.sparse.csr_array((0, width), dtype=np.uint32)
    numbering = Numbering()
    waiting: list[NDArray[np.int64]] = []
    for batch in _batches(visits):
        rows, _ = numbering.of(batch["user"])
        waiting.append(rows * np.int64(width) + cell_numbers(batch, genres))
        if sum(map(len, waiting)) >= _WAITING_VISITS:
            counts, waiting = _added(counts, waiting, len(numbering)), []
    if waiting:
        counts = _added(counts, waiting, len(numbering))
    users = numbering.values
    order = users.arg_sort()
    return Profiles(tuple(users.gather(order)), counts[order.to_numpy()], _zone(visits), genres)


def _batches(visits: Any) -> Iterator[pl.DataFrame]:
    source = getattr(visits, "table", visits)
    is_stream = isinstance(source, Iterable) and not isinstance(source, pl.DataFrame)
    for frame in source if is_stream else [source]:
        if not isinstance(frame, pl.DataFrame) or not {"user", "time"} <= set(frame.columns):
            raise InputError(
                "build_profiles takes visits with the columns user, time and host; "
                "read the log with read_visits or scan_visits first"
            )
        yield from frame.iter_slices(_BATCH_ROWS)


def _zone(visits: Any) -> str | None:
    if isinstance(visits, pl.DataFrame):
        return getattr(visits.schema["time"], "time_zone", None)
    return getattr(visits, "timezone", None)


def _added(
    counts: "scipy.sparse.csr_array", waiting: list[NDArray[np.int64]], users: int
) -> "scipy.sparse.csr_array":
    """Return `counts` plus the waiting visits, each of which is given as user * width + cell."""
    width = counts.shape[1]
    # Narrow keys sort twice as fast, and SciPy then keeps narrow indices.
    dtype = np.int32 if users * width < 2**31 else np.int64
    keys, repeats = np.unique(np.concatenate(waiting, dtype=dtype), return_counts=True)
    starts = np.searchsorted(keys, np.arange(users + 1, dtype=dtype) * width).astype(np.int32)
    cells = (keys % width).astype(np.int32)
    counts.resize((users, width))
    return counts + scipy.sparse.csr_array(
        (repeats.astype(np.uint32), cells, starts), (users, width)
    )
