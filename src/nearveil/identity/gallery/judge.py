"""Reading a gallery: identify probes, and verify claims."""

import math
from bisect import bisect, bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl
from msgspec.structs import replace
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError
from nearveil.identity.bags import DAY, Bags, Integers, Per, hashed_hosts, is_among
from nearveil.identity.gallery.assignment import assign
from nearveil.identity.gallery.results import (
    Candidate,
    Decision,
    Identification,
    Verification,
    clock,
    reasons,
)
from nearveil.identity.gallery.schema import (
    Background,
    History,
    Settings,
    Template,
    model_of,
    rows_of,
)
from nearveil.identity.gallery.spellings import Spellings
from nearveil.identity.gallery.store import Store
from nearveil.identity.gallery.thresholds import Thresholds
from nearveil.identity.models import ProbeScorer, Scores
from nearveil.identity.monitor.account import Account
from nearveil.identity.monitor.evidence import LEAST_FLOOD, suspicion
from nearveil.identity.monitor.floods import flooded_host
from nearveil.identity.templates.contrast import ContrastScorer
from nearveil.visits.genres.known import KnownSites

Probe = Literal["all", "day", "sitting"]

_VISITS_AT_ONCE = 200_000
_SCORES_AT_ONCE = 1 << 22
_SITTING_VISITS_AT_ONCE, _SITTINGS_AT_ONCE = 50_000, 1000
_STALE_FALL = 1.0
"""How many deviations owners' low scores fall when a stale template's age grows e-fold."""


@dataclass(frozen=True)
class JudgedLog:
    """A log to be judged: one bag for each value of its user field."""

    names: list[str]
    bags: Bags
    hosts: NDArray[np.object_]
    """Each visit's host in the clear, so that a verdict's reasons can name it."""

    @classmethod
    def of(cls, user: str, visits: NDArray[np.void]) -> "JudgedLog":
        """Return a log of one user, with the hosts' hashes in place of their names."""
        return cls([user], Bags.of_each([visits]), visits["host"].astype(object))

    def only(self, kept: NDArray[np.bool_]) -> "JudgedLog":
        bags, hosts = self.bags.only(kept), self.hosts[np.repeat(kept, self.bags.sizes)]
        return JudgedLog([*compress(self.names, kept)], bags.renumbered(), hosts)

    def runs(self, per: Per | Probe, most: int) -> Iterator[tuple[Bags, list[NDArray[np.object_]]]]:
        """Cut the bags, and yield them `most` at a time with the hosts of each."""
        done = 0
        cut = self.bags.at_pauses() if per == "sitting" else self.bags.cut(per)
        for bags in cut.runs(_VISITS_AT_ONCE, most):
            yield bags, np.split(self.hosts[done : done + len(bags.visits)], bags.starts[1:-1])
            done += len(bags.visits)


class Judge:
    """Judges visits by one version of a gallery's models. Use it while `reading` the store."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self.settings = store, settings
        self.background = store.get("shared", "background", Background)
        self.baseline = self.background.thresholds.baseline if self.background else None
        self.model = model_of(settings, self.background, {})
        self.spellings = Spellings(store)
        # Bags come user by user, so only the latest user's history is worth keeping.
        self._history = lru_cache(1)(lambda user: store.require("histories", user, History).visits)
        history = self._history
        self._known_hosts = lru_cache(1)(lambda user: {*history(user)["host"].tolist()})

    @cached_property
    def ends(self) -> dict[str, int]:
        """The last second of the history of each user who is ready to be judged."""
        return {name: t.last for name, t in self._store.items("templates", Template) if t.ready}

    @cached_property
    def famous_hosts(self) -> dict[int, str]:
        """Well-known hosts by their hashes, for naming the hashed hosts of a history."""
        hosts = [prefix + domain for domain in KnownSites().domains for prefix in ("", "www.")]
        return dict(zip(hashed_hosts(hosts, self.settings.salt).tolist(), hosts, strict=True))

    def is_ready(self, users: pl.Series) -> pl.Series:
        """Whether each name, in any spelling, is that of a user who can be judged."""
        names = users.unique().to_list()
        return users.is_in(
            [n for n in names if not self.ends.keys().isdisjoint(self.spellings.of(n))]
        )

    def flood(self, user: str, visits: NDArray[np.void]) -> tuple[int, int] | None:
        """Return the hash of a new host that these visits flood, and its visits, or None."""
        least = self.baseline.flood if self.baseline else LEAST_FLOOD
        host = flooded_host(visits, lambda: self._history(user), least)
        return None if host is None else (host, int(np.count_nonzero(visits["host"] == host)))

    def evidence(self, users: Sequence[str], sittings: Bags) -> Scores:
        """Return each sitting's evidence of an intruder. The owners are indices into `users`."""
        assert self.baseline
        templates = [self._store.require("templates", user, Template) for user in users]
        scorer = self.model.scorer(rows_of(templates), users)
        days, lasts = np.array([(template.days, template.last) for template in templates]).T
        found = [
            suspicion(scorer, run, run.owners, days[run.owners], lasts[run.owners])
            for run in sittings.runs(_SITTING_VISITS_AT_ONCE, _SITTINGS_AT_ONCE)
        ]
        return self.baseline.evidence(np.concatenate(found))

    def likeness(self, visits: NDArray[np.void], false_matches: float) -> str | None:
        """Return the enrolled user whom these visits match, if any."""
        return next(self.identify(JudgedLog.of("", visits), 1, false_matches)).match

    def daily_decisions(self, user: str, visits: NDArray[np.void]) -> dict[int, Decision]:
        """Return what `verify` decides by default for each day of one user's visits."""
        results = self.verify(JudgedLog.of(user, visits), "day", 0.01)
        days = np.unique(visits["second"] // DAY).tolist()
        return {day: result.decision for day, result in zip(days, results, strict=True)}

    def identify(
        self,
        probes: JudgedLog,
        top: int,
        false_matches: float,
        per: Probe = "all",
        one_to_one: bool = False,
    ) -> Iterator[Identification]:
        names, standings, scorer = self._everyone
        # A stranger has as many chances to pass as there are users.
        far = -math.expm1(math.log1p(-false_matches) / len(names))
        most = max(1, _SCORES_AT_ONCE // len(names))
        summed, assigned = (
            assign(scorer, probes.bags, len(names), most) if one_to_one else (None, None)
        )
        for bags, hosts in probes.runs(per, most):
            ranks, scores = scorer.compare(bags)
            busy = np.ones(len(bags), np.int64)
            has_lines = self.background and self.background.thresholds.habits
            if has_lines and isinstance(scorer, ContrastScorer):
                busy = _busy_days(bags)
                if (is_long := busy > 1).any():
                    ranks[is_long] = scores[is_long] = scorer.compare_habits(bags.only(is_long))
            order, is_free = -ranks, np.ones(len(bags), bool)
            if summed is not None and assigned is not None:
                ranks, users = summed[bags.owners], assigned[bags.owners]
                order, is_free = -ranks, users >= 0
                order[is_free, users[is_free]] = -np.inf
            best = np.argpartition(order, min(top, len(names)) - 1, axis=1)[:, :top]
            best = np.take_along_axis(best, np.take_along_axis(order, best, 1).argsort(1), 1)
            weights = np.split(scorer.explain(bags, best[:, 0])[1], bags.starts[1:-1], axis=1)
            for bag, first in enumerate(best[:, 0]):
                evidence = bags[bag], hosts[bag], scores[bag, first], weights[bag]
                decision, why, needed, _ = self._decide(
                    names[first], standings[first], *evidence, far, int(busy[bag])
                )
                candidates = [Candidate(names[user], float(ranks[bag, user])) for user in best[bag]]
                match = names[first] if decision == "accept" and is_free[bag] else None
                probe = probes.names[bags.owners[bag]]
                score = None if decision == "insufficient" else float(scores[bag, first])
                learnt = self._learnt(names[first], standings[first], bags[bag])
                yield Identification(
                    probe,
                    match,
                    candidates,
                    len(hosts[bag]),
                    _with_warning(why, learnt),
                    score,
                    needed,
                    learnt,
                    is_stale(standings[first], bags[bag]["second"][0]),
                    _period(bags[bag], per),
                )

    def verify(self, probes: JudgedLog, per: Per, far: float) -> Iterator[Verification]:
        templates = self.templates(probes.names)
        suspected = [self._suspected_since(user) for user in probes.names]
        for bag, hosts, owner, score, weights in self._score_claims(probes, per, templates):
            user, template = probes.names[owner], templates[owner]
            decision, why, needed, floor = self._decide(
                user, template, bag, hosts, score, weights, far
            )
            # A score counts a host once, however often it was asked for.
            if decision != "insufficient" and (flood := self.flood(user, bag)):
                host = hosts[np.argmax(bag["host"] == flood[0])]
                why.insert(0, f"against: {host} (a new host, with {flood[1]:,} visits)")
                decision = "challenge" if decision == "accept" else decision
            # One ordinary day does not outweigh the days that raised an incident.
            if decision == "accept" and bag["second"][-1] >= suspected[owner]:
                decision, why = "challenge", ["against: the account has an open incident", *why]
            shown = None if decision == "insufficient" else score
            learnt = self._learnt(user, template, bag) if template else 0
            yield Verification(
                user,
                _period(bag, per),
                shown,
                decision,
                len(bag),
                _with_warning(why, learnt),
                needed,
                floor,
                learnt,
                template is not None and is_stale(template, bag["second"][0]),
            )

    def templates(self, names: Sequence[str]) -> list[Template | None]:
        return [self._store.get("templates", name, Template) for name in names]

    def _score_claims(
        self, probes: JudgedLog, per: Per, templates: Sequence[Template | None]
    ) -> Iterator[tuple[NDArray[np.void], NDArray[np.object_], int, float, Scores]]:
        """Yield each bag's visits, hosts, owner, score for that owner, and visits' weights."""
        scorer = self.model.scorer(rows_of([found or _NOBODY for found in templates]), probes.names)
        for bags, hosts in probes.runs(per, _SCORES_AT_ONCE // max(256, len(templates))):
            scores, weights = scorer.explain(bags, bags.owners)
            for bag, part in enumerate(np.split(weights, bags.starts[1:-1], axis=1)):
                yield bags[bag], hosts[bag], int(bags.owners[bag]), float(scores[bag]), part

    @cached_property
    def _everyone(self) -> tuple[list[str], list[Template], ProbeScorer]:
        """All users' names, their templates without the weights, and a scorer that has those."""
        found = dict(self._store.items("templates", Template))
        if not found:
            raise InputError(f"{self._store.path} has no users; enrol a log first")
        scorer = self.model.scorer(rows_of([*found.values()]), [*found])
        return [*found], [replace(t, features=b"", weights=b"") for t in found.values()], scorer

    def _suspected_since(self, user: str) -> float:
        """Return the start of the user's open incident, or infinity if there is none."""
        incidents = (self._store.get("accounts", user, Account) or Account()).incidents
        return min((found.start for found in incidents if found.status == "open"), default=math.inf)

    def _learnt(self, user: str, template: Template, visits: NDArray[np.void]) -> int:
        """Count the visits that are already in the user's history."""
        first, last = visits["second"][[0, -1]]
        if first > template.last or last < template.first:
            return 0
        history = self._history(user)
        then = history[bisect_left(history["second"], first) : bisect(history["second"], last)]
        return int(is_among(visits, then).sum())

    def _decide(
        self,
        user: str,
        template: Template | None,
        visits: NDArray[np.void],
        hosts: NDArray[np.object_],
        score: float,
        weights: Scores,
        far: float,
        days: int = 1,
    ) -> tuple[Decision, list[str], float | None, float | None]:
        """Return the decision, its reasons, and the thresholds for acceptance and rejection."""
        if template is None or not template.ready:
            cause = "too little enrolled history" if template else "not enrolled"
            return "insufficient", [cause], None, None
        if len(visits) < limits.PROBE_VISITS:
            return "insufficient", [f"fewer than {limits.PROBE_VISITS} visits"], None, None
        background = self.background
        if (thresholds := background.thresholds if background else template.lines) is None:
            raise self._store.damaged("its background is missing")
        if isinstance(thresholds, Thresholds):
            lines = thresholds.lines(len(visits), far, days)
        else:
            lines = thresholds.lines(len(visits), far)
        if background and background.contrast:
            # Habits drift, so a low score says less against an old template.
            age = (visits["second"][0] - template.last) / (limits.FRESH_DAYS * DAY)
            lines = lines._replace(reject=lines.reject - _STALE_FALL * math.log(max(1, age)))
        needed, floor = _finite(lines.accept), _finite(lines.reject)
        # Hours and pace alone are never enough to accept, and nor is one shared host.
        vouched = weights[0].max() > 1e-9 and (background or len({*hosts}) >= limits.ACCEPTED_HOSTS)
        known = self._known_hosts(user)
        if score >= lines.accept and vouched:
            return "accept", reasons(visits, hosts, weights, known, in_favour=True), needed, floor
        decision: Decision = "challenge" if score >= lines.reject else "reject"
        return decision, reasons(visits, hosts, weights, known, in_favour=False), needed, floor


_NOBODY = Template(b"", b"", 0, 0, 0, 0, ready=False, lines=None)


def is_stale(template: Template, second: int) -> bool:
    return bool(second - template.last > limits.FRESH_DAYS * DAY)


def _busy_days(probes: Bags) -> Integers:
    """Count each probe's days that have enough visits to be judged."""
    days = probes.renumbered().cut("day")
    return np.bincount(days.owners[days.sizes >= limits.PROBE_VISITS], minlength=len(probes))


def _with_warning(why: list[str], learnt: int) -> list[str]:
    return [*why, f"no test: {learnt:,} of these visits trained the template"] if learnt else why


def _finite(line: float) -> float | None:
    """Return None in place of infinity, which JSON cannot hold."""
    return float(line) if math.isfinite(line) else None


def _period(visits: NDArray[np.void], per: Per | Probe) -> str:
    first, last = clock(visits["second"][0]), clock(visits["second"][-1])
    return first[:10] if per == "day" else f"{first}/{last}"
