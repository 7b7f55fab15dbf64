"""Each decoder either parses its input or raises our own error."""

import random
from contextlib import suppress
from functools import cache
from unittest import mock

import msgspec
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearveil import Broker, Client, DamagedIndexError, Index, InputError, MessageError
from nearveil.ads.choose import choose_ads
from nearveil.ads.profile import Profile
from nearveil.core.blobs import Blob
from nearveil.search import storage
from nearveil.search.searcher.dialogue import Searcher

ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-2, 130),
    st.integers(-(2**63), 2**64 - 1),
    st.sampled_from([2**n for n in (11, 16, 20, 24, 31, 32, 40)]),
    st.floats(),
    st.text(max_size=4),
    st.binary(max_size=12),
)
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner)
)


def mangled(draw, data):
    """The bytes with a few changed, cut or inserted."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        place = draw(st.integers(0, min(len(data), 300)) | st.integers(0, len(data)))
        data[place : place + draw(st.sampled_from([0, 1, 1, 4, 1 << 30]))] = draw(
            st.binary(max_size=4)
        )
    return bytes(data)


def mutated(draw, value):
    """The structure with one value changed, at any depth."""
    if isinstance(value, dict | list) and value and draw(st.integers(0, 15)):
        key = draw(st.sampled_from([*value] if isinstance(value, dict) else range(len(value))))
        value[key] = mutated(draw, value[key])
        return value
    if isinstance(value, bytes) and (kind := draw(st.integers(0, 2))):
        return (
            mangled(draw, value)
            if kind == 1
            else draw(st.binary(min_size=4, max_size=4)) * (len(value) // 4)
        )
    return draw(VALUES)


def damaged(draw, data, form=msgspec.msgpack):
    """Mostly well-formed, since that reaches deeper."""
    return (
        form.encode(mutated(draw, form.decode(data)))
        if draw(st.integers(0, 3))
        else mangled(draw, data)
    )


pytestmark = pytest.mark.filterwarnings("ignore:No item has")


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    """Every example makes new clients, whose padding would take most of the time."""
    monkeypatch.setattr("nearveil.search.wire.pace._seconds", lambda work: (work(), 0.0)[1])
    monkeypatch.setattr("nearveil.search.wire.pace._REHEARSALS", 1)
    monkeypatch.setattr("nearveil.search.wire.traits.longest_filter_seconds", lambda: 0.0)


@pytest.fixture(scope="module", params=["clusters", "sets", "hilbert", "lsh"])
def broker(request):
    return broker_of(request.param)


@cache
def broker_of(kind):
    table = pl.DataFrame(
        {"id": [*"abcd"], "vector": np.eye(4), "bid": [1, 2, 3, 4], "side": [*"llrr"]}
    )
    options = {"metric": "jaccard"} if kind == "sets" else {"route": kind}
    if kind == "sets":
        table = table.with_columns(vector=np.tri(4))
    lists = {"lists": 1} if kind in ("hilbert", "lsh") else {}
    return Broker(Index.build(table, filters=["side"], **options, **lists))


class Hostile:
    """Answers as an honest broker would, or with noise, and then edits what it sends."""

    def __init__(self, broker, manifest=None, edit=lambda reply: reply):
        self.broker, self.published, self.edit = broker, manifest or broker.manifest(), edit

    def manifest(self, fresh):
        return self.published

    def exchange(self, request, reply_limit):
        message = msgspec.msgpack.decode(request) | {"index": self.broker.index.version}
        try:
            reply = self.broker.answer(msgspec.msgpack.encode(message))
        except MessageError:
            body = bytes(reply_limit - 256)
            reply = msgspec.msgpack.encode({"answers": message["body"][:16], "body": body})
        return self.edit(reply)


def assert_hits_or_our_error(transport):
    with suppress(MessageError, InputError):
        hits = Client(transport).search(np.array([1, 2, 0, 4]), 2, where="side!=x")
        assert len(hits) <= 2
        assert all(np.isfinite(hit.score) for hit in hits)
    with suppress(MessageError, InputError):
        assert len(choose_ads(Searcher(transport), Profile(), 2)) <= 2


@given(st.data())
def test_manifests(broker, data):
    assert_hits_or_our_error(Hostile(broker, damaged(data.draw, broker.manifest())))


@given(st.data())
def test_replies(broker, data):
    def edit(reply):
        return damaged(data.draw, reply) if data.draw(st.booleans()) else reply

    # What is drawn next depends on how far the search gets, so its secrets must repeat too.
    with mock.patch("os.urandom", random.Random(0).randbytes):
        assert_hits_or_our_error(Hostile(broker, edit=edit))


# To the broker, a request for sets is like one for vectors, and `lsh` is a part of `hilbert`.
@pytest.mark.parametrize("broker", ["clusters", "hilbert"], indirect=True)
@given(st.data())
def test_requests(broker, data):
    class Mangling(Hostile):
        def exchange(self, request, reply_limit):
            with suppress(MessageError):
                assert len(broker.answer(damaged(data.draw, request))) < 100 * reply_limit
            return broker.answer(request)

    assert Client(Mangling(broker)).search(np.array([1, 0, 0, 0]), 1)[0].id == "a"


@pytest.fixture(scope="module")
def saved(tiny_index, tmp_path_factory):
    tiny_index.save(path := tmp_path_factory.mktemp("fuzz") / "tiny.nv")
    return path


@given(st.data())
def test_any_change_to_an_index_file_is_caught(saved, data):
    whole, path = saved.read_bytes(), saved.with_name("mangled.nv")
    path.write_bytes(changed := mangled(data.draw, whole))
    if changed != whole:
        with pytest.raises(DamagedIndexError):
            Index.open(path)


@given(st.data())
def test_index_files_with_forged_checksums(saved, data):
    sections, path = dict(storage.read(saved)), saved.with_name("forged.nv")
    name = data.draw(st.sampled_from([*sections]))
    content = sections[name].read().tobytes()
    form = {"manifest": msgspec.msgpack, "report": msgspec.json, "source/recipe": msgspec.json}.get(
        name
    )
    sections[name] = Blob.of(
        damaged(data.draw, content, form) if form else mangled(data.draw, content)
    )
    storage.write(path, sections, private=False)
    with suppress(InputError, MessageError):
        index = Index.open(path)
        assert len(Client(Broker(index)).search([1, 2, 3, 4], 2)) <= 2
        if name.startswith("source/"):
            assert index.updated(delete=["absent"]).report.items == 4
