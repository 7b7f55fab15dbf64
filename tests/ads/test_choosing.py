"""Ads from an encrypted search, and what the broker sees of it."""

import tomllib
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from nearveil import Broker, EncoderMismatchError, InputError
from nearveil.ads.choose import Targeting, choose_ads, claims, share_places
from nearveil.ads.profile import DAY
from nearveil.advertising import AdClient, Page, Profile, make_page, read_history
from nearveil.demo.pages import SITE
from nearveil.search.searcher.dialogue import Searcher
from nearveil.text import load_encoder


class Spy(Broker):
    """Records what it receives, but for the content of ciphertexts. It may lie in its manifest."""

    def __init__(self, index, edit=lambda manifest: None):
        super().__init__(index)
        self.seen, self.published = [], msgspec.msgpack.decode(index.manifest_bytes)
        edit(self.published)

    def manifest(self, fresh=True):
        self.seen.append(("manifest", fresh))
        return msgspec.msgpack.encode(self.published)

    def exchange(self, request, reply_limit):
        message = msgspec.msgpack.decode(request) | {"index": self.index.version}
        reply = self.answer(msgspec.msgpack.encode(message))
        self.seen.append((message | {"body": len(message["body"])}, len(request), len(reply)))
        return reply


@pytest.fixture(scope="module")
def saved(history):
    profile = Profile()
    read_history(profile, history)
    return profile.to_bytes()


@pytest.fixture
def profile(saved):
    return Profile.from_bytes(saved)


@pytest.fixture
def choose(ad_index, profile, now):
    searcher = Searcher(Broker(ad_index))
    return lambda k=3, now=now, **rules: choose_ads(searcher, profile, k, Targeting(**rules), now)


def field(ads, name):
    return [ad.hit.record[name] for ad in ads]


def test_both_interests_get_their_nearest_ads_and_each_says_why(choose, profile, offers, ad_index):
    ads = choose(bids=0)
    assert sorted(field(ads, "category")) == ["cameras", "cameras", "cooking"]
    assert [ad.hit.score for ad in ads] == sorted((ad.hit.score for ad in ads), reverse=True)
    products = offers.unique("product", maintain_order=True)
    vectors = load_encoder().encode([f"{row[0]} {row[1]}" for row in products.iter_rows()])
    for interest, count in zip(profile.interests(), (2, 1), strict=True):
        own = [ad for ad in ads if ad.interest == interest]
        best = np.argsort(-vectors @ interest.vector)[:count]
        assert field(own, "product") == products["product"][best].to_list()
        assert all(ad.page in interest.pages and ad.page in ad.why for ad in own)
    assert {ad.version for ad in ads} == {ad_index.version}


@pytest.mark.parametrize(
    ("weights", "turns"),
    [([1, 1, 1], [0, 1, 2]), ([2.5, 1], [0, 0, 1]), ([4, 1], [0, 0, 0]), ([5, 5, 1], [0, 1, 0])],
)
def test_places_are_shared_among_the_interests_that_matter(weights, turns):
    assert share_places(weights, 3) == turns


@pytest.mark.parametrize(("clusters", "winner"), [(16, 1), (15, 0)])
def test_an_interest_far_from_every_cluster_gives_way(ad_index, clusters, winner):
    axes = np.eye(ad_index.manifest.space.width)
    route = msgspec.structs.replace(
        ad_index.manifest.route,
        sizes=bytes(4 * clusters),
        centres=axes[:clusters].astype("<f4").tobytes(),
        stretches=bytes(clusters * len(axes)),
        scales=np.ones(3 * clusters).tobytes(),
    )
    manifest = SimpleNamespace(route=route, space=ad_index.manifest.space)
    assert claims(manifest, axes[[99, 5]], np.array([0.9, 0.1])).argmax() == winner


def test_with_no_history_the_places_are_still_filled(ad_index):
    ads = choose_ads(Searcher(Broker(ad_index)), Profile(), 5)
    assert len(set(field(ads, "product"))) == 5
    assert all(ad.interest is None and "random" in ad.why for ad in ads)


def test_no_ad_breaks_a_rule_and_the_places_stay_full(choose, profile):
    profile.block("CORNER  shop")
    ads = choose(10, where=["country=de", "Category!=cameras"])
    assert field(ads, "Advertiser") == ["Acme Ltd"] * 10
    assert "cameras" not in field(ads, "category")
    assert set(field(choose(10, blocked="bazaar"), "Advertiser")) == {"Acme Ltd"}
    assert choose(where="country=fr", blocked=["Bazaar"]) == []


def test_distinct_is_the_indexs_own_or_any_field_or_none(choose):
    assert len(set(field(choose(12), "product"))) == 12
    assert len(set(field(choose(8, distinct="category"), "category"))) == 8
    repeats = choose(12, distinct=False, bids=0)
    assert len({ad.hit.id for ad in repeats}) == 12 > len(set(field(repeats, "product")))


@pytest.mark.parametrize(("hours", "runs"), [(-12.01, 0), (-12, 3), (11.99, 3), (12, 0)])
def test_an_ad_runs_from_its_start_to_the_end_of_its_last_day(choose, now, hours, runs):
    assert len(choose(now=now + hours * 3600, blocked=["Acme Ltd", "Bazaar"])) == runs


def test_a_higher_bid_wins_and_a_blank_one_is_usual(choose):
    assert set(field(choose(), "Advertiser")) == {"Bazaar"}
    assert set(field(choose(where="country=de"), "Advertiser")) == {"Corner Shop"}


def test_a_capped_ad_gives_way_for_a_day(choose, now):
    rounds = [{ad.hit.id for ad in choose(cap=2, now=now + n)} for n in (0, 1, 2, DAY + 2)]
    assert rounds[0] == rounds[1] == rounds[3]
    assert len(rounds[2] - rounds[0]) == 3


@pytest.fixture(scope="module")
def articles():
    """The demo's articles, by the first word of each title."""
    listed = tomllib.loads((SITE / "articles.toml").read_text("utf-8")).values()
    return {one["title"].split()[0]: make_page(one["title"], one["summary"]) for one in listed}


def reader_of(articles, *names):
    profile = Profile()
    assert all(profile.read(articles[name]) for name in names)
    return profile


@pytest.mark.parametrize("others", [[], ["Looking"], ["Baking", "Across"]])
def test_no_ad_is_on_a_removed_subject_and_others_take_its_places(ad_index, articles, now, others):
    def categories(k, **rules):
        return field(choose_ads(searcher, profile, k, Targeting(**rules), now), "category")

    searcher, profile = Searcher(Broker(ad_index)), reader_of(articles, "Camping", "Hiking")
    removed = profile.remove(profile.interests()[0].id)
    assert all(profile.read(articles[name]) for name in others)
    shown = [category for _ in range(4) for category in categories(3, cap=1)]
    assert (len(shown), shown.count("outdoors")) == (12, 0)
    if others:  # a random vector may favour an ad by chance
        assert categories(6, where="category=outdoors") == []
    profile.restore(removed.id)
    assert categories(6, where="category=outdoors") == ["outdoors"] * 6


def test_bread_neither_explains_tomato_seeds_nor_bans_gardening(ad_index, articles, now):
    profile = reader_of(articles, "Growing", "Baking")
    ads = choose_ads(Searcher(Broker(ad_index)), profile, 4, now=now)
    pages = {ad.hit.record["title"]: ad.page for ad in ads}
    assert pages["Heirloom tomato seeds"] == "Growing tomatoes in a small garden"
    profile = reader_of(articles, "Baking")
    profile.remove(profile.interests()[0].id)
    assert (profile.read(articles["Growing"]), profile.read(articles["Cooking"])) == (True, False)


def test_an_ad_names_the_page_of_its_interest_that_is_worded_like_it(ad_index, articles, now):
    profile = reader_of(articles, "Baking", "Cooking")
    assert len(profile.interests()) == 1
    ads = choose_ads(Searcher(Broker(ad_index)), profile, 4, now=now)
    pages = {ad.hit.record["title"]: ad.page for ad in ads}
    assert pages["Sourdough baking kit"] == articles["Baking"].label
    assert pages["Hand-cranked pasta machine"] == articles["Cooking"].label


def break_terms(manifest):
    junk = ["nan", "-inf", "1e999", "1e308", "-1", "0", "", "soon", "\0", "1e-320"]
    for number, term in enumerate(manifest["traits"]["terms"].values()):
        term["values"] = [junk[number + n :] for n in range(len(term["values"]))]


def change_encoder(manifest):
    manifest["space"]["encoder"] = "abc"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edit", [lambda manifest: None, break_terms, change_encoder])
def test_the_broker_sees_the_same_whatever_the_profile_and_the_rules(ad_index, profile, now, edit):
    foreign = Profile()
    foreign.read(Page(np.ones(5), "other", "A page", now, profile.encoder))
    views, averse, empty = [], *(Profile.from_bytes(profile.to_bytes()) for _ in range(2))
    averse.remove(profile.interests()[0].id)
    for interest in profile.interests():
        empty.remove(interest.id)
    for person, rules in [
        (Profile(), {}),
        (foreign, {}),
        (profile, {}),
        (averse, {}),
        (empty, {"where": "category=cameras"}),
        (profile, {"cap": 1, "bids": 1, "distinct": "category", "where": "country!=fr"}),
        (profile, {"where": "country=nowhere", "blocked": ["Bazaar"], "distinct": False}),
    ]:
        spy = Spy(ad_index, edit)
        choose_ads(Searcher(spy), person, 3, Targeting(**rules), now)
        views.append(spy.seen)
    assert len(views[0]) == 3
    assert all(view == views[0] for view in views)


def test_the_client_refuses_an_index_that_its_pages_cannot_match(ad_index, tiny_index):
    with pytest.raises(EncoderMismatchError):
        AdClient(Spy(ad_index, change_encoder)).ads()
    with pytest.raises(InputError, match="not built from text"):
        AdClient(Broker(tiny_index)).ads()


def test_blocking_where_no_advertiser_is_named_is_refused_after_the_usual_traffic(ad_index):
    spy = Spy(ad_index, lambda manifest: manifest["traits"]["terms"].pop("advertiser"))
    with pytest.raises(InputError, match="names no advertisers"):
        AdClient(spy).ads(blocked=["Bazaar"])
    assert len(spy.seen) == 3


@pytest.mark.parametrize("rules", [{"cap": 0}, {"cap": 1.5}, {"bids": 2}, {"bids": np.nan}])
def test_rules_out_of_range_are_refused(rules):
    with pytest.raises(InputError):
        replace(Targeting(), **rules)
