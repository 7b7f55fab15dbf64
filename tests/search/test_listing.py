"""An index's owner reads its ids and records back."""

import numpy as np
import pytest

from nearveil import Broker, Client, Index, InputError

ITEMS = [
    {"id": "007", "title": "hiking boots", "price": 129, "sizes": [41, 42]},
    {"id": 7, "title": "frying pan", "price": 35.5, "maker": {"name": "Öko", "since": None}},
    {"id": "A1 ", "title": "camera", "serial": 1 << 70, "price": None},
]


def test_records_come_back_as_given_and_as_hits_carry_them(tmp_path):
    Index.build(ITEMS).save(tmp_path / "shop.nv")
    index = Index.open(tmp_path / "shop.nv")
    assert (len(index), index.ids(), list(index.records())) == (3, ["007", 7, "A1 "], ITEMS)
    assert [type(record["price"]) for record in index.records()] == [int, float, type(None)]
    for hit in Client(Broker(index)).search("boots"):
        assert index.record(hit.id) == {"id": hit.id, **hit.record}
    assert index.record("7") == ITEMS[1]
    assert 7 in index and "07" not in index and "A1" not in index
    with pytest.raises(InputError, match="no id 'A1'"):
        index.record("A1")

    new = {"id": "007", "title": "wading boots"}, {"id": "x", "title": "tent", "poles": 2}
    assert list(index.updated(list(new), delete=[7]).records()) == [new[0], ITEMS[2], new[1]]
    assert list(index.records()) == ITEMS


def test_row_numbers_are_listed_in_the_order_given_and_not_by_cluster(index, vectors):
    assert len(index) == len(vectors) and index.ids() == list(range(len(vectors)))
    assert index.record(np.int64(5)) == {"id": 5}


def test_the_repr_says_what_it_is(tiny_index):
    assert repr(tiny_index) == (
        "<Index of 4 items in 4 dimensions, by cosine, route clusters, recall 1.000, "
        f"version {tiny_index.version[:8]}>"
    )
