"""Ranges, category paths and nested fields, against plain Python."""

import operator
import random
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import msgspec
import numpy as np
import pytest

from nearveil import Broker, Client, Index, InputError, WrongSpaceError, limits
from nearveil.catalog import read_catalog
from nearveil.search.fitting.promise import _filters_of
from nearveil.search.fitting.records import FILTER, pack
from nearveil.search.indexing.declared import _filter_trait, range_notes
from nearveil.search.wire import messages
from nearveil.search.wire.conditions import parse_where
from nearveil.search.wire.traits import Traits

COMPARISONS = {
    ("<", "$lt"): operator.lt,
    ("<=", "$lte"): operator.le,
    (">", "$gt"): operator.gt,
    (">=", "$gte"): operator.ge,
}
CELLS = {
    "price": ["129.00 EUR", "39.00 EUR", "50 EUR", "call us", None],
    "abroad": ["$1,299", "12,50 €", "$40", "1.299,00 €", "7"],
    "added": ["31/01/2027", "01/02/2027 18:30", "02/02/2027", None, "2027-02-01T23:30-02:00"],
    "sizes": [[40, 41], [44], [], [38, 46], None],
    "type": [
        "Shoes > Boots > Hiking",
        "Shoes>Sneakers",
        "Shoes & Bags",
        "Food, Beverages & Tobacco > Tea",
        "Kitchen > Tea, Gifts > Shoes",
    ],
    "color": ["Black/Red", "Black", "Red", "Green; Blue", "a;b=c"],
    "payload": [{"colour": "red"}, {"Colour": "red"}, {"colour": "blue"}, {}, None],
    "offers": [[{"at": {"km": 3}}, {"at": {"km": 9}}], [{"at": {"km": 20}}], [], None, None],
}
ITEMS = [
    {"id": key, "vector": np.eye(5)[row].tolist()} | {name: own[row] for name, own in CELLS.items()}
    for row, key in enumerate("abcde")
]
OFFER = {"offers": ITEMS[0]["offers"]}


@pytest.fixture(scope="module")
def index():
    return Index.build(ITEMS, filters=[*[*CELLS][:6], "payload.colour", "offers.at.km"])


def found(index, where):
    return "".join(hit.id for hit in Client(Broker(index)).search([5, 4, 3, 2, 1], 5, where=where))


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ("price<50", "b"),
        ("price <= €50", "bc"),
        ("price>39; price<129.00 EUR;", "c"),
        ({"price": {"$gte": 39, "$lt": 129, "$ne": 50}}, "b"),
        ("price=129.00 EUR", "a"),
        ("price=call us", "d"),
        ("price=", "e"),
        ("price!=39", "acde"),
        ("abroad<50 EUR", "b"),
        ("abroad>=$1,299", "a"),
        ("abroad>1298,99 EUR", "d"),
        ("abroad=12,50 €", "b"),
        ("added<=2027-02-01", "ab"),
        ("added>2027-02-01", "ce"),
        ({"added": {"$lt": date(2027, 2, 1)}}, "a"),
        ({"added": {"$gte": datetime(2027, 2, 2, 1, 30, tzinfo=UTC)}}, "e"),
        ("added=31/01/2027", "a"),
        ("sizes>=44", "bd"),
        ("sizes<41", "ad"),
        ("type=Shoes", "ab"),
        ("type=shoes>boots", "a"),
        ("type=Shoes > Sneakers; Gifts", "be"),
        ("type=Shoes > Boots; Kitchen > Tea; sizes<45", "a"),
        ("type!=Shoes", "cde"),
        ("type=Food, Beverages & Tobacco", "d"),
        ("color=red", "ac"),
        ("color=Black/Red", "a"),
        ('color="a;b=c"; sizes=', "e"),
        ('{"color": "Green; Blue"}; {"sizes": {"$gt": 45}}', "d"),
        ("payload.colour=red; price<100", "b"),
        ({"offers.at.km": {"$lt": 5}}, "a"),
    ],
)
def test_a_filter_lets_through_what_it_says(where, ids, index):
    assert found(index, where) == ids


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("abroad<50", "prices in EUR, USD"),
        ("price<$50", "prices in EUR,"),
        ("added>2027", "holds dates"),
        ("sizes<2027-01-01", "plain numbers"),
        ("color>5", "no ranges"),
    ],
)
def test_unlike_things_are_refused_after_the_usual_traffic(where, message, index):
    plain, refused = Client(Broker(index)), Client(Broker(index))
    plain.search([1, 0, 0, 0, 0], where="price<50")
    with pytest.raises(WrongSpaceError, match=message):
        refused.search([1, 0, 0, 0, 0], where=where)
    assert refused.traffic == plain.traffic


@pytest.mark.parametrize(
    "where",
    ["a<1,299", "a<", "a<nan", "a>01/02/2027", "1<a<5", "b=c,a<5", {"a": {"$lt": None}}, " "],
)
def test_a_limit_in_doubt_is_refused_before_any_request(where):
    with pytest.raises(InputError):
        parse_where(where)


def test_an_update_keeps_ranges_and_nested_fields(index):
    changed = index.updated([ITEMS[3] | {"price": "9 EUR", "payload": {"colour": "red"}} | OFFER])
    assert found(changed, "payload.colour=red; price<50") == "bd"
    with pytest.raises(InputError, match=r"no column 'payload\.colour'"):
        index.updated([ITEMS[3] | OFFER])
    with pytest.raises(InputError, match=r"no column 'payload\.color'"):
        Index.build(ITEMS, filters=["payload.color"])


def records_of(cells):
    fields = read_catalog([{"text": "a", "f": cell} for cell in cells]).fields
    return pack(fields, fields.names, ["f"])


def traits_of(cells):
    traits = Traits(len(cells), {"f": _filter_trait(records_of(cells)[FILTER + "f"])})
    return messages.decode(messages.encode(traits), Traits)


def german(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell", [float, "{:.2f} EUR".format, "${:,.2f}".format, german, lambda n: f"{german(n)} €"]
)
@pytest.mark.parametrize("count", [20, 600])
def test_ranges_agree_with_python(spell, count):
    rng = random.Random(0)
    numbers = [rng.randrange(-5_000, 300_000) / 100 for _ in range(count)]
    traits = traits_of([*map(spell, numbers)])
    for (sign, name), holds in COMPARISONS.items():
        for limit in rng.sample(numbers, 5):
            right = [holds(number, limit) for number in numbers]
            for where in f"f{sign}{spell(limit)}", {"f": {name: limit}}:
                assert traits.allowed(parse_where(where)).tolist() == right
    for limit in rng.sample(numbers, 5):
        where = parse_where({"f": spell(limit)})
        assert traits.allowed(where).tolist() == [number == limit for number in numbers]
        assert not traits.unmatched(where)


def test_times_and_fractions_are_compared_exactly():
    rng = random.Random(0)
    times = [datetime(2027, 1, 1) + timedelta(seconds=rng.random() * 1e7) for _ in range(300)]
    for values in times, [rng.gauss(0, 1) * 10 ** rng.randint(-9, 9) for _ in range(300)]:
        traits = traits_of([v.isoformat() if values is times else v for v in values])
        for limit in values[:20]:
            for (_, name), holds in COMPARISONS.items():
                passing = traits.allowed(parse_where({"f": {name: limit}}))
                assert passing.tolist() == [holds(value, limit) for value in values]


def test_a_decimal_comma_is_no_list():
    passing = traits_of(["12,50", "12,99", "7,50"]).allowed(parse_where("f=12,50"))
    assert passing.tolist() == [True, False, False]


@pytest.mark.parametrize("spell", [int, str, "sku-{}".format, "{} EUR".format, "a{}, inc".format])
def test_long_lists_agree_with_python(spell):
    traits, rng = traits_of([*map(spell, range(0, 1_200, 2))]), random.Random(0)
    wanted, blocked = (rng.sample(range(-50 * (spell in (int, str)), 1_300), 400) for _ in "ab")
    right = [n in wanted and n not in blocked for n in range(0, 1_200, 2)]
    quoted = (lambda n: f'"{spell(n)}"') if "," in str(spell(0)) else spell
    where = parse_where({"f": {"$in": [*map(quoted, wanted)], "$nin": [*map(quoted, blocked)]}})
    assert traits.allowed(where).tolist() == traits.allowed(parse_where(where)).tolist() == right
    assert len(traits.unmatched(where)) == 5


def test_a_block_list_may_have_twenty_thousand_ids():
    ids = [*range(7, 7 + limits.LISTED_VALUES)]
    passing = traits_of([*range(300)]).allowed(parse_where("f!=" + ",".join(map(str, ids))))
    assert np.flatnonzero(passing).tolist() == [*range(7)]
    with pytest.raises(InputError, match="too many values"):
        parse_where({"f": {"$nin": [0, *ids]}})


def test_codes_that_look_like_numbers_stay_apart():
    cells = [*map(str, range(300)), "007", "1E2", str(2**60), str(2**60 + 1)]
    traits = traits_of(cells)
    for value in "7", "007", "100", "1E2", cells[-1], "12,50":
        passing = traits.allowed(parse_where(f"f={value}"))
        assert [*np.array(cells)[passing]] == value.split(",")


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["1,299", "450"], "no ranges: '1,299' may have a decimal mark"),
        (["1.299 €", "450 €"], "no ranges: '1.299' may have a decimal mark"),
        (["40,41", "40,41,42", "44"], "no ranges: '40,41,42' may list"),
        (["01/02/2027", "03/04/2027"], "ambiguous"),
        (["5 EUR", "$5"], "mixes currencies"),
        (["5", "6", "ask"], "that have 'ask'"),
    ],
)
def test_build_says_what_ranges_cannot_cover(cells, note):
    (said,) = range_notes(records_of(cells), ["f"])
    assert note in said
    assert (traits_of(cells).fields["f"].scale is None) == ("no ranges" in said)


def test_many_prices_cost_under_three_bytes_an_item():
    cents = np.random.default_rng(0).integers(100, 200_000, 20_000)
    traits = traits_of([f"{n / 100:.2f} EUR" for n in cents] + ["ask"])
    assert len(messages.encode(traits)) < 3 * len(cents)


def test_the_promise_is_tried_on_ranges_of_every_size():
    numbers = np.random.default_rng(0).permutation(720)
    trait = traits_of(numbers.tolist()).fields["f"]
    tried = {
        frozenset(numbers[mask].tolist())
        for mask in _filters_of(trait, numbers % 7, np.random.default_rng(0))
    }
    for size in 360, 60, 10:
        assert {frozenset(range(size)), frozenset(range(720 - size, 720))} <= tried


def test_a_brokers_scale_is_refused_whole_or_never_makes_a_filter_fail():
    good = msgspec.to_builtins(traits_of(["5 EUR", "$6", "?"]), builtin_types=[bytes])
    changes = {
        "units": [[], ["x"], ["date"], ["EUR"] * 255],
        "count": [1, 3, 2**40],
        "rows": [2],
        "decimals": [None, 6],
        "packed": [b"", b"junk"],
    }
    opened = 0
    for name, value in ((name, value) for name, own in changes.items() for value in own):
        trait = good["fields"]["f"]
        lie = good | {"fields": {"f": trait | {"scale": trait["scale"] | {name: value}}}}
        with suppress(msgspec.ValidationError):
            traits, opened = msgspec.convert(lie, Traits), opened + 1
            for where in "f<5 EUR", "f=6", "f!=$6", "f>2027-01-01":
                with suppress(WrongSpaceError):
                    assert len(traits.allowed(parse_where(where))) == 3
    assert 0 < opened < 12


def test_a_patch_keeps_a_nested_filter_of_a_field_that_is_otherwise_left_out():
    index = Index.build(ITEMS, filters=["payload.colour", "price"], fields=["color"])
    patched = index.updated(patch=[{"id": "a", "price": "5 EUR"}])
    assert found(patched, "payload.colour=red; price<10") == "a"
