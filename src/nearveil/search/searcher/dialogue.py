"""Runs a client's searches of one broker, and fetches the new manifest when the index changes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Protocol

from nearveil import limits
from nearveil.errors import (
    InputError,
    MessageError,
    NearveilError,
    StaleManifestError,
    WrongSpaceError,
)
from nearveil.search.manifest import Manifest
from nearveil.search.searcher.choice import Plan
from nearveil.search.searcher.session import Fetched, Outcome, Session
from nearveil.search.wire.channel import Channel, Traffic
from nearveil.search.wire.steps import GetManifest, HangUp, Result, Steps, Transport, run


class Wish(Protocol):
    """A prepared query. Any work whose time depends on the query has been done already."""

    def plan(self, manifest: Manifest) -> Plan:
        """Return the plan for searching this index.

        It may run between two requests, so its time must not depend on the query.
        It raises WrongSpaceError only if no query of this kind could suit the index.
        """


class Dialogue:
    """A client's side of the protocol. Its methods are generators of steps, and do no I/O."""

    def __init__(self) -> None:
        self.traffic = Traffic()
        self.session: Session | None = None

    def search(
        self, wishes: Sequence[Wish], k: int, *, for_ads: bool = False
    ) -> Steps[list[Outcome]]:
        """Search for each wish in turn. If a search fails, its outcome is the last in the list.

        A request for ads sends as many vectors as the manifest has interests. Others send one.
        """
        if not isinstance(k, Integral) or not 1 <= k <= limits.HITS:
            raise InputError(f"k is {k!r}; choose a whole number from 1 to {limits.HITS}")
        outcomes: list[Outcome] = []
        for number, wish in enumerate(wishes, 1):
            try:
                session, fetched = yield from self._ask(wish, int(k), for_ads)
            except NearveilError as error:
                yield HangUp()
                return [*outcomes, Outcome([], error)]
            if number == len(wishes):
                yield HangUp()
            outcomes.append((yield from session.read(fetched)))
        return outcomes

    def open(self, fresh: bool) -> Steps[Session]:
        """Start a session on the broker's manifest. Unless `fresh`, a cached copy will do."""
        try:
            session = self.session = Session((yield from self._manifest(fresh)))
        except MessageError:
            if fresh:
                raise
            return (yield from self.open(fresh=True))
        return session

    def _manifest(self, fresh: bool) -> Steps[bytes]:
        """Return the manifest's bytes. A subclass may check them before they are used."""
        return (yield GetManifest(fresh))

    def _ask(self, wish: Wish, k: int, for_ads: bool) -> Steps[tuple[Session, Fetched]]:
        def attempt(known: Session | None, fresh: bool) -> Steps[tuple[Session, Fetched]]:
            session = known or (yield from self.open(fresh))
            plan = wish.plan(session.manifest)
            if plan.pace and not known:  # the broker can time us from when it sent the manifest
                yield from plan.pace.wait_out()
            channel = Channel(session.version, self.traffic, latest=not fresh)
            return session, (yield from session.ask(channel, plan, k, for_ads))

        try:
            return (yield from attempt(self.session, fresh=False))
        except (StaleManifestError, WrongSpaceError):
            # Neither depends on the query's content. A stored manifest may cause either.
            # Replicas switch at different moments, so now any version that is served will do.
            return (yield from attempt(None, fresh=True))


class Searcher(Dialogue):
    """A `Dialogue` that carries out its steps on a blocking transport."""

    def __init__(self, transport: Transport) -> None:
        super().__init__()
        self.transport = transport
        self.stay_connected = False
        """Whether the connection is kept from one search to the next."""

    def run(self, steps: Steps[Result]) -> Result:
        return run(steps, self.transport, stay_connected=self.stay_connected)
