"""Catching a takeover in a stream, by Page's cumulative sum of the evidence for a stranger."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.identity.bags import VISIT, Bags
from nearveil.identity.gallery.judge import Judge, JudgedLog
from nearveil.identity.gallery.results import Alarm, clock, reasons
from nearveil.identity.gallery.thresholds import WATCH_VISITS


@dataclass
class _Trail:
    """One user's place in the stream."""

    visits: NDArray[np.void] = field(default_factory=lambda: np.empty(0, VISIT))
    """The latest visits, which do not yet fill a run."""
    hosts: NDArray[np.object_] = field(default_factory=lambda: np.empty(0, object))
    watched: int = 0
    evidence: float = 0.0


class Evidence:
    """Adds up each user's runs of visits, and starts again from zero after an alarm."""

    def __init__(self, false_alarms: float) -> None:
        self._false_alarms = false_alarms
        self._trails: defaultdict[str, _Trail] = defaultdict(_Trail)
        self.unwatched: set[str] = set()
        """Users seen in the stream who are not enrolled, or have too little history."""

    @property
    def watched(self) -> dict[str, int]:
        return {user: trail.watched for user, trail in self._trails.items() if trail.watched}

    def add(self, judge: Judge, probes: JudgedLog) -> list[Alarm]:
        if judge.background is None:
            raise InputError(
                "this gallery has no background, so it cannot tell what a stranger looks like; "
                "enrol with --background or background=, or use verify"
            )
        thresholds, templates, alarms = (
            judge.background.thresholds,
            judge.templates(probes.names),
            [],
        )
        level = thresholds.alarm_level(self._false_alarms)
        for run, hosts, owner, score, weights in judge.score_claims(
            self._after_waiting(probes), WATCH_VISITS, templates
        ):
            user, template = probes.names[owner], templates[owner]
            if template is None or not template.ready:
                self.unwatched.add(user)
                continue
            trail = self._trails[user]
            if len(run) < WATCH_VISITS:
                trail.visits, trail.hosts = run.copy(), hosts.copy()
                continue
            trail.watched += len(run)
            trail.evidence = max(0.0, trail.evidence + thresholds.evidence_of(score))
            if trail.evidence >= level:
                why = reasons(run, hosts, weights, in_favour=False)
                alarms.append(
                    Alarm(user, clock(run["second"][-1]), trail.watched, trail.evidence, why)
                )
                trail.evidence = 0.0
        return sorted(alarms, key=lambda alarm: alarm.time)

    def _after_waiting(self, probes: JudgedLog) -> JudgedLog:
        """Put each user's waiting visits before their new ones."""
        visits, hosts = [], []
        for number, new_hosts in enumerate(np.split(probes.hosts, probes.bags.starts[1:-1])):
            trail = self._trails[probes.names[number]]
            visits.append(np.concatenate([trail.visits, probes.bags[number]]))
            hosts += [trail.hosts, new_hosts]
            trail.visits, trail.hosts = trail.visits[:0], trail.hosts[:0]
        return JudgedLog(probes.names, Bags.of_each(visits), np.concatenate(hosts))
