"""All that a client says to one broker, as steps. It follows the broker to new versions."""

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
    """What one search is for. Whatever takes long for some queries was done in making it."""

    def plan(self, manifest: Manifest) -> Plan:
        """Fit the wish to an index, in an even time, since this may run between two requests.

        It raises WrongSpaceError only if no query of this kind could suit the index.
        """


class Dialogue:
    def __init__(self) -> None:
        self.traffic = Traffic()
        self.session: Session | None = None

    def search(
        self, wishes: Sequence[Wish], k: int, *, for_ads: bool = False
    ) -> Steps[list[Outcome]]:
        """Search for each wish in turn. The list ends early if the broker or the index fails one.

        A request for ads has room for the manifest's number of interests, and any other for one.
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
        """Read the broker's manifest, or unless it must be fresh a stored copy that is usable."""
        try:
            session = self.session = Session((yield from self._manifest(fresh)))
        except MessageError:
            if fresh:
                raise
            return (yield from self.open(fresh=True))
        return session

    def _manifest(self, fresh: bool) -> Steps[bytes]:
        return (yield GetManifest(fresh))

    def _ask(self, wish: Wish, k: int, for_ads: bool) -> Steps[tuple[Session, Fetched]]:
        def attempt(session: Session, latest: bool) -> Steps[tuple[Session, Fetched]]:
            channel, manifest = Channel(session.version, self.traffic, latest), session.manifest
            return session, (yield from session.ask(channel, wish.plan(manifest), k, for_ads))

        try:
            return (yield from attempt(self.session or (yield from self.open(False)), latest=True))
        except (StaleManifestError, WrongSpaceError):
            # Neither depends on the query's content. A stored manifest may cause either.
            # Replicas switch at different moments, so now any version that is served will do.
            return (yield from attempt((yield from self.open(fresh=True)), latest=False))


class Searcher(Dialogue):
    """A dialogue whose steps are taken by blocking on a transport."""

    def __init__(self, transport: Transport) -> None:
        super().__init__()
        self.transport = transport
        self.stay_connected = False
        """Whether the connection is kept from one search to the next."""

    def run(self, steps: Steps[Result]) -> Result:
        return run(steps, self.transport, stay_connected=self.stay_connected)
