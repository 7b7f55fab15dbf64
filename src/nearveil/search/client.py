"""A private search from the client's side: find the best slots, then fetch their records.

The number and sizes of its messages follow from the manifest and k alone. Nothing here may retry,
stop early or send anything because of the query or of what was decrypted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import msgspec
import numpy as np

from nearveil import limits
from nearveil.errors import InputError, MessageError, StaleManifestError, WrongSpaceError
from nearveil.search import messages
from nearveil.search.channel import Channel, Traffic, Transport
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.records import damaged_record, unpack_vector
from nearveil.search.space import Floats, Space, squares


@dataclass(frozen=True)
class Hit:
    """One result. Its score is the cosine, dot product, Jaccard index or negated distance."""

    id: str | int
    score: float
    record: dict[str, Any]
    """The item's other fields."""

    def as_dict(self) -> dict[str, Any]:
        return {"id": self.id, "score": self.score, **self.record}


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
        self._channel = Channel(transport, version_of(manifest), traffic)
        self.manifest = messages.decode(manifest, Manifest)
        try:
            self._finder = self.manifest.route.open(self.manifest.space)
        except ValueError as error:
            raise MessageError(f"the manifest is malformed: {error}") from None

    def search(self, vector: Floats, k: int) -> list[Hit]:
        space, records = self.manifest.space, self.manifest.records
        query = space.query(vector)
        with np.errstate(all="ignore"):  # a warning may be set to raise, and would stop us early
            slots, similarities = self._finder.find(self._channel, query, k)
        rows = records.fetch(self._channel, slots, k)

        if any(len(row) != len(records.fields) + records.has_vectors for row in rows):
            raise damaged_record()
        if records.has_vectors:
            items = np.array([unpack_vector(row.pop(), space.dimensions) for row in rows])
            products = np.einsum("ij,j", items, query)
            similarities = space.similarities(products, squares(query), squares(items))
        scored = zip(rows, space.scores(similarities).tolist(), strict=True)
        hits = [_hit(records.fields, row, score) for row, score in scored]
        return sorted(hits, key=lambda hit: -hit.score)


def _hit(fields: tuple[str, ...], row: list[Any], score: float) -> Hit:
    try:
        key, *values = msgspec.json.decode(msgspec.json.encode(row))  # only plain values pass
        record = dict(zip(fields[1:], values, strict=True))
        return Hit(msgspec.convert(key, str | int), score, record)
    except (ValueError, TypeError, RecursionError):
        raise damaged_record() from None
