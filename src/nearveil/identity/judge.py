"""Reading a gallery: identify probes, and verify claims."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.identity.bags import Bags, Per
from nearveil.identity.models import Scorer, Scores
from nearveil.identity.parts import Background, Settings, Template, model_of, rows_of
from nearveil.identity.results import (
    Candidate,
    Decision,
    Identification,
    Verification,
    clock,
    reasons,
)
from nearveil.identity.store import Store
from nearveil.identity.thresholds import Lines

_VISITS_AT_ONCE = 200_000
_SCORES_AT_ONCE = 1 << 22
_FEW_VISITS = f"fewer than {limits.PROBE_VISITS} visits"


@dataclass(frozen=True)
class Probes:
    """A log to be judged: one bag for each value of its user field."""

    names: list[str]
    bags: Bags
    hosts: NDArray[np.object_]
    """Of each visit, in the clear, for the reasons."""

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

    def identify(self, probes: Probes, top: int, false_matches: float) -> Iterator[Identification]:
        names, own_lines, scorer = self._everyone
        # A stranger has as many chances to pass as there are users.
        far = -math.expm1(math.log1p(-false_matches) / max(1, len(names)))
        for bags, hosts in probes.runs("all", _SCORES_AT_ONCE // max(1, len(names))):
            if not names:
                for owner, size in zip(bags.owners, bags.sizes.tolist(), strict=True):
                    yield Identification(probes.names[owner], None, [], size, ["nobody is ready"])
                continue
            ranks, scores = scorer.compare(bags)
            best = np.argpartition(-ranks, min(top, len(names)) - 1, axis=1)[:, :top]
            best = np.take_along_axis(best, np.take_along_axis(-ranks, best, 1).argsort(1), 1)
            weights = np.split(scorer.explain(bags, best[:, 0])[1], bags.starts[1:-1], axis=1)
            for bag, (first, size) in enumerate(zip(best[:, 0], bags.sizes.tolist(), strict=True)):
                enough = size >= limits.PROBE_VISITS
                passed = scores[bag, first] >= self._lines(own_lines[first], size, far).accept
                yield Identification(
                    probes.names[bags.owners[bag]],
                    names[first] if enough and passed else None,
                    [Candidate(names[user], float(ranks[bag, user])) for user in best[bag]],
                    size,
                    reasons(bags[bag], hosts[bag], weights[bag], passed)
                    if enough
                    else [_FEW_VISITS],
                )

    def verify(self, probes: Probes, per: Per, far: float) -> Iterator[Verification]:
        templates = self.templates(probes.names)
        for bag, hosts, owner, score, weights in self.score_claims(probes, per, templates):
            user, period, template = probes.names[owner], _period(bag, per), templates[owner]
            if template is None or not template.ready or len(bag) < limits.PROBE_VISITS:
                cause = "not enrolled" if template is None else "too little enrolled history"
                cause = _FEW_VISITS if template and template.ready else cause
                yield Verification(user, period, None, "insufficient", len(bag), [cause])
            else:
                decision = _decide(score, self._lines(template.lines, len(bag), far))
                why = reasons(bag, hosts, weights, decision == "accept")
                yield Verification(user, period, score, decision, len(bag), why)

    def templates(self, names: Sequence[str]) -> list[Template | None]:
        return [self._store.get("templates", name, Template) for name in names]

    def score_claims(
        self, probes: Probes, per: Per, templates: Sequence[Template | None]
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
    def _everyone(self) -> tuple[list[str], list[Lines | None], Scorer]:
        ready = {
            name: found for name, found in self._store.items("templates", Template) if found.ready
        }
        scorer = self._model.scorer(rows_of([*ready.values()]), [*ready])
        return [*ready], [template.lines for template in ready.values()], scorer

    def _lines(self, own: Lines | None, visits: int, far: float) -> Lines:
        if self.background:
            return self.background.thresholds.lines(visits, far)
        return own or Lines(math.inf, math.inf)


_NOBODY = Template(b"", b"", 0, 0, 0, 0, ready=False, lines=None)


def _decide(score: float, lines: Lines) -> Decision:
    if score >= lines.accept:
        return "accept"
    return "challenge" if score >= lines.reject else "reject"


def _period(visits: NDArray[np.void], per: Per) -> str:
    first, last = clock(visits["second"][0]), clock(visits["second"][-1])
    return first[:10] if per == "day" else f"{first}/{last}"
