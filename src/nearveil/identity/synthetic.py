"""Logs of invented users, for demonstrations and tests of scale.

A user has a pace, a few habitual hours, a taste in topics and some favourite sites, which are
slowly replaced. They browse in sittings, and stay on a site for a few pages. Everybody shares the
popular sites. Real people are less regular, so accuracy on these logs predicts nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.core.checks import positive_number, share, whole_number
from nearveil.core.rows import blocks
from nearveil.errors import InputError

MOST_USERS = 10_000_000
MOST_DAYS = 3_660
MOST_VISITS_A_DAY = 1_000
MOST_VISITS = 1_000_000_000

_POPULAR = (
    *("google.com", "youtube.com", "facebook.com", "wikipedia.org", "mail.google.com"),
    *("amazon.com", "reddit.com", "bing.com", "instagram.com", "outlook.com", "bbc.com"),
    *("linkedin.com", "netflix.com", "github.com", "ebay.com", "nytimes.com", "espn.com"),
    *("spotify.com", "paypal.com", "booking.com", "stackoverflow.com", "twitch.tv", "imdb.com"),
)
# The other sites lie under the reserved .example, with a first label that gives their genre.
_TOPICS = (
    *("news", "forum", "music", "games", "sport", "shop", "finance", "tech", "books", "jobs"),
    *("travel", "auto", "health", "video", "blog", "mail"),
)
_FAVOURITES, _TASTES, _HABITS = 24, 3, 3
_VISITS_A_SITTING = 8
_SHARE_STAYING, _SHARE_POPULAR, _SHARE_EXPLORING = 0.45, 0.35, 0.25
_BATCH_VALUES = 1_000_000
_HOUR, _DAY = 3_600, 86_400

_Integers: TypeAlias = NDArray[np.int64]


def generate_visits(
    users: int = 20,
    days: int = 28,
    *,
    visits_a_day: float = 50,
    drift: float = 0.01,
    start: date = date(2024, 1, 1),
    seed: int = 0,
    takeover: date | None = None,
) -> pl.DataFrame:
    """Return a generated log with the columns user, time and host, sorted by user and time.

    `visits_a_day` is the mean over users. `drift` is the share of favourites replaced in a day.
    From the day `takeover` on, a stranger uses the first account in place of its owner.
    """
    return pl.concat(SyntheticLog(users, days, visits_a_day, drift, start, seed, takeover))


@dataclass(frozen=True)
class SyntheticLog:
    """The log of `generate_visits`, generated in batches of whole users to bound memory."""

    users: int
    days: int
    visits_a_day: float
    drift: float
    start: date
    seed: int
    takeover: date | None = None

    def __post_init__(self) -> None:
        users = whole_number("users", self.users, high=MOST_USERS)
        days = whole_number("days", self.days, high=MOST_DAYS)
        pace = positive_number("visits_a_day", self.visits_a_day, below=MOST_VISITS_A_DAY)
        share("drift", self.drift)
        whole_number("seed", self.seed, low=0)
        if users * days * pace > MOST_VISITS:
            raise InputError(
                f"that makes about {users * days * pace:,.0f} visits and the limit is "
                f"{MOST_VISITS:,}; ask for fewer users, days or visits a day"
            )
        if not isinstance(self.start, date) or not 1971 <= self.start.year <= 2080:
            raise InputError(f"start is {self.start}; give a date from 1971 to 2080")
        if self.takeover is not None and not (
            isinstance(self.takeover, date)
            and 0 <= self.takeover.toordinal() - self.start.toordinal() < self.days
        ):
            raise InputError(
                f"takeover is {self.takeover}; give one of the log's {self.days} days from "
                f"{self.start}"
            )

    def __iter__(self) -> Iterator[pl.DataFrame]:
        batches = self._batches()
        yield self._taken_over(next(batches)) if self.takeover else next(batches)
        yield from batches

    def _taken_over(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Replace the first user's visits from the day of the takeover with a stranger's."""
        victim, is_late = batch["user"][0], pl.col("time") >= self.takeover
        stranger = next(replace(self, users=1, seed=self.seed + 1)._batches()).filter(is_late)
        kept = batch.filter((pl.col("user") != victim) | ~is_late)
        return pl.concat([kept, stranger.with_columns(user=pl.lit(victim))]).sort(
            "user", maintain_order=True
        )

    def _batches(self) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(self.seed)
        sites = range(self._sites_a_topic)
        hosts = pl.Series([*_POPULAR, *(f"{t}.site{n}.example" for n in sites for t in _TOPICS)])
        values = self.days * max(self.visits_a_day, 1) + _FAVOURITES * self._generations
        midnight = (self.start.toordinal() - date(1970, 1, 1).toordinal()) * _DAY
        digits = max(6, len(str(self.users)))
        for block in blocks(self.users, int(values), _BATCH_VALUES):
            names = pl.Series([f"u{n + 1:0{digits}}" for n in range(block.start, block.stop)])
            user, second, is_first = self._visits(rng, *self._sittings(rng, len(names)))
            site = self._sites(rng, len(names), user, second // _DAY, is_first)
            kept = np.flatnonzero(second < self.days * _DAY)
            kept = kept[np.argsort((user * self.days * _DAY + second)[kept], kind="stable")]
            time = pl.Series((second[kept] + midnight) * 1_000_000).cast(pl.Datetime("us"))
            yield pl.DataFrame(
                {"user": names.gather(user[kept]), "time": time, "host": hosts.gather(site[kept])}
            )

    @property
    def _sites_a_topic(self) -> int:
        # The web is larger than any log, but what a crowd sees of it grows slowly.
        return int(100 + 30 * self.users**0.5)

    @property
    def _generations(self) -> int:
        return int(self.days * self.drift) + 2

    def _sittings(self, rng: np.random.Generator, users: int) -> tuple[_Integers, _Integers]:
        """Return each sitting's user and first second."""
        pace = rng.lognormal(-(0.5**2) / 2, 0.5, (users, 1)) * self.visits_a_day / _VISITS_A_SITTING
        is_weekend = (self.start.weekday() + np.arange(self.days)) % 7 >= 5
        by_day = np.where(is_weekend, rng.lognormal(-0.4, 0.8, (users, 1)), 1)
        counts = rng.poisson(pace * by_day / by_day.mean(axis=1, keepdims=True))
        idle = np.flatnonzero(~counts.any(axis=1))
        counts[idle, rng.integers(self.days, size=len(idle))] = 1
        user, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), self.days)
        habits = rng.normal(15, 4, (users, 2, _HABITS))
        hour = habits[user, is_weekend[day].astype(np.int64), _ranks(rng, _HABITS, len(user))]
        hour = (hour + rng.normal(0, 1.5, len(user))) % 24
        return user, day * _DAY + np.minimum((hour * _HOUR).astype(np.int64), _DAY - 1)

    def _visits(
        self, rng: np.random.Generator, user: _Integers, opening: _Integers
    ) -> tuple[_Integers, _Integers, NDArray[np.bool_]]:
        """Return each visit's user and second, and whether it is the first of a sitting."""
        lengths = rng.geometric(1 / _VISITS_A_SITTING, len(user))
        firsts = np.cumsum(lengths) - lengths
        log_gap = rng.normal(3.3, 0.4, user.max() + 1)
        user = np.repeat(user, lengths)
        elapsed = np.cumsum(2 + np.exp(rng.normal(log_gap[user], 1)).astype(np.int64))
        is_first = np.zeros(len(user), np.bool_)
        is_first[firsts] = True
        return user, elapsed + np.repeat(opening - elapsed[firsts], lengths), is_first

    def _sites(
        self,
        rng: np.random.Generator,
        users: int,
        user: _Integers,
        day: _Integers,
        is_first: NDArray[np.bool_],
    ) -> _Integers:
        """Return each visit's index in the list of hosts."""
        moves = is_first | (rng.random(len(user)) >= _SHARE_STAYING)
        user, day, count = user[moves], np.minimum(day[moves], self.days), int(moves.sum())
        tastes = rng.integers(len(_TOPICS), size=(users, _TASTES))
        shape = (users, _FAVOURITES, self._generations)
        topics = tastes[np.arange(users)[:, None, None], _ranks(rng, _TASTES, shape)]
        favourites, ages = self._site_of(rng, topics), rng.random(shape[:2])
        slot = _ranks(rng, _FAVOURITES, count)
        site = favourites[user, slot, (ages[user, slot] + day * self.drift).astype(np.int64)]
        kind = rng.random(count)
        popular, exploring = kind < _SHARE_POPULAR, kind >= 1 - _SHARE_EXPLORING
        site[popular] = _ranks(rng, len(_POPULAR), popular.sum())
        site[exploring] = self._site_of(rng, rng.integers(len(_TOPICS), size=exploring.sum()))
        return site[np.cumsum(moves) - 1]

    def _site_of(self, rng: np.random.Generator, topics: _Integers) -> _Integers:
        ranks = _ranks(rng, self._sites_a_topic, topics.shape)
        return len(_POPULAR) + ranks * len(_TOPICS) + topics


def _ranks(rng: np.random.Generator, count: int, size: Any) -> _Integers:
    """Draw numbers below `count`, with a chance that falls as one over the rank (Zipf's law)."""
    return np.minimum(((count + 1.0) ** rng.random(size)).astype(np.int64), count) - 1
