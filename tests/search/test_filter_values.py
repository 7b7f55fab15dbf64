"""What a filter's value means: lists, names that look like lists, and operators."""

import random

import numpy as np
import polars as pl
import pytest

from nearveil import Broker, Client, Index, InputError
from nearveil.search.wire.conditions import Condition, parse_where
from nearveil.search.wire.traits import Trait, Traits

CELLS = {
    "country": ["Canada, United States", "Canada", "United States", "France; Spain", "Peru\nChile"],
    "size": ["M,L,XXXL", "M", "XXXL", "S|XS", "S/L"],
    "shelf": ["Home, Garden", "Home, Office", "Toys", "Toys|Home, Garden", None],
    "color": ["Black", "White", "Black/White", "N/A", '{Red,"Sky Blue"}'],
    "volume": ["1,000", "1", "10,5", "40,41.0", "1/2"],
}


@pytest.fixture(scope="module")
def index():
    table = pl.DataFrame({"id": [*"abcde"], "vector": np.eye(5), **CELLS})
    return Index.build(table, filters=[*CELLS])


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("country!=Canada", "cde"),
        ("country=Canada", "ab"),
        ("country=Canada, United States", "abc"),
        ("country!=Spain, Chile", "abc"),
        ("country=Spain\nPeru", "de"),
        ('country="Canada, United States"', "a"),
        ("size!=M,L,XXXL", "d"),
        ("size!=M, L, XXXL", "d"),
        ("size=XS|XXXL", "acd"),
        ('size!=["XXXL", "S"]', "b"),
        ("shelf=Home, Garden", "ad"),
        ("shelf!=Home, Garden", "bce"),
        ("shelf=Home, Kitchen", ""),
        ('shelf!="Home, Office",Toys', "ae"),
        ("color!=Black", "bde"),
        ("color=Black/White", "c"),
        ("color=a", ""),
        ("color=sky blue", "e"),
        ("volume=1", "b"),
        ("volume!=10", "abcde"),
        ("volume=1,000", "a"),
        ("volume!=41", "abce"),
        ({"color": {"$ne": "Black"}}, "bde"),
        ({"color": {"$eq": "White"}, "size": {"$in": ["XXXL", "S"]}}, "c"),
        ({"color": {"$in": ["Black", "White"], "$eq": "White"}}, "bc"),
        ({"$and": [{"color": "Black"}, {"Color": "White"}]}, "c"),
        ({"shelf": {"$nin": ["Toys", None]}}, "ab"),
        ({"shelf": {"$nin": []}}, "abcde"),
        (['{"color": {"$ne": "Black"}}', "size=S"], "de"),
    ],
)
def test_a_filter_lets_through_what_it_says(where, ids, index):
    hits = Client(Broker(index)).search([5, 4, 3, 2, 1], 5, where=where)
    assert "".join(hit.id for hit in hits) == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"size": {"$regex": "M"}}, r"\$regex.*\$gte"),
        ({"size": {"ne": "M"}}, r"\$ne"),
        ({"$or": [{"size": "M"}]}, r"\$or"),
        ({"size!": "M"}, "ends with an operator"),
        ({"$and": ["size=M"]}, "list of dicts"),
        ({"size": {"$ne": ["M", "L"]}}, r"\$nin"),
        ({"size": {"$in": []}}, "no values"),
        ({"size": {}}, "one value"),
        ({"size": [["M"]]}, "one value"),
        ({"size": [{"$ne": "M"}]}, "one value"),
        ({"size": b"M"}, "one value"),
        ({"$and": [{"size": "M"}] * 63}, "over 62"),
        ('size={"$ne": "M"}', "operator as its value"),
        ("{'size': 'M'}", "not JSON"),
        ("size=M, color!=Black", "two"),
    ],
)
def test_what_cannot_be_applied_is_refused_before_any_request(where, message):
    with pytest.raises(InputError, match=message):
        parse_where(where)


def traits_of(values):
    return Traits(len(values), {"f": Trait.of([(), *values], np.arange(len(values)) + 1)})


def test_the_values_of_a_format_1_manifest_are_read_as_lists():
    traits = traits_of([("canada, united states",), ("m,l,xxxl",), ("us, ca", "us", "ca")])
    assert traits.allowed(parse_where("f!=Canada,XXXL")).tolist() == [False, False, True]
    assert traits.allowed(parse_where("f=CA,L")).tolist() == [False, True, True]


def test_operators_agree_with_sets():
    rng, words = random.Random(0), ["red", "sky blue", "m", "xxxl", "41", "new zealand"]
    sets = [rng.sample(words, rng.randint(1, 3)) for _ in range(60)]
    traits = traits_of([(rng.choice([",", ", ", "; ", "|", " / "]).join(own),) for own in sets])
    for _ in range(200):
        rules = [(rng.choice(["$in", "$nin"]), rng.sample(words, 2)) for _ in range(3)]
        where = {"$and": [{"f": {op: rng.choice([some, ",".join(some)])}} for op, some in rules]}
        right = [all(bool({*own} & {*some}) == (op == "$in") for op, some in rules) for own in sets]
        assert traits.allowed(parse_where(where)).tolist() == right


def test_no_text_of_a_brokers_makes_a_filter_raise():
    rng = random.Random(0)
    texts = [
        "".join(rng.choices("a1 ,;|/\"'[]{}().0\n\0é", k=rng.randint(0, 6))) for _ in range(3000)
    ]
    traits = traits_of([(text,) for text in texts] + [(), ("1" * 100_000,), ("a/" * 50_000,)])
    for number, text in enumerate(texts[:1000]):
        where = [Condition("f", text, number % 2 == 0)]
        assert len(traits.allowed(where)) == traits.count
        assert all(remark.isprintable() for remark in traits.unmatched(where))


@pytest.mark.parametrize(
    ("where", "remarks"),
    [
        (["country!=Canada", "size=M,L,XXXL", "shelf=Home, Garden", "shelf="], []),
        ("country!=Cnaada", ["'cnaada' in the field 'country'; did you mean 'canada'?"]),
        ("size=M,XXXXL,Huge", ["did you mean 'xxxl'?", "'huge' in the field 'size'; check its"]),
        ("shelf=Garden, Office", ["if that is a list"]),
        ({"volume": range(100, 200)}, ["No item has"] * 5),
    ],
)
def test_a_value_that_no_item_has_is_remarked_on(where, remarks, index):
    found = index.manifest.traits.unmatched(parse_where(where))
    assert len(found) == len(remarks)
    assert all(part in remark for part, remark in zip(remarks, found, strict=True))
