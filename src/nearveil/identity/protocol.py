"""Split a log into earlier visits to train on, and later visits to test with.

A *probe* is one test: some later visits of one user, whose name is hidden from the method.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearveil.core.checks import positive_number, whole_number
from nearveil.errors import InputError
from nearveil.identity.bags import EARLIER_SHARE, Per, midnight_cut

Cut: TypeAlias = Literal["user", "date"] | date
"""Where to split: at a date for each "user", at one "date" for all, or at the start of this day."""

LEAST_VISITS_A_DAY = 20

_DAY = pl.col("time").dt.date()


@dataclass(frozen=True, eq=False)
class Split:
    """A log in two parts. Each part is sorted by user and then by time."""

    earlier: pl.DataFrame
    later: pl.DataFrame
    users: list[str]
    """The users of the earlier part, in sorted order. The later part has no others."""
    left_out: int
    """The number of users who were left out because the split gives them no earlier visits."""
    first_later_day: date | None
    """The first day after the cut, or None when each user has their own."""
    sampled_from: int | None = None
    """The number of users in the whole log, if these users are a random sample of them."""

    def with_column(self, name: str, make: Callable[[pl.DataFrame], Any]) -> "Split":
        """Return the split with one more column, which `make` computes from all the visits."""
        table = pl.concat([self.earlier, self.later])
        table = table.with_columns(pl.Series(name, make(table)))
        return replace(self, earlier=table[: len(self.earlier)], later=table[len(self.earlier) :])


@dataclass(frozen=True, eq=False)
class Probes:
    """A set of probes, with their owners."""

    table: pl.DataFrame
    """The visits, without their user and with a `bag` column that numbers the probes from 0."""
    truth: NDArray[np.int64]
    """The owner of each probe, as an index into the split's `users`."""
    available: int
    """The number of probes before any sampling."""

    @cached_property
    def counts(self) -> dict[int, int]:
        """The number of probes of each owner who has any, in the order of the split's `users`."""
        return dict(Counter(self.truth.tolist()))

    @classmethod
    def joined(cls, sets: Collection["Probes"]) -> tuple["Probes", list[slice]]:
        """Return several sets as one, which is quicker to score, and where each lies in it."""
        bounds = list(pairwise(accumulate(map(len, sets), initial=0)))
        table = pl.concat(
            probes.table.with_columns(pl.col("bag") + first)
            for probes, (first, _) in zip(sets, bounds, strict=True)
        )
        truth = np.concatenate([probes.truth for probes in sets])
        return cls(table, truth, len(truth)), [slice(*pair) for pair in bounds]

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, run: slice) -> "Probes":
        first, stop, _ = run.indices(len(self))
        start, end = self.table["bag"].search_sorted(pl.Series([first, stop]), "left")
        table = self.table[start:end].with_columns(pl.col("bag") - first)
        return Probes(table, self.truth[run], self.available)


def split_visits(
    visits: Any,
    cut: Cut = "user",
    *,
    share: float = EARLIER_SHARE,
    users: int | None = None,
    seed: int = 0,
) -> Split:
    """Cut a log at the midnight that puts closest to `share` of the visits before it.

    `users` keeps only a random sample of that many users.
    """
    positive_number("share", share, below=1)
    table, rng = _checked(visits), np.random.default_rng(whole_number("seed", seed, low=0))
    names, sampled_from = table["user"].unique().sort(), None
    if users is not None and whole_number("users", users, low=2) < len(names):
        names, sampled_from = names.gather(rng.permutation(len(names))[:users]), len(names)
        table = table.filter(pl.col("user").is_in(names.implode()))
    table, everybody = table.sort("user", "time", maintain_order=True), len(names)
    if cut == "user":
        day, owners = None, table["user"].rle_id().to_numpy().astype(np.int64)
        each = np.split(_day_numbers(table), np.flatnonzero(np.diff(owners)) + 1)
        cuts = np.array([midnight_cut(days, share) for days in each])
        is_earlier = _places_in_runs(owners) < cuts[owners]
    else:
        day = _one_day(table, cut, share)
        is_earlier = table.select(day > _DAY).to_series().to_numpy()
    earlier = table.filter(is_earlier)
    known = earlier["user"].unique(maintain_order=True)
    later = table.filter(pl.Series(~is_earlier), pl.col("user").is_in(known.implode()))
    if len(known) < 2 or later.is_empty():
        raise InputError(
            f"the log has {everybody:,} user{'s' * (everybody != 1)}, and "
            f"{later['user'].n_unique():,} with visits on both sides of the split. Comparing users "
            "needs at least two with visits on different days; give a longer log or another split"
        )
    return Split(earlier, later, known.to_list(), everybody - len(known), day, sampled_from)


def make_probes(split: Split, per: Per, *, most: int | None = None, seed: int = 0) -> Probes:
    """Cut the later visits into probes.

    `per` is "all" for one probe a user, "day" for each day with at least 20 visits, or a number for
    runs of exactly that many visits, which do not overlap. If there are more than `most` probes, a
    random sample is kept, spread as evenly as possible over the users.
    """
    later = split.later
    owners = later["user"].cast(pl.Enum(split.users)).to_physical().to_numpy().astype(np.int64)
    opens = np.diff(owners, prepend=-1) != 0
    if per == "day":
        days = _day_numbers(later)
        opens[1:] |= days[1:] != days[:-1]
        least = LEAST_VISITS_A_DAY
    elif per == "all":
        least = 1
    else:
        least = whole_number("the number of visits in a probe", per, high=2**31)
        opens = _places_in_runs(owners) % least == 0
    firsts = np.flatnonzero(opens)
    kept = np.flatnonzero(np.diff(firsts, append=len(owners)) >= least)
    available = len(kept)
    if most is not None and available > most:
        kept = kept[_even_sample(owners[firsts[kept]], most, seed)]
    numbers = np.full(len(firsts), -1, np.int64)
    numbers[kept] = np.arange(len(kept))
    table = later.drop("user").with_columns(bag=numbers[np.cumsum(opens) - 1])
    return Probes(table.filter(pl.col("bag") >= 0), owners[firsts[kept]], available)


def probe_sets(split: Split, kinds: Sequence[Per], most: int, seed: int) -> dict[Per, Probes]:
    """Return the probes of each kind, leaving out any kind of which the log has none."""
    made = {per: make_probes(split, per, most=most, seed=seed) for per in kinds}
    if not any(made.values()):
        raise InputError(
            "no user has enough later visits for a test; ask for fewer, as with --per 10, "
            "or in Python probes=[10] to evaluate and amounts=[10] to audit"
        )
    return {per: probes for per, probes in made.items() if probes}


def _checked(visits: Any) -> pl.DataFrame:
    table = getattr(visits, "table", visits)
    if not isinstance(table, pl.DataFrame) or not {"user", "time", "host"} <= set(table.columns):
        raise InputError("visits need the columns user, time and host; read them with read_visits")
    if table.schema["time"] != pl.Datetime or any(
        table["user", "time", "host"].null_count().row(0)
    ):
        raise InputError("every visit needs a user, a time and a host; read them with read_visits")
    return table.with_columns(pl.col("user", "host").cast(pl.String))


def _day_numbers(table: pl.DataFrame) -> NDArray[np.int32]:
    return table.select(_DAY.to_physical()).to_series().to_numpy()


def _one_day(table: pl.DataFrame, cut: Cut, share: float) -> date:
    if isinstance(cut, date):
        return date(cut.year, cut.month, cut.day)
    if cut != "date":
        raise InputError(f"the split is {cut!r}; choose 'user', 'date' or a date")
    table = table.select("time").sort("time")
    earlier = midnight_cut(_day_numbers(table), share)
    return table["time"][earlier - 1].date() + timedelta(days=1) if earlier else date.min


def _places_in_runs(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return how many equal values come before each of these sorted values."""
    return np.arange(len(values)) - np.searchsorted(values, values)


def _even_sample(owners: NDArray[np.int64], size: int, seed: int) -> NDArray[np.int64]:
    """Return a sorted sample that takes one probe from each owner in turn, until it is full."""
    rng = np.random.default_rng(seed)
    shuffled = np.lexsort((rng.random(len(owners)), owners))
    turns = _places_in_runs(owners) + rng.random(len(owners))
    return np.sort(shuffled[np.argsort(turns)[:size]])
