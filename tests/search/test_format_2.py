"""An index in format 2, as release 0.2.0 wrote it. Never make this file again."""

from pathlib import Path

from nearveil import Broker, Client, Index


def found(index, **rules):
    return [(hit.id, hit.score) for hit in Client(Broker(index)).search([0, 0], 5, **rules)]


def test_it_is_searched_filtered_and_updated_as_it_lies():
    """Items a, 7 and c lie at (3, 0), (0, 4) and (3, 4), and cost 120, 250 and 4 euros."""
    index = Index.open(Path(__file__).parent / "frozen/index-2.nv")
    assert not index.is_converted
    assert index.record("a") == {"id": "a", "price": "120 EUR", "sizes": [41, 42]}
    assert found(index) == [("a", -3), (7, -4), ("c", -5)]
    assert found(index, where="price<100") == [("c", -5)]
    changed = index.updated([{"id": "d", "vector": [1, 0], "price": "60 EUR"}], ["a"])
    assert found(changed) == [("d", -1), (7, -4), ("c", -5)]
