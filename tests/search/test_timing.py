"""The fifth rule: nothing on the wire comes sooner or later because of a query or a record.

These tests judge the order of events, and waits by a clock of their own. `benchmarks/timing.py`
measures the real times.
"""

import os
from contextlib import suppress
from itertools import count

import msgspec
import numpy as np
import pytest

from nearveil import Broker, Client, DamagedRecordError, Index, InputError, limits
from nearveil.errors import StaleManifestError
from nearveil.search.routes.windows import find as windows
from nearveil.search.searcher.choice import Plan, choose
from nearveil.search.wire import columns, pace
from nearveil.search.wire.arrays import Candidates
from nearveil.search.wire.fetch import RecordReader
from nearveil.search.wire.spelling import Member
from nearveil.search.wire.traits import longest_filter_seconds
from nearveil.text import load_encoder


class Wire:
    """Writes down what a broker would see. It can damage some replies, and refuse some as stale."""

    def __init__(self, index, events, damage=(), stale=()):
        self.broker, self.events, self.numbers = Broker(index), events, count(1)
        self.damage, self.stale = damage, stale

    def manifest(self, fresh):
        self.events.append("manifest")
        return self.broker.manifest()

    def exchange(self, request, reply_limit):
        self.events.append(len(request))
        if (number := next(self.numbers)) in self.stale:
            raise StaleManifestError
        reply = msgspec.msgpack.decode(self.broker.answer(request))
        if number in self.damage:
            reply["body"] = os.urandom(len(reply["body"]))
        return msgspec.msgpack.encode(reply)

    def hang_up(self):
        self.events.append("hang up")


@pytest.fixture(scope="module")
def shop():
    return Index.build(["hiking boots", "a tent for two", "sourdough starter"])


@pytest.fixture
def events(monkeypatch):
    """What happens, in order. Reading a fetched column counts as an event."""
    events, read = [], RecordReader.open
    monkeypatch.setattr(RecordReader, "open", lambda *all: events.append("read") or read(*all))
    return events


def test_the_connection_is_closed_before_anything_fetched_is_read(index, vectors, events):
    Client(Wire(index, events)).search(vectors[0], 1)
    assert events[3:5] == ["hang up", "read"]


def test_a_with_block_keeps_its_connection(index, vectors, events):
    with Client(Wire(index, events)) as client:
        client.search(vectors[0], 1)
    assert "hang up" not in events


def test_texts_are_encoded_once_and_before_any_request(shop, monkeypatch):
    events, kind = [], type(load_encoder())
    encode = kind.encode
    monkeypatch.setattr(kind, "encode", lambda *all: events.append("encode") or encode(*all))
    results = Client(Wire(shop, events, stale={1})).search_each(iter(["boots", "tent"]), 1)
    assert [hit.id for (hit,) in results] == [0, 1]
    assert events[:3] == ["encode", "encode", "manifest"]
    assert events.count("encode") == events.count("manifest") == 2


@pytest.mark.parametrize("query", ["", " ", "?!", np.zeros(256), np.full(256, np.nan)])
def test_a_query_that_cannot_be_answered_sends_what_any_other_does(shop, query):
    Client(Wire(shop, usual := [])).search("boots")
    with suppress(InputError):
        Client(Wire(shop, seen := [])).search(query)
        assert query == "?!"  # some encoders give punctuation a vector
    assert seen == usual


def test_a_batch_yields_for_every_query_and_only_after_its_last_request(index, vectors):
    def events_of(damage):
        events, found = [], []
        with suppress(DamagedRecordError):
            for hits in Client(Wire(index, events, damage)).search_each(vectors[:3], 1):
                events.append("the caller's work")
                found.append([hit.id for hit in hits])
            return events, found, "whole"
        return events, found, "raised"

    (usual, *honest), (seen, *cheated) = events_of(()), events_of({4})
    assert seen == usual
    assert usual[-4:] == ["hang up", *["the caller's work"] * 3]
    assert (honest, cheated) == ([[[0], [1], [2]], "whole"], [[[0], [], [2]], "raised"])


class Clock:
    """A clock that moves only in waits and in the functions that `charge` has made slow."""

    def __init__(self, monkeypatch):
        self.now, self.effort, self.monkeypatch = 0.0, 1.0, monkeypatch
        monkeypatch.setattr(pace, "perf_counter", lambda: self.advance(2e-3))  # over a tick
        monkeypatch.setattr("time.sleep", self.advance)

    def advance(self, seconds):
        self.now += seconds
        return self.now

    def charge(self, owner, name):
        function = getattr(owner, name)

        def slow(*arguments):
            self.advance(self.effort)
            return function(*arguments)

        self.monkeypatch.setattr(owner, name, slow)

    def append(self, event):
        """A `Wire` that writes its events here leaves the time of each."""
        self.times.append(self.now)

    def gaps(self, search):
        self.times = []
        search()
        return np.diff([*self.times, self.now])


@pytest.mark.parametrize("which", ["index", "lsh_index"])
def test_a_search_takes_as_long_whatever_its_uneven_work_took(which, request, vectors, monkeypatch):
    index, clock, gaps = request.getfixturevalue(which), Clock(monkeypatch), []
    for owner, name in (columns, "inflate"), (columns, "parse_record"), (windows, "score"):
        clock.charge(owner, name)
    client = Client(Wire(index, clock))
    clock.gaps(lambda: client.search(vectors[0], 3))  # the client rehearses the hardest case
    for clock.effort in 0.0, 0.3, 1.0:
        gaps.append(clock.gaps(lambda: client.search(vectors[0], 3)))
    assert np.ptp(gaps, axis=0).max() < 1e-6


@pytest.mark.filterwarnings("ignore:No item has")
def test_the_first_request_follows_a_manifest_as_late_whatever_the_filter(monkeypatch, request):
    items = [{"id": n, "vector": [1.0, n], "size": f"s{n}"} for n in range(4)]
    index, clock = Index.build(items, filters=["size"]), Clock(monkeypatch)
    clock.charge(Member, "values")
    longest_filter_seconds.cache_clear()
    request.addfinalizer(longest_filter_seconds.cache_clear)

    def gaps(count):
        where = {"size": {"$nin": [f"{n} EUR" for n in range(1, count)]}}  # looked up one by one
        client = Client(Wire(index, clock, stale={1}))
        return clock.gaps(lambda: client.search([1, 0], 1, where=where))[:4]

    gaps(0)
    assert np.ptp([gaps(0), gaps(9), gaps(limits.FILTER_VALUES + 1)], axis=0).max() < 1e-4
    with pytest.raises(InputError, match="too many values"):
        gaps(limits.FILTER_VALUES + 2)
    assert clock.times == []


@pytest.mark.parametrize(
    ("options", "waits"), [({"filters": ["size"]}, 1), ({"distinct": "size"}, 0)]
)
def test_only_an_index_with_filters_makes_a_first_search_wait(monkeypatch, options, waits):
    items = [{"id": n, "vector": [1.0, n], "size": f"s{n}"} for n in range(4)]
    index, clock = Index.build(items, **options), Clock(monkeypatch)
    monkeypatch.setattr("nearveil.search.wire.traits.longest_filter_seconds", lambda: 100.0)
    client = Client(Wire(index, clock))
    for expected in waits, 0:
        assert (clock.gaps(lambda: client.search([1, 0], 1)) > 100).sum() == expected


def test_every_fetched_column_takes_the_same_memory(index, vectors, monkeypatch):
    opened, read = [], RecordReader.open
    monkeypatch.setattr(RecordReader, "open", lambda *all: opened.append(read(*all)) or opened[-1])
    list(Client(Broker(index)).search_each(vectors[:5], 10))
    assert len({column.count for column in opened}) > 1
    assert len({(len(column.plain), column.ends.base.nbytes) for column in opened}) == 1


def test_choosing_never_branches_on_the_scores(monkeypatch):
    class Even(np.ndarray):
        def __array_function__(self, function, *rest):
            assert function not in (np.where, np.nonzero, np.sort, np.argsort, np.putmask)
            return super().__array_function__(function, *rest)

        def __setitem__(self, key, value):
            assert getattr(key, "dtype", None) != np.bool_
            super().__setitem__(key, value)

    rng = np.random.default_rng(0)
    scores, codes = rng.normal(size=(1, 200)), rng.integers(1, 9, 200).astype(np.int32)
    scores[0, :3] = np.nan, np.inf, -np.inf
    plan = Plan([scores], [0] * 12, rng.random(200) < 0.5, rng.uniform(0.1, 9, 200))
    picks = choose(Candidates(np.arange(200)[None], scores.view(Even)), plan, codes, plan.turns)

    worth = np.where(scores[0] > 0, scores[0] * plan.boosts, scores[0] / plan.boosts)
    best = {}
    for slot in sorted(np.flatnonzero(plan.allowed & np.isfinite(worth)), key=lambda s: -worth[s]):
        best.setdefault(codes[slot], slot)
    assert picks.slots[picks.filled].tolist() == [*best.values()]


def test_an_empty_query_costs_a_batch_none_of_its_other_hits(shop):
    found = []
    with pytest.raises(InputError, match="query 1, counting from 0"):
        found += Client(Broker(shop)).search_each(["boots", "", "tent"], 1)
    assert [[hit.id for hit in hits] for hits in found] == [[0], [], [1]]
    with pytest.raises(InputError, match="takes many queries"):
        next(Client(Broker(shop)).search_each("boots"))
