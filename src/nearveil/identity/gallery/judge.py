"""Reading a gallery: identify probes, and verify claims."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError
from nearveil.identity.bags import Bags, Per
from nearveil.identity.gallery.results import (
    Candidate,
    Decision,
    Identification,
    Verification,
    clock,
    reasons,
)
from nearveil.identity.gallery.schema import Background, Settings, Template, model_of, rows_of
from nearveil.identity.gallery.spellings import Spellings
from nearveil.identity.gallery.store import Store
from nearveil.identity.models import ProbeScorer, Scores

_VISITS_AT_ONCE = 200_000
_SCORES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class JudgedLog:
    """A log to be judged: one bag for each value of its user field."""

    names: list[str]
    bags: Bags
    hosts: NDArray[np.object_]
    """Each visit's host in the clear, so that a verdict's reasons can name it."""

    def runs(self, per: Per, most: int) -> Iterator[tuple[Bags, list[NDArray[np.object_]]]]:
        """The bags once cut, a few at a time, with the hosts of each."""
        done = 0
        for bags in self.bags.cut(per).runs(_VISITS_AT_ONCE, most):
            yield bags, np.split(self.hosts[done : done + len(bags.visits)], bags.starts[1:-1])
            done += len(bags.visits)


class Judge:
    """One state of a gallery. Its methods read the store, so call them while `reading` it."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self.settings = store, settings
        self.background = store.get("shared", "background", Background)
        self._model = model_of(settings, self.background, {})
        self.spellings = Spellings(store)

    def identify(
        self, probes: JudgedLog, top: int, false_matches: float
    ) -> Iterator[Identification]:
        names, standings, scorer = self._everyone
        # A stranger has as many chances to pass as there are users.
        far = -math.expm1(math.log1p(-false_matches) / len(names))
        for bags, hosts in probes.runs("all", _SCORES_AT_ONCE // len(names)):
            ranks, scores = scorer.compare(bags)
            best = np.argpartition(-ranks, min(top, len(names)) - 1, axis=1)[:, :top]
            best = np.take_along_axis(best, np.take_along_axis(-ranks, best, 1).argsort(1), 1)
            weights = np.split(scorer.explain(bags, best[:, 0])[1], bags.starts[1:-1], axis=1)
            for bag, first in enumerate(best[:, 0]):
                evidence = bags[bag], hosts[bag], scores[bag, first], weights[bag]
                decision, why, needed, _ = self._decide(standings[first], *evidence, far)
                candidates = [Candidate(names[user], float(ranks[bag, user])) for user in best[bag]]
                match = names[first] if decision == "accept" else None
                probe = probes.names[bags.owners[bag]]
                score = None if decision == "insufficient" else float(scores[bag, first])
                yield Identification(probe, match, candidates, len(hosts[bag]), why, score, needed)

    def verify(self, probes: JudgedLog, per: Per, far: float) -> Iterator[Verification]:
        templates = self.templates(probes.names)
        for bag, hosts, owner, score, weights in self.score_claims(probes, per, templates):
            decision, why, needed, floor = self._decide(
                templates[owner], bag, hosts, score, weights, far
            )
            shown = None if decision == "insufficient" else score
            yield Verification(
                probes.names[owner],
                _period(bag, per),
                shown,
                decision,
                len(bag),
                why,
                needed,
                floor,
            )

    def templates(self, names: Sequence[str]) -> list[Template | None]:
        return [self._store.get("templates", name, Template) for name in names]

    def score_claims(
        self, probes: JudgedLog, per: Per, templates: Sequence[Template | None]
    ) -> Iterator[tuple[NDArray[np.void], NDArray[np.object_], int, float, Scores]]:
        """For each bag: its visits, hosts, owner, score against that owner, and visits' weights."""
        scorer = self._model.scorer(
            rows_of([found or _NOBODY for found in templates]), probes.names
        )
        for bags, hosts in probes.runs(per, _SCORES_AT_ONCE // max(256, len(templates))):
            scores, weights = scorer.explain(bags, bags.owners)
            for bag, part in enumerate(np.split(weights, bags.starts[1:-1], axis=1)):
                yield bags[bag], hosts[bag], int(bags.owners[bag]), float(scores[bag]), part

    @cached_property
    def _everyone(self) -> tuple[list[str], list[Template], ProbeScorer]:
        """All users, their templates less the weights, and the scorer that holds those."""
        found = dict(self._store.items("templates", Template))
        if not found:
            raise InputError(f"{self._store.path} has no users; enrol a log first")
        scorer = self._model.scorer(rows_of([*found.values()]), [*found])
        return [*found], [replace(t, features=b"", weights=b"") for t in found.values()], scorer

    def _decide(
        self,
        template: Template | None,
        visits: NDArray[np.void],
        hosts: NDArray[np.object_],
        score: float,
        weights: Scores,
        far: float,
    ) -> tuple[Decision, list[str], float | None, float | None]:
        """The decision, its reasons, and the lines of acceptance and rejection."""
        if template is None or not template.ready:
            cause = "too little enrolled history" if template else "not enrolled"
            return "insufficient", [cause], None, None
        if len(visits) < limits.PROBE_VISITS:
            return "insufficient", [f"fewer than {limits.PROBE_VISITS} visits"], None, None
        background = self.background
        if (thresholds := background.thresholds if background else template.lines) is None:
            raise self._store.damaged("its background is missing")
        lines = thresholds.lines(len(visits), far)
        needed, floor = _finite(lines.accept), _finite(lines.reject)
        # Hours and pace alone never vouch for anybody, nor a lone host that others may share.
        vouched = weights[0].max() > 1e-9 and (background or len({*hosts}) >= limits.ACCEPTED_HOSTS)
        if score >= lines.accept and vouched:
            return "accept", reasons(visits, hosts, weights, in_favour=True), needed, floor
        decision: Decision = "challenge" if score >= lines.reject else "reject"
        return decision, reasons(visits, hosts, weights, in_favour=False), needed, floor


_NOBODY = Template(b"", b"", 0, 0, 0, 0, ready=False, lines=None)


def _finite(line: float) -> float | None:
    """JSON has no word for infinity."""
    return float(line) if math.isfinite(line) else None


def _period(visits: NDArray[np.void], per: Per) -> str:
    first, last = clock(visits["second"][0]), clock(visits["second"][-1])
    return first[:10] if per == "day" else f"{first}/{last}"
