"""The manifest: all that a client needs to know of an index. It is public, and not trusted."""

import hashlib

from nearveil import limits
from nearveil.lattice.product import Product
from nearveil.search.messages import Versioned
from nearveil.search.records import FETCH, Records
from nearveil.search.routes.clusters import Clusters
from nearveil.search.routes.hilbert import Hilbert
from nearveil.search.routes.lsh import Lsh
from nearveil.search.space import Space

Route = Clusters | Hilbert | Lsh


class Manifest(Versioned, frozen=True):
    space: Space
    route: Route
    records: Records

    def products(self) -> dict[str, tuple[Product, int]]:
        """The product of each step, and the most vectors in one request."""
        return self.route.products() | {FETCH: (self.records.product, limits.HITS)}

    def round_trips(self, k: int) -> list[tuple[int, int]]:
        """The bytes sent and received in each round trip of any search, envelopes aside."""
        fetch = self.records.product
        return [*self.route.round_trips(), (k * fetch.request_size, k * fetch.reply_size)]


def version_of(manifest: bytes) -> str:
    """The name of one build. It is a digest, so a client can check its cached copy."""
    return hashlib.sha256(manifest).hexdigest()[:32]
