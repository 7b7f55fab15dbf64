"""Storing new visits, scoring their sittings and raising incidents, in one transaction."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from nearveil.identity.bags import DAY, SITTING_GAP, SITTING_VISITS, Bags
from nearveil.identity.gallery.accounts import Accounts, Origins
from nearveil.identity.gallery.enrolment import history
from nearveil.identity.gallery.judge import Judge, JudgedLog, is_stale
from nearveil.identity.gallery.schema import Agenda
from nearveil.identity.gallery.store import Store
from nearveil.identity.monitor.account import Account, Rise, Sitting
from nearveil.identity.monitor.evidence import (
    FLOOD_EVIDENCE,
    USUAL_RATE,
    distinct,
    level_for,
)
from nearveil.identity.monitor.incidents import StoredIncident
from nearveil.identity.monitor.reasons import explained
from nearveil.visits.options import ORIGINS

_ACCOUNTS_AT_ONCE = 1000
_FALSE_LIKENESS = 0.05
"""How often a stranger is said to resemble some enrolled user."""


@dataclass
class Tally:
    """Counts what happened to the visits that a watch was given."""

    watched: Counter[str] = field(default_factory=Counter)
    """The number of new visits of each account."""
    repeated: int = 0
    """The visits that were waiting already, or lie in a range that was erased."""
    early: int = 0
    """The visits from before the end of their user's history, which are not judged."""
    future: int = 0
    """The visits that are dated too far ahead to be real."""
    days: int = 0
    """The number of account-days that were judged for the first time."""
    stale_days: int = 0


class Monitor:
    """Judges accounts' new visits. Use it while `writing` the store, and call `save` last."""

    def __init__(self, store: Store, judge: Judge, tally: Tally) -> None:
        self._store, self._judge, self._tally = store, judge, tally
        self.accounts = Accounts(store, judge.settings.salt)
        self.agenda = store.get("shared", "agenda", Agenda) or Agenda()
        self._baseline = judge.baseline
        self._changed: dict[str, Account] = {}

    @property
    def daily_rate(self) -> float:
        baseline = self._baseline
        return baseline.daily_rate(self.agenda.false_alarms) if baseline else USUAL_RATE

    @property
    def level(self) -> float:
        return level_for(self.daily_rate)

    def add(self, log: JudgedLog, origins: Mapping[str, Origins], now: int) -> None:
        """Store and judge visits of users who are ready. `now` is the log's latest second."""
        ends, hashes, has_news = self._judge.ends, log.bags.visits["host"], False
        for number, user in enumerate(log.names):
            first, end = log.bags.starts[number : number + 2].tolist()
            account, visits = self.accounts.get(user), log.bags.visits[first:end]
            early = int(np.searchsorted(visits["second"], ends[user], side="right"))
            hosts = dict(zip(hashes[first:end].tolist(), log.hosts[first:end], strict=True))
            later = account.unbarred(visits[early:])
            added = self.accounts.add(user, account, later, hosts) if len(later) else 0
            self._tally.early += early
            self._tally.repeated += len(visits) - early - added
            if added:
                self._tally.watched[user] += added
                self.accounts.note_origins(account, origins.get(user, {}))
                self._visit(user, account, now, True)
                has_news = True
        self.advance(now, has_news)

    def advance(self, now: int, has_news: bool = False) -> None:
        """Judge the sittings that have ended by the second `now`."""
        for user, last in [*self.agenda.unfinished.items()]:
            if user not in self._changed and _has_ended(last, now, has_news):
                self._visit(user, self.accounts.get(user), now, has_news)
        self._weigh(now, has_news)

    def catch_up(self) -> None:
        """Judge the sittings that ended while the gallery had no background."""
        for user in self._store.sizes("accounts") if self._baseline else ():
            account = self.accounts.get(user)
            if user in self._judge.ends and any(sitting.is_due for sitting in account.sittings):
                self._visit(user, account, 0, False)
        self._weigh(0, False)

    def reconsider(self, user: str) -> None:
        """After an incident is closed, raise any that the remaining sittings call for."""
        account = self.accounts.get(user)
        self._raise(user, account)
        self.accounts.put(user, account)

    def save(self) -> None:
        if self.agenda != (self._store.get("shared", "agenda", Agenda) or Agenda()):
            self._store.put("shared", "agenda", self.agenda)

    def _visit(self, user: str, account: Account, now: int, has_news: bool) -> None:
        self._changed[user] = account
        if len(self._changed) >= _ACCOUNTS_AT_ONCE:
            self._weigh(now, has_news)

    def _weigh(self, now: int, has_news: bool) -> None:
        """Judge the changed accounts' finished sittings together, and store the accounts."""
        due: dict[str, list[Sitting]] = {}
        for user, account in self._changed.items():
            self.agenda.unfinished.pop(user, None)
            for sitting in account.sittings:
                if sitting is not account.sittings[-1] or _has_ended(sitting.last, now, has_news):
                    sitting.finished = True
                if sitting.is_due:
                    due.setdefault(user, []).append(sitting)
                elif not sitting.finished and sitting.is_long_enough:
                    self.agenda.unfinished[user] = sitting.last
        if due and self._baseline:
            self._score(due)
        for user, account in self._changed.items():
            if user in due or account.is_suspect:
                self._raise(user, account)
            self.accounts.put(user, account)
        self._changed = {}

    def _score(self, due: Mapping[str, list[Sitting]]) -> None:
        for user, template in zip(due, self._judge.templates([*due]), strict=True):
            assert template
            old = {s.day for s in self._changed[user].sittings if s.evidence is not None}
            new = {sitting.day for sitting in due[user]} - old
            self._tally.days += len(new)
            self._tally.stale_days += sum(is_stale(template, day * DAY) for day in new)
        claims = [(user, sitting) for user in due for sitting in due[user]]
        every = [self.accounts.read(user, [sitting])[0] for user, sitting in claims]
        once = Bags.of_each(
            [
                distinct(visits) if sitting.distinct < sitting.visits else visits
                for (_, sitting), visits in zip(claims, every, strict=True)
            ]
        )
        owners = np.repeat(np.arange(len(due)), [*map(len, due.values())])
        found = self._judge.evidence([*due], Bags(once.visits, once.starts, owners)).tolist()
        for (user, sitting), visits, evidence in zip(claims, every, found, strict=True):
            flood = self._judge.flood(user, visits)
            # A burst within a few seconds counts only if it is a flood.
            evidence = evidence if sitting.distinct >= SITTING_VISITS else 0.0
            sitting.evidence = FLOOD_EVIDENCE if flood else evidence
            if flood and sitting.held:
                # A flood that arrives late is reported even on a lapsed incident's day.
                told = self._changed[user].incidents
                sitting.held = any((sitting.day, flood[0]) in old.floods for old in told)

    def _raise(self, user: str, account: Account) -> None:
        for rise in [*account.rises(self.level)]:
            incident = next(
                (
                    old
                    for old in account.incidents
                    if old.status == "open" and old.start <= rise.end and rise.start <= old.end
                ),
                None,
            )
            if (incident := self._updated(user, account, rise, incident)) is None:
                continue
            if not incident.delivered:
                self.agenda.undelivered = sorted({*self.agenda.undelivered, user})
            if rise.is_over:
                incident.status = "lapsed"
                first, last = min(rise.start, incident.start), max(rise.end, incident.end)
                for sitting in account.between(first, last):
                    sitting.held = True

    def _updated(
        self, user: str, account: Account, rise: Rise, old: StoredIncident | None
    ) -> StoredIncident | None:
        """Raise, escalate or extend the incident of a rise, and return it if there is one."""
        if old is None and rise.raised_by is None:
            return None
        suspect = [
            s
            for s in account.sittings
            if rise.start <= s.first <= rise.end and (s.evidence or 0) > 0 and not s.held
        ]
        floods = [sitting for sitting in suspect if sitting.is_flood]
        flooded = account.around(floods)
        if old is None:
            assert rise.raised_by
            if rise.raised_by.is_flood:
                # A flood is enough alone, so its incident omits the doubtful days before it.
                old = self._explain(user, account, rise, flooded, floods)
                old.start = old.end = flooded[0].first
                old.spans = _spans(flooded)
            else:
                so_far = [s for s in suspect if s.first <= rise.raised_by.first]
                old = self._explain(user, account, rise, so_far, [])
            account.incidents.append(old)
        if old.spans:
            old.spans = _spans(flooded) or old.spans
            grounds = flooded
        else:
            grounds = flooded or self._from_elsewhere(account, old, suspect)
        old.end = max([old.end, *(s.last for s in flooded), *([] if old.spans else [rise.end])])
        if not grounds or (old.floods and sum(s.visits for s in grounds) == old.basis):
            return old
        new = self._explain(user, account, rise, grounds, floods)
        is_news = not {*new.floods} <= {*old.floods} or old.severity != "high"
        new = replace(
            new,
            start=old.start,
            end=old.end,
            spans=old.spans,
            severity="high",
            resembles=new.resembles or old.resembles,
            delivered=old.delivered and not is_news,
            escalated=is_news or (old.escalated and not old.delivered),
        )
        account.incidents[account.incidents.index(old)] = new
        return new

    def _from_elsewhere(
        self, account: Account, incident: StoredIncident, suspect: list[Sitting]
    ) -> list[Sitting]:
        """Return the suspect sittings up to the first with both a new address and a new agent."""
        for number, sitting in enumerate(suspect if incident.severity != "high" else []):
            origins = account.unfamiliar_origins(incident.start, sitting.last)
            kinds = {origin.partition(" ")[0] for origin in origins}
            if sitting.last >= incident.time and kinds == {*ORIGINS}:
                return suspect[: number + 1]
        return []

    def _explain(
        self, user: str, account: Account, rise: Rise, grounds: list[Sitting], floods: list[Sitting]
    ) -> StoredIncident:
        so_far = [sitting for sitting in account.sittings if sitting.first <= grounds[-1].first]
        every, hosts = self.accounts.read(user, grounds)
        found = ((s.day, self._judge.flood(user, self.accounts.read(user, [s])[0])) for s in floods)
        told = sorted({(day, flood[0]) for day, flood in found if flood}, reverse=True)
        likeness = self._judge.likeness(distinct(every), _FALSE_LIKENESS)
        incident = explained(
            rise,
            every if floods else distinct(every),
            hosts,
            distinct(history(self._store, user)),
            origins=account.unfamiliar_origins(rise.start, grounds[-1].last),
            resembles=None if likeness == user else likeness,
            floods={hosts[host]: int(np.sum(every["host"] == host)) for _, host in told},
            names=self._judge.famous_hosts | self.accounts.read(user, so_far)[1],
            judged=sum(sitting.distinct for sitting in so_far),
        )
        incident.floods, incident.basis = told, len(every)
        return incident


def _spans(sittings: list[Sitting]) -> list[tuple[int, int]]:
    """Return the first and last second of each run of sittings with no pause between them."""
    spans: list[tuple[int, int]] = []
    for sitting in sittings:
        goes_on = spans and sitting.first - spans[-1][1] < SITTING_GAP
        spans.append((spans.pop()[0] if goes_on else sitting.first, sitting.last))
    return spans


def _has_ended(last: int, now: int, has_news: bool) -> bool:
    """Whether a sitting that ends at `last` is over, now that the log has reached `now`.

    New visits from well before the sitting also end it. They mean that the log is sorted by
    account, and has moved on to another one.
    """
    return now - last >= SITTING_GAP or (has_news and last - now >= SITTING_GAP)
