"""Format 1 and protocol 1 as first written. Never make these files again: add newer ones beside."""

from pathlib import Path

import pytest

from nearveil import Broker, Client, Index

FROZEN = Path(__file__).parent / "frozen"


@pytest.fixture(scope="module")
def index():
    """Items a, b and c at (3, 0), (0, 4) and (3, 4), by l2, on the sides l, l and r."""
    return Index.open(FROZEN / "index-1.nv")


def found(index, **rules):
    return [(hit.id, hit.score) for hit in Client(Broker(index)).search([0, 0], 5, **rules)]


def test_the_index_is_searched_filtered_and_updated(index):
    assert found(index) == [("a", -3), ("b", -4), ("c", -5)]
    assert found(index, where="side=r") == [("c", -5)]
    changed = index.updated([{"id": "d", "vector": [1, 0], "side": "r"}], ["a"])
    assert found(changed) == [("d", -1), ("b", -4), ("c", -5)]
