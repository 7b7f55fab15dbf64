import os

import msgspec
import numpy as np
import pytest

from nearveil import Broker, Client, DamagedIndexError, Index, InputError, MessageError


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([[1.0, np.nan]], {}, "NaN"),
        ([[1, 0], [2, 1], [3e38, 0]], {"metric": "l2"}, "row 2 holds"),
        ([[1e200, 0]], {}, "scale them down"),
        (np.eye(2), {"ids": ["a", "a"]}, "'a'"),
        (np.eye(2), {"metric": "cosin"}, "choose 'cosine' or"),
        (np.eye(2), {"route": "lsh", "metric": "dot"}, "use the clusters route"),
        (np.eye(2), {"route": "hilbert", "lists": 4}, "at most 3 lists"),
        (np.eye(2), {"route": "hilbert", "projection": "minhash"}, "jaccard"),
        (np.eye(2), {"route": "lsh", "bits": 33}, "from 1 to 32"),
        (np.eye(2), {"bits": 10}, "clusters route has no setting bits"),
        (np.eye(2), {"recall": 90}, "such as 0.9"),
        (np.eye(2), {"queries": np.eye(3)}, "3 dimensions and the index has 2"),
        (np.eye(2), {"queries": ["boots"]}, "give query vectors"),
        (np.eye(2), {"encoder": "hybrid"}, "needs no encoder"),
        (
            [{"id": "big", "title": "boots", "page": "data:," + "x" * 17_000}],
            {},
            "'big'.*16,384.*'page'",
        ),
    ],
)
def test_a_build_names_the_cause(source, options, message):
    with pytest.raises(InputError, match=message):
        Index.build(source, **options)


@pytest.mark.parametrize(
    ("query", "k", "message"),
    [
        ([1, 0, np.nan, 0], 1, "NaN"),
        ([1, 0, 0], 1, "3 dimensions and the index has 4"),
        ([0, 0, 0, 0], 1, "all zeros"),
        (np.eye(4), 1, "one vector at a time"),
        ([[1], [1, 2]], 1, "differ in length"),
        (None, 1, "neither a text nor a vector"),
        ("boots", 1, "built from vectors"),
        ([1, 0, 0, 0], 0, "from 1 to 100"),
        ([1, 0, 0, 0], 101, "from 1 to 100"),
        ([1, 0, 0, 0], 2.5, "whole number"),
    ],
)
def test_a_search_names_the_cause(query, k, message, tiny_index):
    with pytest.raises(InputError, match=message):
        Client(Broker(tiny_index)).search(query, k)


@pytest.fixture
def saved(tiny_index, tmp_path):
    tiny_index.save(tmp_path / "tiny.nv")
    return tmp_path / "tiny.nv"


@pytest.mark.parametrize("length", [0, 10, 30, 5000, -1])
def test_a_truncated_index_is_refused(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(DamagedIndexError, match=r"cut short|not an index"):
        Index.open(saved)


@pytest.mark.parametrize("place", [0, 8, 13, 17, 25, 4200, 500_000, -1])
def test_a_flipped_bit_is_refused(saved, place):
    data = bytearray(saved.read_bytes())
    data[place] ^= 2
    saved.write_bytes(data)
    with pytest.raises(DamagedIndexError):
        Index.open(saved)


def test_a_failed_save_leaves_the_old_index_whole(saved, index, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        index.save(saved)
    assert saved.read_bytes() == before
    assert not list(saved.parent.glob("*.tmp"))


def test_saving_never_replaces_another_kind_of_file(tiny_index, tmp_path):
    (catalogue := tmp_path / "products.csv").write_text("id,title\n")
    with pytest.raises(InputError, match="not an index"):
        tiny_index.save(catalogue)
    assert catalogue.read_text() == "id,title\n"


def test_an_open_index_outlives_its_replacement(saved, index):
    client = Client(Broker(Index.open(saved)))
    index.save(saved)
    assert client.search([0, 1, 0, 0], 1)[0].id == "b"


def test_another_protocol_is_named(tiny_index):
    with pytest.raises(MessageError, match="protocol 1 and this release speaks 2"):
        Broker(tiny_index).answer(msgspec.msgpack.encode({"protocol": 1}))
