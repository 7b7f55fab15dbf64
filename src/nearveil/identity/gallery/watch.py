"""Watching a stream of visits. The evidence is in the gallery, so a watch can stop at any point."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import polars as pl

from nearveil.errors import InputError
from nearveil.identity.gallery.accounts import Accounts, origins_of
from nearveil.identity.gallery.monitor import Monitor, Tally
from nearveil.identity.gallery.schema import Agenda
from nearveil.identity.gallery.state import State, without_future
from nearveil.identity.monitor.evidence import USUAL_RATE
from nearveil.identity.monitor.incidents import Incident, zoned
from nearveil.visits import Visits, VisitStream, scan_visits
from nearveil.visits.options import ORIGINS

Deliver = Callable[[list[Incident]], object]

_VISITS_AT_ONCE = 500_000


class Watch:
    """Feeds visits to a gallery's monitor, and counts what happened to them."""

    NAMES_KEPT = 1000

    def __init__(self, state: State, false_alarms: float | None) -> None:
        self._state, self._false_alarms = state, false_alarms
        self._now: int | None = None
        self.tally = Tally()
        self.daily_rate = USUAL_RATE
        """The false incidents to expect for each day on which an account is judged."""
        self.unwatched: set[str] = set()
        """The first thousand users seen who are not enrolled, or have too little history."""
        self.unfinished = 0
        """The number of sittings that may still go on. They are judged once the log passes them."""

    @property
    def watched(self) -> dict[str, int]:
        """How many new visits of each account have been taken so far."""
        return dict(self.tally.watched)

    def feed(self, visits: Any, deliver: Deliver | None = None) -> list[Incident]:
        """Take the next visits, and return the incidents that are new or have escalated.

        They are passed to `deliver` before the gallery marks them as reported, so if the program
        dies in between, the next watch reports them again.
        """
        with self._state.reading():
            zone = self._state.settings().timezone
        if isinstance(visits, Visits):
            self._take(visits.table, visits.timezone, pl.col("time").max())
        elif visits is not None:
            if not isinstance(visits, VisitStream):
                columns = [*self._state.columns, *ORIGINS]
                visits = scan_visits(visits, timezone=zone, columns=columns)
            for table in _gathered(visits.batches(memory=_VISITS_AT_ONCE)):
                self._take(table, visits.timezone, pl.col("time").last())
        return self._report(deliver)

    def idle(self, seconds: float, deliver: Deliver | None = None) -> list[Incident]:
        """Say how long a live log has been silent, so that the sittings that ended are judged."""
        if self._now is not None and self.unfinished:
            with self._monitoring() as monitor:
                monitor.advance(self._now + int(seconds))
        return self._report(deliver)

    def _take(self, given: pl.DataFrame, zone: str, reached: pl.Expr) -> None:
        """Store and judge a batch. `reached` selects the time that the log has got to."""
        table = without_future(given)
        self.tally.future += len(given) - len(table)
        if table.is_empty():
            return
        self._now = now = table.select(reached.dt.epoch("s")).item()
        with self._monitoring() as monitor:
            is_ready = self._state.judge().is_ready(table["user"])
            others = table["user"].filter(~is_ready).unique(maintain_order=True)
            self.unwatched.update(islice(others, self.NAMES_KEPT - len(self.unwatched)))
            if len(table := table.filter(is_ready)):
                log = self._state.bagged(table, zone)
                monitor.add(log, origins_of(table, self._state.judge().spellings), now)
            else:
                monitor.advance(now)

    @contextmanager
    def _monitoring(self) -> Iterator[Monitor]:
        with self._state.writing():
            if self._state.judge().background is None:
                raise InputError(
                    "this gallery has no background, so it cannot tell what a stranger looks like; "
                    "enrol with --background or background=, or use verify"
                )
            monitor = self._state.monitor(self.tally)
            monitor.agenda.false_alarms = self._false_alarms
            yield monitor
            monitor.save()
        self.daily_rate, self.unfinished = monitor.daily_rate, len(monitor.agenda.unfinished)

    def _report(self, deliver: Deliver | None) -> list[Incident]:
        with self._state.reading() as store:
            settings = self._state.settings()
            accounts = Accounts(store, settings.salt)
            users = (store.get("shared", "agenda", Agenda) or Agenda()).undelivered
            incidents = [
                incident.shown(user, settings.timezone)
                for user in users
                for incident in accounts.get(user).incidents
                if not incident.delivered
            ]
        incidents.sort(key=lambda incident: (incident.time, incident.user))
        if incidents and deliver:
            deliver(incidents)
        if users:
            self._mark(accounts, {(i.id, i.time) for i in incidents}, settings.timezone)
        return incidents

    def _mark(self, accounts: Accounts, reported: set[tuple[str, str]], zone: str) -> None:
        """Mark incidents as reported. One that escalated meanwhile has a new time, and is left."""
        with self._state.writing() as store:
            agenda = store.require("shared", "agenda", Agenda)
            users, agenda.undelivered = agenda.undelivered, []
            for user in users:
                account = accounts.get(user)
                for incident in account.incidents:
                    incident.delivered |= (
                        incident.id(user),
                        zoned(incident.time, zone),
                    ) in reported
                if not all(incident.delivered for incident in account.incidents):
                    agenda.undelivered.append(user)
                accounts.put(user, account)
            store.put("shared", "agenda", agenda)


def _gathered(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small batches, since each batch costs a read and a write of all its accounts."""
    parts: list[pl.DataFrame] = []
    for batch in batches:
        parts.append(batch)
        if sum(map(len, parts)) >= _VISITS_AT_ONCE:
            yield pl.concat(parts)
            parts = []
    if parts:
        yield pl.concat(parts)
