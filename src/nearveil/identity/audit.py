"""How re-identifiable a log's users are, by how much is seen, and how far coarser data helps.

The adversary holds everybody's earlier visits with names, and then sees a run of later visits
without one. They use the `templates` method. A better one may exist, so every rate is a floor.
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
    """What is kept of each visit."""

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
"""The most probes of each amount of browsing. Any more are sampled."""


@dataclass(frozen=True, eq=False)
class Exposure:
    view: str
    per: Per
    top1: Estimate
    top5: Estimate
    """This rate and `top1` are means over users."""
    user_top1: Floats
    """The top-1 rate of each user who has a probe, in sorted order."""

    @property
    def usually_found(self) -> int:
        """The number of users who are ranked first more often than not."""
        return int((self.user_top1 > 0.5).sum())


@dataclass(frozen=True, eq=False)
class Audit:
    split: Split
    probes: dict[Per, Probes]
    """An amount that no user reaches is left out."""
    results: list[Exposure]

    def chance(self, k: int = 1) -> float:
        """How often a blind guess has the right user in its top k."""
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
    """Identify the same probes in each of `VIEWS`. `users` takes a random sample of users."""
    split = split_visits(visits, cut, share=share, users=users, seed=seed)
    progress("Giving visits genres", 0, 1)
    split = split.with_column("genre", (genres or Genres()).of)
    progress("Giving visits genres", 1, 1)
    scored = probe_sets(split, amounts, MOST_PROBES, seed)
    results = []
    for key, view in VIEWS.items():
        progress(view.name, 0, len(scored))
        templates = Templates(hours=view.hours).fit(_seen(split.earlier, "user", view))
        for done, (per, probes) in enumerate(scored.items(), 1):
            credits = _credits(templates, probes, view)
            top1, top5 = (metrics.mean_over_users(c, probes.truth, seed=seed) for c in credits)
            by_user = metrics.user_means(credits[0], probes.truth)
            results.append(Exposure(key, per, top1, top5, by_user))
            progress(view.name, done, len(scored))
    return Audit(split, scored, results)


def _seen(visits: pl.DataFrame, owner: str, view: View) -> pl.DataFrame:
    return visits.select(owner, "time", host=pl.col(view.column).cast(pl.String))


def _credits(templates: Templates, probes: Probes, view: View) -> Floats:
    """Top-1 and top-5 credit, shaped (2, probes). Only a block of scores exists at a time."""
    credits = np.empty((2, len(probes)))
    for block in blocks(len(probes), len(templates.classes_)):
        some = probes[block]
        scores = templates.decision_function(_seen(some.table, "bag", view))
        credits[:, block] = [metrics.top_k_credit(scores, some.truth, k) for k in (1, 5)]
    return credits
