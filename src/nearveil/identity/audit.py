"""Measure how identifiable a log's users are, and how much keeping less data would help.

The attacker knows everybody's earlier visits, and then sees some later visits without a name. They
use the `templates` method. A better method may exist, so every rate is a lower bound.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from nearveil.core.rows import blocks
from nearveil.core.work import Progress, silent
from nearveil.identity import metrics
from nearveil.identity.bags import EARLIER_SHARE, Per
from nearveil.identity.metrics import Estimate, Floats
from nearveil.identity.protocol import Cut, Probes, Split, probe_sets, split_visits
from nearveil.identity.templates.contrast import Templates
from nearveil.visits.genres import Genres


class View(NamedTuple):
    """A version of the log: the column that is kept of each visit, and whether its time is."""

    name: str
    column: str
    hours: bool


VIEWS = {
    "hosts+hours": View("Hosts and hours", "host", True),
    "hosts": View("Hosts only", "host", False),
    "genres+hours": View("Genres and hours", "genre", True),
    "genres": View("Genres only", "genre", False),
}
AMOUNTS: tuple[Per, ...] = (1, 3, 10, 30, 100, 300, "all")
MOST_PROBES = 3_000
"""The most probes for each amount of browsing. If the log has more, they are sampled."""


@dataclass(frozen=True, eq=False)
class Exposure:
    """How often users are identified in one view, from one amount of browsing."""

    view: str
    per: Per
    top1: Estimate
    top5: Estimate
    """This rate and `top1` are means over users."""
    user_top1: Floats
    """The top-1 rate of each user who has a probe, in sorted order."""

    @property
    def usually_found(self) -> int:
        """The number of users who are ranked first for more than half of their probes."""
        return int((self.user_top1 > 0.5).sum())


@dataclass(frozen=True, eq=False)
class Audit:
    split: Split
    probes: dict[Per, Probes]
    """The probes for each amount of browsing. An amount that no user reaches is left out."""
    results: list[Exposure]

    def chance(self, k: int = 1) -> float:
        """Return how often a blind guess has the right user in its top k."""
        return min(1.0, k / len(self.split.users))


def audit(
    visits: Any,
    *,
    amounts: Sequence[Per] = AMOUNTS,
    cut: Cut = "user",
    share: float = EARLIER_SHARE,
    genres: Genres | None = None,
    users: int | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Audit:
    """Measure how often users are identified from each of the `amounts`, in each of the `VIEWS`.

    `cut`, `share`, `users` and `seed` go to `split_visits`. An amount is a `per` of `make_probes`.
    """
    split = split_visits(visits, cut, share=share, users=users, seed=seed)
    progress("Finding each site's genre", 0, 1)
    split = split.with_column("genre", (genres or Genres()).of)
    progress("Finding each site's genre", 1, 1)
    scored = probe_sets(split, amounts, MOST_PROBES, seed)
    (joined, places), results = Probes.joined(scored.values()), []
    for key, view in VIEWS.items():
        progress(view.name, 0, 2)
        templates = Templates(hours=view.hours).fit(_seen(split.earlier, "user", view))
        progress(view.name, 1, 2)
        credits = _credits(templates, joined, view)
        for (per, probes), place in zip(scored.items(), places, strict=True):
            first, five = credits[:, place]
            top1, top5 = (
                metrics.mean_over_users(c, probes.truth, seed=seed) for c in (first, five)
            )
            results.append(Exposure(key, per, top1, top5, metrics.user_means(first, probes.truth)))
        progress(view.name, 2, 2)
    return Audit(split, scored, results)


def _seen(visits: pl.DataFrame, owner: str, view: View) -> pl.DataFrame:
    return visits.select(owner, "time", host=pl.col(view.column).cast(pl.String))


def _credits(templates: Templates, probes: Probes, view: View) -> Floats:
    """Return the top-1 and top-5 credit, shaped (2, probes). Probes are scored in blocks."""
    credits = np.empty((2, len(probes)))
    for block in blocks(len(probes), len(templates.classes_)):
        some = probes[block]
        scores = templates.decision_function(_seen(some.table, "bag", view))
        credits[:, block] = [metrics.top_k_credit(scores, some.truth, k) for k in (1, 5)]
    return credits
