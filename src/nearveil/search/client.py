"""A private search from the client's side: find the best slots, then fetch their records.

The number and sizes of its messages follow from the manifest and k alone. Nothing here may retry,
stop early or send anything because of the query or of what was decrypted.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import msgspec
import numpy as np

from nearveil import limits
from nearveil.errors import InputError, MessageError, StaleManifestError, WrongSpaceError
from nearveil.search import messages
from nearveil.search.channel import Channel, Traffic, Transport
from nearveil.search.choice import Pick, choose
from nearveil.search.choice import Plan as Plan
from nearveil.search.conditions import Where, parse_where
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
    terms: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Of an ad, whichever of "advertiser", "bid", "start" and "end" it has."""

    def as_dict(self) -> dict[str, Any]:
        return {"id": self.id, "score": self.score, **self.record}


class Searcher:
    """Searches through a transport, and follows the broker to a new version of its index."""

    def __init__(self, transport: Transport) -> None:
        self.transport, self.traffic = transport, Traffic()
        self._session: _Session | None = None

    def search(
        self,
        vector_in: Callable[[Space], Floats],
        k: int,
        where: Where = None,
        distinct: str | bool = True,
    ) -> list[Hit]:
        """Return up to k hits, best first, for the vector that the query has in a given space."""
        conditions = parse_where(where)

        def plan_for(manifest: Manifest) -> Plan:
            allowed = (
                manifest.traits.allowed(conditions)
                if conditions or manifest.traits.fields
                else None
            )
            return Plan([vector_in(manifest.space)], [0] * k, allowed, distinct=distinct)

        hits = [hit for _, hit in self._search(plan_for, k, is_many=False)]
        return sorted(hits, key=lambda hit: -hit.score)

    def search_many(self, plan_for: Callable[[Manifest], Plan], k: int) -> list[tuple[int, Hit]]:
        """Search for up to `manifest.interests` vectors, in the traffic of exactly that many.

        Return the hits in the order of the plan's turns, each with the number of its vector.
        """
        return self._search(plan_for, k, is_many=True)

    def _search(
        self, plan_for: Callable[[Manifest], Plan], k: int, is_many: bool
    ) -> list[tuple[int, Hit]]:
        if not isinstance(k, Integral) or not 1 <= k <= limits.HITS:
            raise InputError(f"k is {k!r}; choose a whole number from 1 to {limits.HITS}")

        def search(session: _Session, latest: bool) -> list[tuple[int, Hit]]:
            channel = Channel(self.transport, session.version, self.traffic, latest)
            return session.search(channel, plan_for(session.manifest), int(k), is_many)

        try:
            return search(self._session or self._open(fresh=False), latest=True)
        except (StaleManifestError, WrongSpaceError):
            # Neither depends on the query's content. A stored manifest may cause either.
            # Replicas switch at different moments, so now any version that is served will do.
            return search(self._open(fresh=True), latest=False)

    def _open(self, fresh: bool) -> "_Session":
        try:
            self._session = _Session(self.transport.manifest(fresh))
        except MessageError:
            if fresh:
                raise
            return self._open(fresh=True)
        return self._session


class _Session:
    """One version of the broker's index."""

    def __init__(self, manifest: bytes) -> None:
        self.version = version_of(manifest)
        self.manifest = messages.decode(manifest, Manifest)
        try:
            self._finder = self.manifest.route.open(self.manifest.space, self.manifest.traits.count)
        except ValueError as error:
            raise MessageError(f"the manifest is malformed: {error}") from None

    def search(self, channel: Channel, plan: Plan, k: int, is_many: bool) -> list[tuple[int, Hit]]:
        space, records = self.manifest.space, self.manifest.records
        count = self.manifest.interests if is_many else 1
        if len(plan.vectors) > count or len(plan.turns) > k or max(plan.turns, default=0) >= count:
            raise InputError(f"a plan has at most {count} vectors, and {k} turns among them")
        dummies = [np.ones(space.dimensions)] * (count - len(plan.vectors))
        queries = np.array([space.query(vector) for vector in (*plan.vectors, *dummies)])
        codes = self.manifest.traits.kinds(plan.distinct)

        with np.errstate(all="ignore"):  # a warning may be set to raise, and would stop us early
            picks = choose(self._finder.find(channel, queries, plan.allowed), plan, codes)
        rows = records.fetch(channel, np.array([pick.slot for pick in picks], np.int64), k)

        pairs = zip(picks, rows, strict=True)
        return [(p.vector, self._hit(row, queries[p.vector], p)) for p, row in pairs]

    def _hit(self, row: list[Any], query: Floats, pick: Pick) -> Hit:
        space, records = self.manifest.space, self.manifest.records
        if not 1 <= len(row) - records.has_vectors <= len(records.fields):
            raise damaged_record()
        similarity = np.array(pick.similarity)
        if records.has_vectors:
            item = unpack_vector(row.pop(), space.dimensions)
            product = np.einsum("i,i", item, query)
            similarity = space.similarities(product, squares(query), squares(item))
        try:
            if isinstance(row[0], bytes):  # the whole record, with its own names
                text = row[0]
            else:
                pairs = zip(records.fields, row, strict=False)
                text = msgspec.json.encode({name: value for name, value in pairs if value != b""})
            record = msgspec.json.decode(text, type=dict[str, Any])  # only plain values pass
            key = msgspec.convert(record.pop(records.fields[0], None), str | int)
        except (ValueError, TypeError, RecursionError):
            raise damaged_record() from None
        terms = self.manifest.traits.terms_at(pick.slot)
        return Hit(key, float(space.scores(similarity)), record, terms)
