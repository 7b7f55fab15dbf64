"""A gallery: the enrolled users of one log, in one private SQLite file."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np

from nearveil.core.work import Mapper, Progress, silent
from nearveil.errors import InputError
from nearveil.identity.bags import DAY, Per
from nearveil.identity.gallery import enrolment
from nearveil.identity.gallery.accounts import Accounts, origins_of
from nearveil.identity.gallery.backfill import refusal_note
from nearveil.identity.gallery.enrolment import Enrolment
from nearveil.identity.gallery.judge import JudgedLog, Probe
from nearveil.identity.gallery.learning import Learning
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

    Wherever visits are asked for, give the result of `read_visits` or anything that it reads.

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
        """The zone of the first log that was enrolled. Every later one is read in it."""
        with self._state.reading():
            settings = self._store.get("shared", "settings", Settings)
        return settings.timezone if settings else None

    @property
    def columns(self) -> list[str]:
        """What the gallery reads of a log. Titles stay out, so a host has one genre in any log."""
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
        """Add users, or add to their histories. Visits that are already held change nothing.

        A new user's visits train their template at once. Later ones are judged and stored, and a
        later call learns them, once they are a week old and the account is under no suspicion.

        Args:
            visits: The log. With None, only visits that already wait are learnt.
            method: "templates" by default, or the paper's "mch", "bins" or "nearest".
            background: A log of other people, to contrast users with. They are not enrolled.
            refit: Renew the background and the thresholds, and retrain everyone.
            trust: The log is known to be its users' own, so learn all of it now, unjudged.
            progress: Called as the steps advance.
            mapper: What runs the training, such as `nearveil.cluster.tasks.mapping`'s.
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
        if log is None and zone is None:
            raise InputError("the gallery is empty; give a log to enrol")
        with self._state.lock:
            self._store.sweep()  # in case a crash cut an erasure short
        with self._state.writing() as store:
            settings = self._settle(log, method, matcher)
            joined = Spellings(store).join(store)
            changed, refused = self._learn(log, trust)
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
            raise InputError(f"{first} to {last} is no range; give two dates, the earlier first")
        start, end = ((day.toordinal() - _EPOCH) * DAY for day in (first, last))
        with self._erasing(user) as (learning, names):
            for name in names:
                learning.erase(name, start, end + DAY - 1)
            return self._retrain(learning, progress)

    def incidents(self) -> list[Incident]:
        """Every incident, closed ones too, in the order in which they were raised."""
        with self._state.reading() as store:
            settings = self._state.settings()
            found = [
                incident.shown(user, settings.timezone)
                for user, account in Accounts(store, settings.salt)
                for incident in account.incidents
            ]
        return sorted(found, key=lambda incident: (incident.time, incident.user))

    def timelines(self) -> list[Timeline]:
        """For each incident that is not closed, its days beside its owner's usual week."""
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
        """Close an incident. Its `ranges` are learnt as the owner's, or erased as an intruder's.

        Give the incident as it was shown, and it is closed only if it has not grown since. By its
        id alone, it cannot be closed as the owner's while an escalation is unreported.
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
        """The people who are held only as background. `forget` erases them too."""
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
        """Rank the users for each value of the log's user field.

        `far` is the chance that a stranger's probe matches anybody. With `per`, each "day" or
        "sitting" of a value is a probe of its own. `one_to_one` says that the values are different
        people, so that each gets a first candidate of their own.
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
        """Judge each claimed user by "day", by "all" their visits, or by runs of so many.

        `far` is the chance that an impostor's period is accepted.
        """
        _check_rate("far", far)
        if per not in ("day", "all") and not (isinstance(per, int) and per >= PROBE_VISITS):
            raise InputError(f"per is {per!r}; give day, all, or a number from {PROBE_VISITS}")
        with self._state.judging() as judge:
            probes = self._probes(visits)
            return list(judge.verify(probes, per, far))

    def watch(self, false_alarms: float | None = None) -> Watch:
        """Start watching for takeovers. The evidence is kept in the gallery.

        `false_alarms` is the false incidents to expect in a thousand of owners' visits. By default
        it is the rate that gives two in a hundred days on which an account is in use.
        """
        if false_alarms is not None and not 0 < false_alarms <= 10:
            raise InputError(f"false_alarms is {false_alarms!r}; give a rate above 0 and up to 10")
        return Watch(self._state, false_alarms)

    def _learn(self, log: Visits | None, trust: bool) -> tuple[list[str], Counter[str]]:
        """Store a log. Return whose histories grew, and how many old visits were refused."""
        state, judge = self._state, self._state.judge()
        learning = Learning(self._store, judge.settings)
        given = judged = None
        if log is not None and len(log.table):
            needs_hosts = bool(judge.ends) and not trust
            given = state.bagged(log.table, log.timezone, hosts=needs_hosts)
            origins = origins_of(log.table, judge.spellings)
            is_judged = np.array([needs_hosts and name in judge.ends for name in given.names])
            if is_judged.any():
                judged, given = given.only(is_judged), given.only(~is_judged)
                monitor = state.monitor(Tally())
                monitor.add(judged, origins, int(judged.bags.last_seconds.max()))
                monitor.save()
        if self._store.sizes("accounts"):
            monitor = state.monitor(Tally())
            monitor.catch_up()
            monitor.save()
            learning.release(judge, monitor.level)
        # The monitor has calibrated a gallery of format 1 by now, which makes a new judge.
        refused = learning.backfill(judged, state.judge(), monitor.level) if judged else Counter()
        if given:
            learning.trust(given, origins)
        return sorted(learning.changed), refused

    @contextmanager
    def _erasing(self, user: str) -> Iterator[tuple[Learning, list[str]]]:
        """A change that erases data of a person, after which the file is rewritten."""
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
        """What was erased may also have shaped the background, or the lines of a few others."""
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

    def _settle(
        self, log: Visits | None, method: GalleryMethod | None, matcher: dict[str, int | float]
    ) -> Settings:
        """The gallery's settings, which the first enrolment makes and no later one changes."""
        if method not in (None, *get_args(GalleryMethod)):
            raise InputError(f"method is {method!r}; choose {', '.join(get_args(GalleryMethod))}")
        settings = self._store.get("shared", "settings", Settings)
        if settings is None and log is not None:
            method = method or "templates"
            if matcher and method not in ("mch", "bins"):
                raise InputError(f"{min(matcher)} is a setting of the methods mch and bins only")
            genres = (
                ("", 0)
                if method == "templates"
                else (self._state.genres.fingerprint, len(self._state.genres.names))
            )
            self._store.put(
                "shared",
                "settings",
                Settings(method, os.urandom(16), log.timezone, *genres, matcher),
            )
        settings = self._store.require("shared", "settings", Settings)
        if method not in (None, settings.method) or matcher not in ({}, settings.matcher):
            raise InputError(
                f"the gallery was made for the method {settings.method} with other settings; "
                "leave them out, or enrol into a new gallery"
            )
        return settings

    def _read(
        self, visits: Any, timezone: str | None, *more: str, may_be_empty: bool = False
    ) -> Visits:
        if not isinstance(visits, Visits):
            visits = read_visits(visits, timezone=timezone, columns=[*self.columns, *more])
        if visits.table.is_empty() and not may_be_empty:
            raise InputError("there are no visits, and an empty profile is nobody's; give a log")
        return visits

    def _probes(self, visits: Any, *, hosts: bool = True) -> JudgedLog:
        log = self._read(visits, self._state.settings().timezone)
        return self._state.bagged(log.table, log.timezone, hosts=hosts)


def _check_rate(name: str, rate: float) -> None:
    if not isinstance(rate, float) or not 1e-6 <= rate <= 0.5:
        raise InputError(f"{name} is {rate!r}; give a share from 0.000001 to 0.5, such as 0.01")
