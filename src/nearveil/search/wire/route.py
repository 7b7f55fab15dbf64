"""What every route answers for. A route is a way to find the candidates of a search."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import msgspec

from nearveil.lattice.product import Product
from nearveil.search.wire.arrays import Candidates
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.space import Floats, Space
from nearveil.search.wire.steps import Steps
from nearveil.search.wire.traits import Mask

Scorer = Callable[[], Candidates]
"""Scores what a route has received. It is called once the route's last reply has come."""


class Asking(NamedTuple):
    """What a route is to find. Only the number of queries and k may show in its traffic."""

    queries: Floats
    """Normalised, and shaped (queries, dimensions)."""
    wanted: int
    """How many of the queries are real. The rest are dummies."""
    allowed: Mask | None
    k: int


class Finder(Protocol):
    """The client's half of a route, for one manifest."""

    @property
    def hardest(self) -> Callable[[Floats], Scorer] | None:
        """Makes the slowest scoring of some queries, unless all scoring takes an even time."""

    def find(self, channel: Channel, asking: Asking) -> Steps[Scorer]:
        """Make the route's round trips."""


class PrivateStep(Protocol):
    """A step that the broker answers from a secret of its own, and not with a product."""

    name: str

    def answer(self, request: bytes | memoryview, token: bytes) -> tuple[bytes, bytes]:
        """Return the reply's body, and the token for the next request."""


class Route(msgspec.Struct, frozen=True, dict=True, tag_field="name"):
    """What a manifest says of its route. A subclass's tag is the route's name.

    The subclass lies in the module `find` of the route's folder. Beside it, the module `layout`
    has what `nearveil.search.fitting.goal.Builder` describes.
    """

    def open(self, space: Space, items: int) -> Finder:
        """Check the route against the rest of its manifest, or raise ValueError."""
        raise NotImplementedError

    def products(self) -> dict[str, tuple[Product, int]]:
        """The product of each step before the fetch, and the most vectors in one request."""
        raise NotImplementedError

    def round_trips(self, k: int, queries: int) -> list[tuple[int, int]]:
        """The bytes sent and received in each round trip before the fetch."""
        raise NotImplementedError

    def fetches(self, k: int) -> int:
        """The columns of records that a search for k hits should read."""
        return k

    def landmarks(self, space: Space) -> Floats | None:
        """Public points that show where the items lie, if the route has any."""
        return None

    def private_step(self, secret: bytes) -> PrivateStep | None:
        """The broker's own step, if the route has one, from the secret in the index file."""
        return None
