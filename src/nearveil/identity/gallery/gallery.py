"""A gallery: the enrolled users of one log, in one private SQLite file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, get_args

from nearveil.core.work import Mapper, Progress, silent
from nearveil.errors import InputError
from nearveil.identity.bags import DAY, Per
from nearveil.identity.gallery import enrolment
from nearveil.identity.gallery.accounts import Accounts
from nearveil.identity.gallery.backfill import refusal_note
from nearveil.identity.gallery.enrolment import Enrolment
from nearveil.identity.gallery.judge import JudgedLog, Probe
from nearveil.identity.gallery.learning import Learning, learn
from nearveil.identity.gallery.monitor import Tally
from nearveil.identity.gallery.results import Identification, Member, Timeline, Verification, clock
from nearveil.identity.gallery.schema import Background, GalleryMethod, Settings, Template
from nearveil.identity.gallery.spellings import Spellings
from nearveil.identity.gallery.state import State, future_note, without_future
from nearveil.identity.gallery.timeline import timeline
from nearveil.identity.gallery.watch import Watch
from nearveil.identity.monitor.account import Account
from nearveil.identity.monitor.incidents import Incident
from nearveil.limits import PROBE_VISITS
from nearveil.visits import Visits, read_visits
from nearveil.visits.genres import Genres
from nearveil.visits.options import ORIGINS

_EPOCH = date(1970, 1, 1).toordinal()


class Gallery:
    """Tells whose browsing a log is, and whether it is the account owner's.

    Every `visits` argument takes the result of `read_visits`, or anything that it can read.

    Args:
        path: The file. It is made if it is missing, unless `create` is false.
        genres: For the paper's methods, the genre set, if not the default.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, genres: Genres | None = None, create: bool = True
    ) -> None:
        self._state = State(Path(path), genres, create)
        self._store = self._state.store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    @property
    def timezone(self) -> str | None:
        """The time zone of the first log that was enrolled. Every later log is read in it."""
        with self._state.reading():
            settings = self._store.get("shared", "settings", Settings)
        return settings.timezone if settings else None

    @property
    def columns(self) -> list[str]:
        """The columns that the gallery reads. It omits titles, so a host's genre never varies."""
        return self._state.columns

    @property
    def background_users(self) -> int:
        """How many people make up the background. With none, users are judged by their own days."""
        with self._state.judging() as judge:
            return len(judge.background.users) if judge.background else 0

    def enroll(
        self,
        visits: Any,
        *,
        method: GalleryMethod | None = None,
        background: Any = None,
        refit: bool = False,
        trust: bool = False,
        progress: Progress = silent,
        mapper: Mapper = map,
        n_hashes: int | None = None,
        width: float | None = None,
        rounds: int | None = None,
        miss_rate: float | None = None,
    ) -> Enrolment:
        """Add users, or add to their histories. Visits that are already stored change nothing.

        A new user's visits train their template at once. Later ones are judged and stored, and a
        later call learns them, once they are a week old and the account is under no suspicion.

        Args:
            visits: The log. With None, only visits that already wait are learnt.
            method: "templates" by default, or the paper's "mch", "bins" or "nearest".
            background: A log of other people, as examples of strangers. They are not enrolled.
            refit: Renew the background and the thresholds, and retrain everyone.
            trust: The log is known to be its users' own, so learn all of it now, unjudged.
            progress: Called as the steps advance.
            mapper: A function like `map` that runs the training, for example on a cluster.
            n_hashes: For "mch" and "bins", the hashes in each round.
            width: For "mch" and "bins", the width of a hash's window.
            rounds: For "mch" and "bins", the rounds that vote.
            miss_rate: For "mch" and "bins", in place of those three, how often the nearest user
                may be missed.
        """
        given = {"n_hashes": n_hashes, "width": width, "rounds": rounds, "miss_rate": miss_rate}
        matcher = {name: value for name, value in given.items() if value is not None}
        zone = self.timezone
        log = (
            None if visits is None else self._read(visits, zone, *ORIGINS, may_be_empty=bool(zone))
        )
        notes = []
        if log is not None:
            count, log = len(log.table), replace(log, table=without_future(log.table))
            if len(log.table) < count:
                notes.append(future_note(count - len(log.table)))
            if zone is None and log.table.is_empty():
                raise InputError(f"{notes[0]}, and none is left; check the clock and the log")
            zone = zone or log.timezone
        if zone is None:
            raise InputError("the gallery is empty; give a log to enrol")
        with self._state.lock:
            self._store.sweep()  # in case a crash cut an erasure short
        with self._state.writing() as store:
            settings = self._state.settle(zone, method, matcher)
            joined = Spellings(store).join(store)
            changed, refused = learn(self._state, log, trust)
            notes += [refusal_note(refused)] if refused else []
            del log  # training reads the histories back a few at a time
            if background is not None:
                others = self._probes(background, hosts=False)
                refit |= enrolment.add_bystanders(store, others.names, others.bags)
            refit |= bool(joined)
            done = enrolment.retrain(store, settings, changed, refit, progress, mapper)
            return self._with_backlog(replace(done, notes=(*notes, *joined, *done.notes)))

    def forget(self, user: str, progress: Progress = silent) -> Enrolment:
        """Erase a user, with their waiting visits and incidents.

        If the background held them, it and every template are fitted again.
        """
        with self._erasing(user) as (learning, names):
            for name in names:
                learning.forget(name)
            return self._retrain(learning, progress)

    def erase(self, user: str, first: date, last: date, progress: Progress = silent) -> Enrolment:
        """Erase a user's visits from one day to another, both included, and retrain without them.

        A log that holds those days cannot bring them back.
        """
        if (
            not (isinstance(first, date) and isinstance(last, date))
            or first.toordinal() > last.toordinal()
        ):
            raise InputError(
                f"{first} to {last} is not a range of days; give two dates, the earlier first"
            )
        start, end = ((day.toordinal() - _EPOCH) * DAY for day in (first, last))
        with self._erasing(user) as (learning, names):
            for name in names:
                learning.erase(name, start, end + DAY - 1)
            return self._retrain(learning, progress)

    def incidents(self) -> list[Incident]:
        """Return every incident, closed ones too, in the order in which they were raised."""
        with self._state.reading() as store:
            settings = self._state.settings()
            found = [
                incident.shown(user, settings.timezone)
                for user, account in Accounts(store, settings.salt)
                for incident in account.incidents
            ]
        return sorted(found, key=lambda incident: (incident.time, incident.user))

    def timelines(self) -> list[Timeline]:
        """Return the hourly visits around each unclosed incident, with its owner's usual week."""
        with self._state.reading() as store:
            settings = self._state.settings()
            accounts = Accounts(store, settings.salt)
            return [
                timeline(
                    accounts,
                    account,
                    incident,
                    incident.shown(user, settings.timezone),
                    enrolment.history(store, user),
                )
                for user, account in accounts
                for incident in account.incidents
                if not incident.is_closed
            ]

    def close_incident(
        self,
        incident: str | Incident,
        verdict: Literal["owner", "intruder"],
        progress: Progress = silent,
    ) -> Incident:
        """Close an incident, and learn or erase the visits in its `ranges`.

        The verdict "owner" learns them, and "intruder" erases them. If you pass an `Incident`, it
        is closed only if it has not grown since you got it. If you pass an id, it cannot be closed
        as the owner's while it has an escalation that no watch has reported.
        """
        if verdict not in ("owner", "intruder"):
            raise InputError(f"the verdict is {verdict!r}; give owner or intruder")
        with self._state.writing() as store:
            settings = self._state.settings()
            learning = Learning(store, settings)
            wanted = incident.id if isinstance(incident, Incident) else incident
            user, account, closed = learning.find(wanted)
            if isinstance(incident, Incident):
                now = closed.shown(user, settings.timezone)
                is_unseen = (now.end, now.reasons) != (incident.end, incident.reasons)
            else:
                is_unseen = verdict == "owner" and closed.escalated and not closed.delivered
            if is_unseen:
                raise InputError(
                    f"the incident {wanted} has new evidence, so it was not closed; run `watch` "
                    "to have it reported, read it, and close it again"
                )
            learning.close(user, account, closed, verdict == "owner")
            monitor = self._state.monitor(Tally())
            monitor.reconsider(user)
            monitor.save()
            self._retrain(learning, progress)
        return closed.shown(user, settings.timezone)

    def users(self) -> list[Member]:
        """Return each enrolled user, with the size of their history."""
        with self._state.reading():
            waiting = {name: kept.waiting for name, kept in self._store.items("accounts", Account)}
            return [
                Member(
                    name,
                    t.visits,
                    t.days,
                    clock(t.first),
                    clock(t.last),
                    t.ready,
                    waiting.get(name, 0),
                )
                for name, t in self._store.items("templates", Template)
            ]

    def bystanders(self) -> list[str]:
        """Return the people who are stored only as background. `forget` can erase them too."""
        with self._state.reading():
            return sorted(self._store.sizes("histories").keys() - self._store.sizes("templates"))

    def identify(
        self,
        visits: Any,
        *,
        top: int = 5,
        far: float = 0.05,
        per: Probe = "all",
        one_to_one: bool = False,
    ) -> list[Identification]:
        """Rank the enrolled users for each name in the log.

        `far` is the chance that a stranger matches anybody. With `per`, each "day" or "sitting" of
        a name is ranked separately. `one_to_one` says that the names are different people, so that
        each gets a different first candidate.
        """
        _check_rate("far", far)
        if not isinstance(top, int) or top < 1:
            raise InputError(f"top is {top!r}; give a whole number from 1")
        if per not in get_args(Probe):
            raise InputError(f"per is {per!r}; give all, day or sitting")
        if one_to_one and per != "all":
            raise InputError(
                "one person has many days and sittings; with --one-to-one or one_to_one=, "
                "leave out --per or per="
            )
        with self._state.judging() as judge:
            probes = self._probes(visits)
            return list(judge.identify(probes, top, far, per, one_to_one))

    def verify(self, visits: Any, *, per: Per = "day", far: float = 0.01) -> list[Verification]:
        """Judge whether each account's visits are its owner's.

        `per` is the period to judge: "day", "all", or a number of visits. `far` is the chance that
        an impostor's period is accepted.
        """
        _check_rate("far", far)
        if per not in ("day", "all") and not (isinstance(per, int) and per >= PROBE_VISITS):
            raise InputError(f"per is {per!r}; give day, all, or a number from {PROBE_VISITS}")
        with self._state.judging() as judge:
            probes = self._probes(visits)
            return list(judge.verify(probes, per, far))

    def watch(self, false_alarms: float | None = None) -> Watch:
        """Start watching for takeovers. The evidence is kept in the gallery.

        `false_alarms` is the number of false incidents to expect per thousand of the owners'
        visits. The default gives two for every hundred days on which an account is used.
        """
        if false_alarms is not None and not 0 < false_alarms <= 10:
            raise InputError(f"false_alarms is {false_alarms!r}; give a rate above 0 and up to 10")
        return Watch(self._state, false_alarms)

    @contextmanager
    def _erasing(self, user: str) -> Iterator[tuple[Learning, list[str]]]:
        """Open a transaction that erases a person's data, and rewrite the file afterwards."""
        with self._state.lock:
            was_cut_short = self._store.sweep()
            with self._state.writing() as store:
                if not (names := Spellings(store).of(user)):
                    done = ", and the last erasure is now complete" if was_cut_short else ""
                    raise InputError(f"the gallery has no user {user!r}{done}; see `gallery list`")
                yield Learning(store, self._state.settings()), names
                store.mark_unswept()
            self._state.drop_judge()
            self._store.sweep()

    def _retrain(self, learning: Learning, progress: Progress) -> Enrolment:
        """Retrain the changed users, or everyone if erased visits had shaped shared thresholds."""
        background = self._store.get("shared", "background", Background)
        refit = bool(learning.erased & {*background.users} if background else learning.erased)
        changed, settings = sorted(learning.changed), self._state.settings()
        return enrolment.retrain(self._store, settings, changed, refit, progress)

    def _with_backlog(self, done: Enrolment) -> Enrolment:
        waiting = incidents = 0
        for _, account in self._store.items("accounts", Account):
            waiting += account.waiting
            incidents += sum(incident.status == "open" for incident in account.incidents)
        return replace(done, waiting=waiting, incidents=incidents)

    def _read(
        self, visits: Any, timezone: str | None, *more: str, may_be_empty: bool = False
    ) -> Visits:
        if not isinstance(visits, Visits):
            visits = read_visits(visits, timezone=timezone, columns=[*self.columns, *more])
        if visits.table.is_empty() and not may_be_empty:
            raise InputError("there are no visits to judge or enrol; give a log that has some")
        return visits

    def _probes(self, visits: Any, *, hosts: bool = True) -> JudgedLog:
        log = self._read(visits, self._state.settings().timezone)
        return self._state.bagged(log.table, log.timezone, hosts=hosts)


def _check_rate(name: str, rate: float) -> None:
    if not isinstance(rate, float) or not 1e-6 <= rate <= 0.5:
        raise InputError(f"{name} is {rate!r}; give a share from 0.000001 to 0.5, such as 0.01")
