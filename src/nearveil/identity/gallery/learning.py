"""Deciding which visits train a template, and erasing those that should not have.

A new user's visits are trusted, since there is nothing to judge them by. Later visits wait in
quarantine.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError
from nearveil.identity.bags import DAY, is_among
from nearveil.identity.gallery.accounts import Accounts, Origins, origins_of
from nearveil.identity.gallery.backfill import cleared_days
from nearveil.identity.gallery.enrolment import add_history, history
from nearveil.identity.gallery.judge import Judge, JudgedLog
from nearveil.identity.gallery.monitor import Tally
from nearveil.identity.gallery.schema import Agenda, History, Settings
from nearveil.identity.gallery.state import State
from nearveil.identity.gallery.store import Store
from nearveil.identity.monitor.account import Account, Sitting
from nearveil.identity.monitor.incidents import StoredIncident
from nearveil.visits import Visits
from nearveil.visits.people import person_key


def learn(state: State, log: Visits | None, trust: bool) -> tuple[list[str], Counter[str]]:
    """Store a log, and learn what is safe to learn. Call it while writing.

    Return the users whose histories grew, and how many old visits of each user were refused.
    """
    judge = state.judge()
    learning = Learning(state.store, judge.settings)
    trusted = judged = None
    if log is not None and len(log.table):
        can_judge = bool(judge.ends) and not trust
        trusted = state.bagged(log.table, log.timezone, hosts=can_judge)
        origins = origins_of(log.table, judge.spellings)
        is_judged = np.array([can_judge and name in judge.ends for name in trusted.names])
        if is_judged.any():
            judged, trusted = trusted.only(is_judged), trusted.only(~is_judged)
            monitor = state.monitor(Tally())
            monitor.add(judged, origins, int(judged.bags.last_seconds.max()))
            monitor.save()
    if state.store.sizes("accounts"):
        monitor = state.monitor(Tally())
        monitor.catch_up()
        monitor.save()
        learning.release(judge, monitor.level)
    # The monitor has calibrated a gallery of format 1 by now, which makes a new judge.
    refused = learning.backfill(judged, state.judge(), monitor.level) if judged else Counter()
    if trusted:
        learning.trust(trusted, origins)
    return sorted(learning.changed), refused


def _is_pending(sitting: Sitting) -> bool:
    return sitting.evidence is None and sitting.is_long_enough


class Learning:
    """Changes users' histories. Use it while `writing`, and then retrain the users in `changed`."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store, self._accounts = store, Accounts(store, settings.salt)
        self.changed: set[str] = set()
        self.erased: set[str] = set()
        """The users whose histories lost visits."""

    def trust(self, log: JudgedLog, origins: Mapping[str, Origins]) -> None:
        """Add a log to its users' histories at once."""
        for number, user in enumerate(log.names):
            account = self._accounts.get(user)
            self._add(user, account.unbarred(log.bags[number]))
            learnt = self._covered(user, account, log.bags[number])
            self._accounts.remove(user, account, learnt)
            if self._accounts.learn_origins(account, [*origins.get(user, ())]) or learnt:
                self._accounts.put(user, account)

    def backfill(self, log: JudgedLog, judge: Judge, level: float) -> Counter[str]:
        """Learn the visits from before the end of a history that clearly look like their user's.

        Return how many of each user's were refused, not counting those that wait or were erased.
        """
        refused: Counter[str] = Counter()
        for number, user in enumerate(log.names):
            visits = log.bags[number]
            if visits["second"][0] > judge.ends[user]:
                continue
            account, known = self._accounts.get(user), history(self._store, user)
            old = account.unbarred(visits[visits["second"] <= judge.ends[user]])
            waiting = account.between(0, judge.ends[user])
            old = old[~is_among(old, self._accounts.read(user, waiting)[0])]
            # A further request to a host in a second that was learnt changes nobody's habits.
            is_clear, days = is_among(old, known), old["second"] // DAY
            may_clear = ~is_clear & ~np.isin(days, [sitting.day for sitting in waiting])
            if may_clear.any() and not account.is_suspect:
                is_clear |= np.isin(days, cleared_days(judge, user, old[may_clear], level))
            self._add(user, old[is_clear])
            refused[user] = int(np.count_nonzero(~is_clear))
        return +refused

    def release(self, judge: Judge, level: float) -> None:
        """Move every visit whose quarantine is over into its user's history."""
        for user in self._store.sizes("accounts"):
            account = self._accounts.get(user)
            sittings = account.out_of_quarantine(level)
            if sittings and judge.background is None:
                sittings = self._unrejected(judge, user, account, sittings)
            if sittings:
                self._learn(user, account, sittings)
                self._accounts.put(user, account)

    def close(self, user: str, account: Account, incident: StoredIncident, as_owner: bool) -> None:
        """Learn an incident's ranges as the owner's, or erase them as an intruder's."""
        if as_owner and incident.status == "intruder":
            raise InputError(
                f"the incident {incident.id(user)} was closed as an intruder's and its visits are "
                "erased, so it cannot be closed as the owner's"
            )
        for first, last in incident.ranges:
            sittings = [sitting for sitting in account.sittings if first <= sitting.first <= last]
            if not as_owner:
                self._erase(user, account, first, last)
            elif not incident.is_closed:
                # The analyst has not seen a later sitting that is not judged yet.
                seen = [s for s in sittings if s.first <= incident.end or not _is_pending(s)]
                self._learn(user, account, seen)
        incident.status, incident.delivered = "owner" if as_owner else "intruder", True
        account.free_unclaimed()
        self._accounts.put(user, account)

    def erase(self, user: str, first: int, last: int) -> None:
        """Erase a user's visits between two seconds, and the incidents that began then.

        An incident stays while suspect visits of it wait, since only closing it settles those.
        """
        account = self._accounts.get(user)
        self._erase(user, account, first, last)
        account.incidents = [
            old
            for old in account.incidents
            if not first <= old.start <= last or account.has_suspects(old)
        ]
        account.free_unclaimed()
        self._accounts.put(user, account)

    def forget(self, user: str) -> None:
        """Erase a person, and remove their name from other users' incidents."""
        account = self._accounts.get(user)
        self._accounts.remove(user, account, account.sittings)
        self._store.erase(user)
        self.erased.add(user)
        if agenda := self._store.get("shared", "agenda", Agenda):
            agenda.unfinished.pop(user, None)
            agenda.undelivered = [other for other in agenda.undelivered if other != user]
            self._store.put("shared", "agenda", agenda)
        for other in self._store.sizes("accounts"):
            theirs = self._accounts.get(other)
            for incident in theirs.incidents:
                # It may hold a spelling that has since been joined to this one.
                if incident.resembles and person_key(incident.resembles) == person_key(user):
                    incident.resembles = None
                    self._accounts.put(other, theirs)

    def find(self, wanted: str) -> tuple[str, Account, StoredIncident]:
        for user, account in self._accounts:
            for incident in account.incidents:
                if incident.id(user) == wanted:
                    return user, account, incident
        raise InputError(f"the gallery has no incident {wanted[:40]!r}; see `gallery incidents`")

    def _covered(self, user: str, account: Account, visits: NDArray[np.void]) -> list[Sitting]:
        """Return the waiting sittings on these visits' days that are wholly in the history."""
        if not (sittings := account.between(*visits["second"][[0, -1]].tolist())):
            return []
        known = history(self._store, user)
        known = known[known["second"] >= sittings[0].first]
        is_known = is_among(self._accounts.read(user, sittings)[0], known)
        starts = np.cumsum([0, *(sitting.visits for sitting in sittings[:-1])])
        return [*compress(sittings, np.logical_and.reduceat(is_known, starts))]

    def _add(self, user: str, visits: NDArray[np.void]) -> None:
        if len(visits) and add_history(self._store, user, visits, True):
            self.changed.add(user)

    def _learn(self, user: str, account: Account, sittings: Sequence[Sitting]) -> None:
        self._add(user, self._accounts.read(user, sittings)[0])
        for sitting in sittings:
            origins = account.origins_between(sitting.first, sitting.last)
            self._accounts.learn_origins(account, origins)
        self._accounts.remove(user, account, sittings)

    def _erase(self, user: str, account: Account, first: int, last: int) -> None:
        old = self._store.require("histories", user, History)
        # The barred range ends at the last stored visit, or future visits would be refused too.
        last = min(last, max([int(old.visits["second"][-1]), *(s.last for s in account.sittings)]))
        if first <= last and (first, last) not in account.barred:
            account.barred.append((first, last))
        kept = account.unbarred(old.visits)
        if not len(kept):
            raise InputError(f"that is the whole history of {user!r}; use `gallery forget`")
        if len(kept) < len(old.visits):
            self._store.put("histories", user, History(kept.tobytes(), old.enrolled))
            self.erased.add(user)
            if old.enrolled:
                self.changed.add(user)
        gone = [sitting for sitting in account.sittings if first <= sitting.first <= last]
        self._accounts.remove(user, account, gone)
        for name in account.origins_between(first, last):
            del account.new_origins[name]

    def _unrejected(
        self, judge: Judge, user: str, account: Account, sittings: list[Sitting]
    ) -> list[Sitting]:
        """Return the sittings to learn in a gallery with no background, and so no incidents.

        `verify` must not reject their day. It rejects only half of an intruder's days, so nothing
        is learnt while it rejects over a third of the recent ones.
        """
        decisions = judge.daily_decisions(user, self._accounts.read(user, account.sittings)[0])
        end = judge.ends.get(user, 0) // DAY
        recent = [
            found for day, found in decisions.items() if day > end and found != "insufficient"
        ]
        if 3 * recent.count("reject") > len(recent):
            return []
        return [sitting for sitting in sittings if decisions[sitting.day] != "reject"]
