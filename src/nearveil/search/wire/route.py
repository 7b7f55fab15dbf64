"""The interfaces that every route implements. A route is a way to find candidates."""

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
    """The input to a route. Only the number of queries and k may affect its traffic."""

    queries: Floats
    """The normalised vectors, shaped (queries, dimensions)."""
    wanted: int
    """How many of the queries are real. The rest are dummies."""
    allowed: Mask | None
    k: int


class Finder(Protocol):
    """The client's half of a route, for one manifest."""

    @property
    def hardest(self) -> Callable[[Floats], Scorer] | None:
        """A function that returns the slowest possible scorer, or None if all take as long."""

    def find(self, channel: Channel, asking: Asking) -> Steps[Scorer]:
        """Make the route's round trips, and return the scorer of their replies."""


class PrivateStep(Protocol):
    """A step that the broker answers from a secret of its own, and not with a product."""

    name: str

    def answer(self, request: bytes | memoryview, token: bytes) -> tuple[bytes, bytes]:
        """Return the reply's body, and the token for the next request."""


class Route(msgspec.Struct, frozen=True, dict=True, tag_field="name"):
    """The part of a manifest that describes its route. A subclass's tag is the route's name.

    The subclass lies in the module `find` of the route's folder. Beside it, the module `layout`
    has what `nearveil.search.fitting.goal.Builder` describes.
    """

    def open(self, space: Space, items: int) -> Finder:
        """Return the client's half, or raise ValueError if the rest of the manifest disagrees."""
        raise NotImplementedError

    def products(self) -> dict[str, tuple[Product, int]]:
        """Return the product of each step before the fetch, and its most vectors a request."""
        raise NotImplementedError

    def round_trips(self, k: int, queries: int) -> list[tuple[int, int]]:
        """Return the bytes sent and received in each round trip before the fetch."""
        raise NotImplementedError

    def fetches(self, k: int) -> int:
        """Return how many columns of records a search for k hits should read."""
        return k

    def landmarks(self, space: Space) -> Floats | None:
        """Return public points that show where the items lie, if the route has any."""
        return None

    def private_step(self, secret: bytes) -> PrivateStep | None:
        """Return the step that the broker answers from this secret, if the route has one."""
        return None
