import warnings
from contextlib import suppress
from unittest.mock import Mock

import msgspec
import numpy as np
import polars as pl
import pytest

from nearveil import Broker, Client, Index, InputError, MessageError
from nearveil.search.searcher.choice import Plan
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.wire.traits import Trait

pytestmark = pytest.mark.xdist_group("filters")  # so that one worker builds the index


@pytest.fixture(scope="module")
def table(vectors):
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "id": np.arange(len(vectors)),
            "vector": vectors,
            "Country": rng.choice([f"C{n}" for n in range(10)], len(vectors)),
            "side": np.where(vectors[:, 0] > 1.8, "far", "near"),
            "product": (vectors[:, :6] > 0) @ 2 ** np.arange(6),
        }
    )


@pytest.fixture(scope="module")
def broker(table):
    return Broker(Index.build(table, metric="l2", filters=["country", "side"], distinct="product"))


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("country=c3", pl.col("Country") == "C3"),
        (" SIDE = far ", pl.col("side") == "far"),
        ({"country": ["C1", "C2"]}, pl.col("Country").is_in(["C1", "C2"])),
        (["country!=C1", "side!=far"], (pl.col("Country") != "C1") & (pl.col("side") != "far")),
    ],
)
def test_a_filter_agrees_with_exact_filtered_search(where, kept, broker, table, vectors, blobs):
    client, allowed, right = Client(broker), table.filter(kept)["id"].to_numpy(), []
    for query in blobs(40, 32, seed=1):
        found = {hit.id for hit in client.search(query, 3, where=where, distinct=False)}
        assert len(found) == 3
        assert found <= {*allowed}
        best = allowed[np.linalg.norm(vectors[allowed] - query, axis=1).argsort()[:3]]
        right.append(len(found & {*best}) / 3)
    assert np.mean(right) >= 0.85


def test_distinct_returns_the_best_item_of_each_product(broker, table, vectors):
    client = Client(broker)
    repeats = client.search(vectors[0], 100, distinct=False)
    firsts = [*{hit.record["product"]: None for hit in repeats}][:3]
    assert len({hit.record["product"] for hit in repeats[:10]}) < 10
    assert [hit.record["product"] for hit in client.search(vectors[0], 3)] == firsts
    assert (
        len({h.record["Country"] for h in client.search(vectors[0], 10, distinct="country")}) == 10
    )


def carry_out(searcher, plan):
    (outcome,) = searcher.run(searcher.search([Mock(plan=lambda _: plan)], 3, for_ads=True))
    return outcome.found


@pytest.mark.filterwarnings("ignore:No item has")
def test_no_rule_shows_in_the_traffic(broker, vectors):
    def traffic(plan, **rules):
        client = Client(broker) if plan is None else Searcher(broker)
        if plan is None:
            with suppress(InputError):
                client.search(vectors[0], 3, **rules)
        else:
            carry_out(client, plan)
        return client.traffic

    plain = traffic(None, distinct=False)
    assert traffic(None, where="country=c1") == traffic(None, where="country=nowhere") == plain
    assert traffic(None, where="withdrawn=1") == traffic(None, distinct="withdrawn") == plain
    nothing, boosts = np.zeros(len(vectors), bool), np.linspace(1, 9, len(vectors))
    plans = (
        Plan([], []),
        Plan(vectors[:3], [0, 1, 2], boosts=boosts),
        Plan(vectors[:1], [0], nothing),
    )
    assert all(traffic(plan) == traffic(plans[0]) for plan in plans)


def test_a_value_that_no_item_has_is_warned_of_after_the_usual_traffic(broker, vectors):
    client = Client(broker)
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match="No item has"):
        client.search(vectors[0], where="country!=cc1")
    assert client.traffic.round_trips == 2


@pytest.mark.parametrize("which", ["index", "hilbert_index", "lsh_index"])
def test_each_place_is_filled_by_its_own_vector(which, request, vectors):
    searcher = Searcher(Broker(request.getfixturevalue(which)))
    found = carry_out(searcher, Plan(vectors[[5, 9, 5]], [1, 0, 2]))
    assert [(vector, hit.id) for vector, hit in found[:2]] == [(1, 9), (0, 5)]
    assert found[2][1].id not in (5, 9)


@pytest.fixture(scope="module")
def odd():
    cells = {
        "market": ["US, CA,", "us", None, "Home, Garden"],
        "sizes": [[40, 41], [], [41], None],
        "rating": [5.0, 4.5, None, 5.0],
        "family": [None, None, "x", "X"],
    }
    table = pl.DataFrame({"id": [*"abcd"], "vector": np.eye(4), **cells})
    return Client(Broker(Index.build(table, filters=[*cells][:3], distinct="family")))


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("market=US", "ab"),
        ("market!=ca", "bcd"),
        ("market=", "c"),
        ("market=home", "d"),
        ("market=home, garden", "d"),
        ("sizes=41", "ac"),
        ({"rating": 5}, "ad"),
        ("rating!=4.50", "acd"),
        ("market!=FR,CA", "bcd"),
        ("market=HOME,_garden", "d"),
        ({"sizes": range(38, 41)}, "a"),
    ],
)
def test_values_match_as_people_type_them(where, ids, odd):
    assert "".join(h.id for h in odd.search([4, 3, 2, 1], 4, where=where, distinct=False)) == ids


def test_blanks_are_not_one_product(odd):
    assert [hit.id for hit in odd.search([4, 3, 2, 1], 4)] == [*"abc"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("colour=red", "--filter colour.*market"),
        ("family=x", "--filter"),
        ("red", "FIELD=VALUE"),
        ("market<=5", "no ranges"),
    ],
)
def test_a_filter_that_cannot_be_applied_is_refused(where, message, odd):
    with pytest.raises(InputError, match=message):
        odd.search([1, 0, 0, 0], where=where)


@pytest.mark.parametrize(
    "trait",
    [
        Trait.of([(), ("a",)], np.array([0, 1, 2, 1])),
        Trait.of([()], np.zeros(5, int)),
        Trait((), 4, b"junk"),
        Trait((), 2**30, b""),
    ],
)
def test_traits_that_do_not_fit_are_refused(trait, tiny_index):
    manifest = msgspec.msgpack.decode(tiny_index.manifest_bytes)
    manifest["traits"]["fields"] = {"a": trait}

    class Lying(Broker):
        def manifest(self, fresh):
            return msgspec.msgpack.encode(manifest)

    with pytest.raises(MessageError, match="manifest is malformed"):
        Client(Lying(tiny_index)).search([1, 0, 0, 0])
