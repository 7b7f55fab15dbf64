"""A private search from the client's side: find the best slots, then fetch their records.

The number and sizes of its messages follow from the manifest and k alone. Nothing here may retry,
stop early or send anything because of the query or of what was decrypted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearveil import limits
from nearveil.errors import InputError, MessageError, StaleManifestError, WrongSpaceError
from nearveil.lattice.query import Cipher
from nearveil.search import messages
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.records import damaged_record, unpack_vector
from nearveil.search.space import Floats, Space, squares


class Transport(Protocol):
    """The way to a broker."""

    def manifest(self, fresh: bool) -> bytes:
        """Return the manifest, which may be a stored copy unless it must be fresh."""

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        """Send a request and return its reply, reading no more than the limit."""


@dataclass(frozen=True)
class Hit:
    """One result. Its score is the cosine, dot product, Jaccard index or negated distance."""

    id: str | int
    score: float
    record: dict[str, Any]
    """The item's other fields."""

    def as_dict(self) -> dict[str, Any]:
        return {"id": self.id, "score": self.score, **self.record}


@dataclass
class Traffic:
    """Running totals of a client's searches, without manifests or HTTP headers."""

    round_trips: int = 0
    sent: int = 0
    received: int = 0

    def reset(self) -> None:
        self.round_trips = self.sent = self.received = 0


class Searcher:
    """Searches through a transport, and follows the broker to a new version of its index."""

    def __init__(self, transport: Transport) -> None:
        self.transport, self.traffic = transport, Traffic()
        self._session: _Session | None = None

    def search(self, vector_in: Callable[[Space], Floats], k: int) -> list[Hit]:
        """Return up to k hits, best first, for the vector that the query has in a given space."""
        if not isinstance(k, Integral) or not 1 <= k <= limits.HITS:
            raise InputError(f"k is {k!r}; choose a whole number from 1 to {limits.HITS}")
        try:
            session = self._session or self._open(fresh=False)
            return session.search(vector_in(session.manifest.space), int(k))
        except (StaleManifestError, WrongSpaceError):
            # Neither depends on the query's content. A stored manifest may cause either.
            session = self._open(fresh=True)
            return session.search(vector_in(session.manifest.space), int(k))

    def _open(self, fresh: bool) -> "_Session":
        try:
            self._session = _Session(self.transport, self.transport.manifest(fresh), self.traffic)
        except MessageError:
            if fresh:
                raise
            return self._open(fresh=True)
        return self._session


class _Session:
    """One version of the broker's index."""

    def __init__(self, transport: Transport, manifest: bytes, traffic: Traffic) -> None:
        self._transport, self._traffic, self._version = transport, traffic, version_of(manifest)
        self.manifest = messages.decode(manifest, Manifest)
        try:
            self._finder = self.manifest.route.open(self.manifest.space)
        except ValueError as error:
            raise MessageError(f"the manifest is malformed: {error}") from None

    def search(self, vector: Floats, k: int) -> list[Hit]:
        space, records = self.manifest.space, self.manifest.records
        query = space.query(vector)
        slots, similarities = self._finder.find(self._ask, space.point(query), k)
        rows = records.fetch(self._ask, slots, k)

        if any(len(row) != len(records.fields) + records.has_vectors for row in rows):
            raise damaged_record()
        if records.has_vectors:
            items = np.array([unpack_vector(row.pop(), space.dimensions) for row in rows])
            products = np.einsum("ij,j", items, query)
            similarities = space.similarities(products, squares(query), squares(items))
        scored = zip(rows, space.scores(similarities).tolist(), strict=True)
        hits = [_hit(records.fields, row, score) for row, score in scored]
        return sorted(hits, key=lambda hit: -hit.score)

    def _ask(self, step: str, cipher: Cipher, vectors: NDArray[np.uint32]) -> Floats:
        query = cipher.encrypt(vectors)
        request = messages.encode(messages.Request(self._version, step, memoryview(query.request)))
        limit = len(vectors) * cipher.product.reply_size + messages.ENVELOPE_BYTES
        reply = self._transport.exchange(request, limit)
        self._traffic.round_trips += 1
        self._traffic.sent += len(request)
        self._traffic.received += len(reply)
        return cipher.decrypt(query, messages.decode(reply, messages.Reply).body)


def _hit(fields: tuple[str, ...], row: list[Any], score: float) -> Hit:
    try:
        key, *values = msgspec.json.decode(msgspec.json.encode(row))  # only plain values pass
        return Hit(
            msgspec.convert(key, str | int), score, dict(zip(fields[1:], values, strict=True))
        )
    except (ValueError, TypeError, RecursionError):
        raise damaged_record() from None
