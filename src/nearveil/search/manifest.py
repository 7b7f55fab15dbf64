"""The manifest: all that a client needs to know of an index. It is public, and not trusted."""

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
"""Every route. To add one, make its folder in `routes/` and name it here."""


class Manifest(Versioned, frozen=True):
    space: Space
    route: AnyRoute
    records: Records
    traits: Traits
    interests: Annotated[int, msgspec.Meta(ge=1, le=limits.INTERESTS)] = limits.USUAL_INTERESTS
    """The queries in every request for ads, dummies included."""
    words: Words | None = None
    """The postings, if the items are text."""

    def products(self) -> dict[str, tuple[Product, int]]:
        """The product of each step, and the most vectors in one request."""
        words = {WORDS: (self.words.product, self.words.lists)} if self.words else {}
        return self.route.products() | words | {FETCH: (self.records.product, limits.FETCHES)}

    def fetches(self, k: int) -> int:
        """The columns of records that a search for k hits reads."""
        # Where columns hold vectors, each fetch is of another column.
        most = limits.FETCHES if self.records.vectors == "none" else len(self.records.first_slots)
        return min(self.route.fetches(k), most)

    def round_trips(self, k: int, *, for_ads: bool = False) -> list[tuple[int, int]]:
        """The bytes sent and received in each round trip of any search, envelopes aside."""
        fetch, count = self.records.product, self.fetches(k)
        last = fetch.request_size(count), fetch.reply_size(count)
        (sent, received), *rest = self.route.round_trips(k, self.interests if for_ads else 1)
        more = self.words.round_trip() if self.words and not for_ads else (0, 0)
        return [(sent + more[0], received + more[1]), *rest, last]


def version_of(manifest: bytes) -> str:
    """The name of one build. It is a digest, so a client can check its cached copy."""
    return hashlib.sha256(manifest).hexdigest()[:32]
