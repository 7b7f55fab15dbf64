"""A gallery: the enrolled users of one log, in one private SQLite file."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np

from nearveil.core.work import Mapper, Progress, silent
from nearveil.errors import InputError
from nearveil.identity.bags import Per, grouped, hashed
from nearveil.identity.gallery import enrolment
from nearveil.identity.gallery.enrolment import Enrolment
from nearveil.identity.gallery.judge import Judge, JudgedLog
from nearveil.identity.gallery.results import Alarm, Identification, Member, Verification, clock
from nearveil.identity.gallery.schema import Background, GalleryMethod, Settings, Template
from nearveil.identity.gallery.spellings import Spellings
from nearveil.identity.gallery.store import Store
from nearveil.identity.gallery.watch import Evidence
from nearveil.limits import PROBE_VISITS
from nearveil.visits import Visits, read_visits
from nearveil.visits.genres import Genres
from nearveil.visits.zones import wall_clock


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
        self._store, self._given_genres = Store(Path(path), create=create), genres
        self._lock = threading.RLock()
        self._judged: tuple[tuple[int, int], Judge] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._store.close()

    @property
    def timezone(self) -> str | None:
        """The zone of the first log that was enrolled. Every later one is read in it."""
        with self._lock, self._store.reading():
            settings = self._store.get("shared", "settings", Settings)
        return settings.timezone if settings else None

    @property
    def columns(self) -> list[str]:
        """What the gallery reads of a log. Titles stay out, so a host has one genre in any log."""
        return ["user", "time", *(name for name in self._genres.columns if name != "title")]

    @property
    def background_users(self) -> int:
        """How many people make up the background. With none, users are judged by their own days."""
        with self._judging() as judge:
            return len(judge.background.users) if judge.background else 0

    def enroll(
        self,
        visits: Any,
        *,
        method: GalleryMethod | None = None,
        background: Any = None,
        refit: bool = False,
        progress: Progress = silent,
        mapper: Mapper = map,
        n_hashes: int | None = None,
        width: float | None = None,
        rounds: int | None = None,
        miss_rate: float | None = None,
    ) -> Enrolment:
        """Add users, or add to their histories. Visits that are already held change nothing.

        Args:
            visits: The log. It may be None when only refitting.
            method: "templates" by default, or the paper's "mch", "bins" or "nearest".
            background: A log of other people, to contrast users with. They are not enrolled.
            refit: Renew the background and the thresholds, and retrain everyone.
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
        if visits is None and zone is None:
            raise InputError("the gallery is empty; give a log to enrol")
        log = None if visits is None else self._read(visits, zone)
        with self._lock:
            self._store.sweep()  # in case a crash cut an erasure short
        with self._lock, self._store.writing():
            settings = self._settle(log, method, matcher)
            changed, joined = [], Spellings(self._store).join(self._store)
            if log is not None:
                users = self._probes(log, settings, Spellings(self._store), hosts=False)
                changed = enrolment.enrol_histories(self._store, users.names, users.bags)
                del log, users  # training reads the histories back a few at a time
            if background is not None:
                others = self._probes(background, settings, Spellings(self._store), hosts=False)
                refit |= enrolment.add_bystanders(self._store, others.names, others.bags)
            refit |= bool(joined)
            done = enrolment.retrain(self._store, settings, changed, refit, progress, mapper)
            return replace(done, notes=(*joined, *done.notes))

    def forget(self, user: str, progress: Progress = silent) -> Enrolment:
        """Erase a user. If the background held them, it and every template are fitted again."""
        with self._lock:
            was_cut_short = self._store.sweep()
            with self._store.writing():
                if not (names := Spellings(self._store).of(user)):
                    done = ", and the last erasure is now complete" if was_cut_short else ""
                    raise InputError(f"the gallery has no user {user!r}{done}; see `gallery list`")
                background = self._store.get("shared", "background", Background)
                for name in names:
                    self._store.erase(name)
                settings = self._store.require("shared", "settings", Settings)
                refit = background is None or not {*names}.isdisjoint(background.users)
                result = enrolment.retrain(self._store, settings, [], refit, progress)
            self._judged = None
            self._store.sweep()
        return result

    def users(self) -> list[Member]:
        with self._lock, self._store.reading():
            return [
                Member(name, t.visits, t.days, clock(t.first), clock(t.last), t.ready)
                for name, t in self._store.items("templates", Template)
            ]

    def bystanders(self) -> list[str]:
        """The people who are held only as background. `forget` erases them too."""
        with self._lock, self._store.reading():
            return sorted(self._store.sizes("histories").keys() - self._store.sizes("templates"))

    def identify(self, visits: Any, *, top: int = 5, far: float = 0.05) -> list[Identification]:
        """Rank the users for each value of the log's user field.

        `far` is the chance that a stranger's probe matches anybody.
        """
        _check_rate("far", far)
        if not isinstance(top, int) or top < 1:
            raise InputError(f"top is {top!r}; give a whole number from 1")
        with self._judging() as judge:
            probes = self._probes(visits, judge.settings, judge.spellings)
            return list(judge.identify(probes, top, far))

    def verify(self, visits: Any, *, per: Per = "day", far: float = 0.01) -> list[Verification]:
        """Judge each claimed user by "day", by "all" their visits, or by runs of so many.

        `far` is the chance that an impostor's period is accepted.
        """
        _check_rate("far", far)
        if per not in ("day", "all") and not (isinstance(per, int) and per >= PROBE_VISITS):
            raise InputError(f"per is {per!r}; give day, all, or a number from {PROBE_VISITS}")
        with self._judging() as judge:
            probes = self._probes(visits, judge.settings, judge.spellings)
            return list(judge.verify(probes, per, far))

    def watch(self, false_alarms: float = 0.2) -> "Watch":
        """Start watching for takeovers, at so many false alarms in a thousand of owners' visits."""
        if not 0 < false_alarms <= 10:
            raise InputError(f"false_alarms is {false_alarms!r}; give a rate above 0 and up to 10")
        return Watch(self, Evidence(false_alarms))

    @contextmanager
    def _judging(self) -> Iterator[Judge]:
        with self._lock, self._store.reading():
            version = self._store.version()
            if self._judged is None or self._judged[0] != version:
                settings = self._store.get("shared", "settings", Settings)
                if settings is None:
                    raise InputError(f"{self._store.path} is empty; enrol a log first")
                self._judged = version, Judge(self._store, settings)
            yield self._judged[1]

    @cached_property
    def _genres(self) -> Genres:
        return self._given_genres or Genres()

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
                else (self._genres.fingerprint, len(self._genres.names))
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

    def _read(self, visits: Any, timezone: str | None) -> Visits:
        if not isinstance(visits, Visits):
            visits = read_visits(visits, timezone=timezone, columns=self.columns)
        if visits.table.is_empty():
            raise InputError("there are no visits, and an empty profile is nobody's; give a log")
        return visits

    def _probes(
        self, visits: Any, settings: Settings, spellings: Spellings, *, hosts: bool = True
    ) -> JudgedLog:
        log = self._read(visits, settings.timezone)
        if not _keeps_time(log, settings.timezone):
            raise InputError(
                f"the visits were read in the zone {log.timezone} and the gallery's hours are in "
                f"{settings.timezone}; read them in that zone, or leave out --timezone or timezone="
            )
        if settings.genres and settings.genres != self._genres.fingerprint:
            raise InputError(
                "the gallery was made with another genre set; give the same genre rules and tables "
                "as at enrolment, or enrol into a new gallery"
            )
        genres = (
            self._genres.numbers(log.table.drop("title", strict=False)) if settings.genres else None
        )
        hashes, users = hashed(log.table, settings.salt, genres), log.table["user"]
        names, bags, order = grouped(hashes, users)
        if renames := spellings.renames(names):
            names, bags, order = grouped(hashes, users.cast(str).replace(renames))
        return JudgedLog(
            names, bags, log.table["host"].to_numpy()[order] if hosts else np.empty(0, object)
        )


class Watch:
    """Evidence against each account, kept from one batch of visits to the next."""

    def __init__(self, gallery: Gallery, evidence: Evidence) -> None:
        self._gallery, self._evidence = gallery, evidence
        self.unwatched = evidence.unwatched
        """Users seen who are not enrolled, or have too little history."""

    @property
    def watched(self) -> dict[str, int]:
        """How many visits of each account have been weighed so far."""
        return self._evidence.watched

    def feed(self, visits: Any) -> list[Alarm]:
        """Take the next visits, and return the alarms that they raise, earliest first."""
        with self._gallery._judging() as judge:
            probes = self._gallery._probes(visits, judge.settings, judge.spellings)
            return self._evidence.add(judge, probes)


def _keeps_time(log: Visits, zone: str) -> bool:
    """Whether the zone's clocks showed the log's times. One zone may have several names."""
    if log.timezone == zone:
        return True
    times = log.table["time"]
    instants = times.dt.replace_time_zone(log.timezone, ambiguous="earliest", non_existent="null")
    return bool((wall_clock(instants.dt.convert_time_zone("UTC"), zone) == times).all())


def _check_rate(name: str, rate: float) -> None:
    if not isinstance(rate, float) or not 1e-6 <= rate <= 0.5:
        raise InputError(f"{name} is {rate!r}; give a share from 0.000001 to 0.5, such as 0.01")
