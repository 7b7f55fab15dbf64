"""The manifest, which is all that a client knows of an index. It is public and not trusted."""

import hashlib
from typing import Annotated

import msgspec

from nearveil import limits
from nearveil.lattice.product import Product
from nearveil.search.routes.clusters.find import Clusters
from nearveil.search.routes.hilbert.find import Hilbert
from nearveil.search.routes.lsh.find import Lsh
from nearveil.search.wire.fetch import FETCH, Records
from nearveil.search.wire.messages import WORDS, Versioned
from nearveil.search.wire.space import Space
from nearveil.search.wire.traits import Traits
from nearveil.search.words.postings import Words

AnyRoute = Clusters | Hilbert | Lsh
"""The union of all routes. To add one, make its folder in `routes/` and name it here."""


class Manifest(Versioned, frozen=True):
    space: Space
    route: AnyRoute
    records: Records
    traits: Traits
    interests: Annotated[int, msgspec.Meta(ge=1, le=limits.INTERESTS)] = limits.USUAL_INTERESTS
    """The number of queries in every request for ads, dummies included."""
    words: Words | None = None
    """The description of the words' postings, or None if the items are not text."""

    def products(self) -> dict[str, tuple[Product, int]]:
        """Return each step's matrix product, and the most vectors that one request may hold."""
        words = {WORDS: (self.words.product, self.words.lists)} if self.words else {}
        return self.route.products() | words | {FETCH: (self.records.product, limits.FETCHES)}

    def fetches(self, k: int) -> int:
        """Return how many columns of records a search for k hits reads."""
        # Where columns hold vectors, each fetch is of another column.
        most = limits.FETCHES if self.records.vectors == "none" else len(self.records.first_slots)
        return min(self.route.fetches(k), most)

    def round_trips(self, k: int, *, for_ads: bool = False) -> list[tuple[int, int]]:
        """Return the bytes sent and received in each round trip, without message envelopes."""
        fetch, count = self.records.product, self.fetches(k)
        last = fetch.request_size(count), fetch.reply_size(count)
        (sent, received), *rest = self.route.round_trips(k, self.interests if for_ads else 1)
        more = self.words.round_trip() if self.words and not for_ads else (0, 0)
        return [(sent + more[0], received + more[1]), *rest, last]


def version_of(manifest: bytes) -> str:
    """Return the version of a build. It is a digest, so a client can check a cached manifest."""
    return hashlib.sha256(manifest).hexdigest()[:32]
