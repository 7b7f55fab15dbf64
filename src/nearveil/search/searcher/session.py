"""One private search of one version of an index: find the best slots, fetch them, read them.

The number, sizes and timing of its messages depend only on the manifest and k. Nothing here may
retry, stop early, hurry or send anything because of the query or of what was decrypted.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearveil.errors import InputError, MessageError, NearveilError, WrongSpaceError
from nearveil.search.manifest import Manifest, version_of
from nearveil.search.searcher.choice import Picks, Plan, choose, reserve, with_reserve
from nearveil.search.wire import messages
from nearveil.search.wire.arrays import Candidates, Integers
from nearveil.search.wire.channel import Channel
from nearveil.search.wire.fetch import Column, RecordReader, damaged_record
from nearveil.search.wire.pace import Pace, rehearsed
from nearveil.search.wire.route import Asking, Scorer
from nearveil.search.wire.space import Floats
from nearveil.search.wire.steps import Steps
from nearveil.search.words.fusing import Fusion
from nearveil.search.words.postings import Matcher, PostingReader


@dataclass(frozen=True)
class Hit:
    """One result. Its score is the cosine, dot product, Jaccard index or negated distance.

    In a search by text, the score is raised by the words that the item shares with the query.
    """

    id: str | int
    score: float
    record: dict[str, Any]
    """The item's other fields."""
    terms: dict[str, str] = field(default_factory=dict, repr=False, compare=False)
    """An ad's public terms. The possible keys are "advertiser", "start", "end", "campaign" (a
    code), "bid_type", "worth" (roughly, relative to the median ad) and "halted"."""

    def as_dict(self) -> dict[str, Any]:
        """Return the id, the score and the record's fields in one dict."""
        return {"id": self.id, "score": self.score, **self.record}


@dataclass(frozen=True)
class Outcome:
    """How one search ended."""

    found: list[tuple[int, Hit]]
    """The undamaged hits, in the order of the plan's turns, each after its vector's number."""
    error: NearveilError | None = None
    manifest: Manifest | None = None
    """The manifest that was searched, or None if the search failed before its end."""
    version: str = ""
    """That manifest's version."""


@dataclass(frozen=True)
class Fetched:
    """The state of a search that has its last reply, and has not yet read the records in it."""

    plan: Plan
    queries: Floats
    codes: NDArray[np.int32]
    picks: Picks
    fusion: Fusion | None
    columns: Integers
    contents: NDArray[np.uint8]
    pace: Pace


class Session:
    """Searches one version of the broker's index."""

    def __init__(self, manifest: bytes) -> None:
        self.version = version_of(manifest)
        self.manifest = messages.decode(manifest, Manifest)
        space, items = self.manifest.space, self.manifest.traits.count
        try:
            self._finder = self.manifest.route.open(space, items)
            self._reader = RecordReader(self.manifest.records, space, items)
        except ValueError as error:
            raise MessageError(f"the manifest is malformed: {error}") from None
        self._choosing_seconds: dict[tuple[int, bool], float] = {}

    def ask(self, channel: Channel, plan: Plan, k: int, for_ads: bool) -> Steps[Fetched]:
        """Make every request of a search for k hits.

        A search for ads sends several vectors. Any other sends one, and reads a text's words.
        """
        space, items = self.manifest.space, self.manifest.traits.count
        count = self.manifest.interests if for_ads else 1
        if len(plan.vectors) > count or len(plan.turns) > k or max(plan.turns, default=0) >= count:
            raise InputError(f"a plan has at most {count} vectors, and {k} turns among them")
        plan, queries, codes = self._settled(plan, count)
        reader, fetches = self._reader, self.manifest.fetches(k)
        reading = Pace(reader.hardest_seconds(count, fetches, k))
        spare = reserve(plan, codes, k) if for_ads else None

        def pick(score: Scorer, match: Matcher | None) -> tuple[Picks, Fusion | None]:
            turns = [*islice(cycle(plan.turns or [0]), fetches)]
            brought_with = reader.run_around if reader.has_vectors else None
            with np.errstate(all="ignore"):  # a warning may be set to raise, and stop us early
                fusion = Fusion.of(match(), space, queries[0], items) if match else None
                candidates = fusion.joined(score()) if fusion else score()
                candidates = candidates if spare is None else with_reserve(candidates, spare)
                return choose(candidates, plan, codes, turns, brought_with), fusion

        postings = None if for_ads else self._postings
        receive = postings.ask(channel, plan.words) if postings else None
        asking = Asking(queries, len(plan.vectors), plan.allowed, k)
        score = yield from self._finder.find(channel, asking)
        match = receive() if receive else None
        hardest: Callable[[Floats], Scorer] | None = self._finder.hardest
        if match and not hardest:  # the route's scoring is even, and only what follows is paced
            score, hardest = _scored_already(score, items)
        if hardest and (k, for_ads) not in self._choosing_seconds:
            slowest = hardest(queries), postings.hardest() if postings else None
            self._choosing_seconds[k, for_ads] = rehearsed(lambda: pick(*slowest))
        with (choosing := Pace(self._choosing_seconds.get((k, for_ads), 0))).spending():
            picks, fusion = pick(score, match)
        if hardest:
            yield from choosing.wait_out()

        columns = reader.columns_of(picks.slots)
        contents = yield from reader.fetch(channel, columns)
        return Fetched(plan, queries, codes, picks, fusion, columns, contents, reading)

    def read(self, fetched: Fetched) -> Steps[Outcome]:
        """Turn the fetched columns into hits, in a time that does not depend on them."""
        reader, plan, picks, pace = self._reader, fetched.plan, fetched.picks, fetched.pace
        with np.errstate(all="ignore"):
            with pace.spending():
                pairs = zip(fetched.columns.tolist(), fetched.contents, strict=True)
                opened = {n: reader.open(n, content, fetched.queries) for n, content in pairs}
            if reader.has_vectors:
                exact = self._rescored(fetched, opened)
                exact = fetched.fusion.raised(exact) if fetched.fusion else exact
                picks = choose(exact, plan, fetched.codes, plan.turns)
            with pace.spending():
                chosen = np.flatnonzero(picks.filled[: len(plan.turns)]).tolist()
                hits = [(int(picks.vectors[n]), self._hit(picks, n, opened)) for n in chosen]
                is_whole = all(opened.values()) and all(hit for _, hit in hits)
                opened.clear()  # freeing takes time too
        yield from pace.wait_out()
        found = [] if plan.error else [(vector, hit) for vector, hit in hits if hit]
        error = plan.error or (None if is_whole else damaged_record())
        return Outcome(found, error, self.manifest, self.version)

    @cached_property
    def _postings(self) -> PostingReader | None:
        """The reader of words. It is made on first use, since a request for ads needs none."""
        words = self.manifest.words
        return PostingReader(words, self.manifest.traits.count) if words else None

    def _settled(self, plan: Plan, count: int) -> tuple[Plan, Floats, NDArray[np.int32]]:
        """Return the plan, its normalised queries, and the codes of its distinct field.

        An unusable query or field is replaced by a dummy, and its error is stored in the plan.
        Raising it now would cancel the search, which would tell the broker about the query.
        """
        space, traits, error = self.manifest.space, self.manifest.traits, plan.error
        dummy, queries = np.ones(space.dimensions), []
        for vector in (*plan.vectors, *[dummy] * (count - len(plan.vectors))):
            space.check(vector.shape)
            try:
                queries.append(space.query(vector))
            except InputError as refusal:
                queries.append(space.query(dummy))
                error = error or refusal
        try:
            codes = traits.kinds(plan.distinct)
        except WrongSpaceError as refusal:
            codes, error = traits.kinds(False), error or refusal
        return replace(plan, error=error), np.array(queries), codes

    def _rescored(self, fetched: Fetched, opened: dict[int, Column | None]) -> Candidates:
        """Return every item of the fetched columns, with its exact similarities."""
        reader, shape = self._reader, (len(fetched.queries), len(fetched.columns), -1)
        slots = reader.bounds[fetched.columns, None] + np.arange(reader.most_records)
        similarities = np.full((len(fetched.queries), slots.size), -np.inf)
        for place, number in enumerate(fetched.columns.tolist()):
            if column := opened[number]:
                similarities.reshape(shape)[:, place, : column.count] = column.similarities
        return Candidates(np.broadcast_to(slots.ravel(), similarities.shape), similarities)

    def _hit(self, picks: Picks, place: int, opened: dict[int, Column | None]) -> Hit | None:
        slot, reader = int(picks.slots[place]), self._reader
        number = int(reader.columns_of(picks.slots[place]))
        column, row = opened[number], slot - int(reader.bounds[number])
        if not (column and row < column.count and (parsed := reader.parse(column.line(row)))):
            return None
        score = float(self.manifest.space.scores(picks.similarities[place]))
        return Hit(parsed[0], score, parsed[1], self.manifest.traits.terms_at(slot))


def _scored_already(score: Scorer, items: int) -> tuple[Scorer, Callable[[Floats], Scorer]]:
    """Score now, and return a scorer of that result and a maker of the slowest such result.

    The slowest has as many candidates, scattered over all the slots.
    """
    with np.errstate(all="ignore"):
        found = score()

    def hardest(queries: Floats) -> Scorer:
        noise = np.frombuffer(os.urandom(4 * found.slots.size), np.uint32).astype(np.int64)
        noise = noise.reshape(found.slots.shape)
        scattered = Candidates(noise % items, noise.astype(np.float64) / 2**32)
        return lambda: scattered

    return lambda: found, hardest
