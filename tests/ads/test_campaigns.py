"""Campaigns: what may run, what it pays, how it ranks, and what competitors can read of that."""

import io
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError
from nearveil.ads.choose import Targeting, choose_ads
from nearveil.ads.profile import Profile
from nearveil.ads.reporting import Notice
from nearveil.catalog.terms.campaigns import billing, public_terms, shared
from nearveil.catalog.terms.reading import read_terms
from nearveil.cli import main
from nearveil.search.searcher.choice import Plan, choose, reserve, with_reserve
from nearveil.search.searcher.dialogue import Searcher
from nearveil.search.wire.arrays import Candidates
from nearveil.search.wire.traits import Traits, marks_of

FROZEN = Path(__file__).parents[1] / "search/frozen"
FEED = """id,title,advertiser,campaign,cpc,cpm,status,budget,spent,availability
paused,Waterproof boots,Acme,Spring sale,2.00,,paused,,,in stock
broke,Leather boots,Bolt,Spring sale,1.00,,active,77.31,77.31,in stock
sold,Winter boots,Crag,,1.00,,active,,,out of stock
zero,Trail boots,Dune,,0,,active,,,in stock
click,Steel teapot,Acme,Spring sale,1.0371,,active,4321.09,,in stock
view,Steel teapot,Eden,,,2.0417,active,,,in stock
"""


def table(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


def settled(text, view):
    terms = shared(read_terms(table(text))[0])
    return view(terms, pl.int_range(terms.height, eager=True))


def shown(index, k=6, **rules):
    ads = choose_ads(Searcher(Broker(index)), Profile(), k, Targeting(**rules))
    return {ad.hit.id for ad in ads}


def deals(index, name):
    return {deal.id: getattr(deal, name) for deal in index.deals()}


def notice(**parts):
    return Notice(bytes(32), **parts)


@pytest.fixture(scope="module")
def index():
    return Index.build(table(FEED))


def test_what_may_not_run_is_never_an_ad_and_is_still_found(index):
    assert shown(index) == {"click", "view"}
    assert len(Client(Broker(index)).search("boots", 6)) == 6


def test_the_commands_say_what_may_not_run_and_a_patch_of_one_column_starts_it(tmp_path):
    feed, patch, out = (str(tmp_path / name) for name in ("ads.csv", "patch.csv", "ads.nv"))
    Path(feed).write_text(FEED)
    Path(patch).write_text("id,status\npaused,Enabled\nview,PAUSED\nclick,paused\n")

    def says(*words):
        return " ".join(CliRunner().invoke(main, words, catch_exceptions=False).stdout.split())

    built = says("build", feed, "--out", out)
    assert "4 of 6 may not run: 1 paused or not published, 1 out of stock, 1 with a bid" in built
    assert "Left out campaign, cpc, cpm, budget, spent" in built
    assert "A search still finds them" in built
    assert "5 of 6 may not run: 2 paused" in says("update", out, "--patch", patch)
    assert shown(Index.open(out)) == {"paused"}


def test_a_feed_that_changes_only_unpublished_terms_makes_a_new_version(index):
    changed = index.updated(sync=table(FEED.replace("2.0417", "0").replace("1.0371", "1.0372")))
    assert (changed.report.change.replaced, shown(changed)) == (2, {"click"})
    dearer = index.updated(patch=[{"id": "click", "cpc": "1.0372"}])
    assert dearer.version != index.version
    assert deals(dearer, "bid")["click"] == Decimal("1.0372")


def test_a_budget_belongs_to_its_campaign_through_every_change(index):
    whole = Decimal("4321.09")
    codes = deals(index, "campaign_code")
    assert codes["paused"] == codes["click"] != codes["broke"]
    assert deals(index.updated(delete=["click"]), "budget")["paused"] == whole

    patch = [{"id": "paused", "budget": 50}, {"id": "broke", "advertiser": "ACME", "spent": 0}]
    moved = index.updated(patch=patch)
    assert [deals(moved, "budget")[key] for key in ("paused", "broke", "click")] == [50] * 3
    assert deals(moved, "campaign_code")["broke"] == codes["click"]

    new = {"id": "new", "title": "Kettle", "advertiser": "Acme", "campaign": "spring  sale"}
    assert deals(index.updated([new]), "budget")["new"] == whole
    with pytest.raises(InputError, match=r"has two budgets, 4321\.09 and 9;"):
        index.updated([new | {"budget": 9}])


def test_each_of_metas_ad_sets_keeps_its_own_budget():
    rows = """id,title,Campaign Name,Ad Set Name,cpc,Campaign Daily Budget,Ad Set Daily Budget,spent
a,Boots,Shoes,North,1,,20,5
b,Clogs,Shoes,North,1,,,7
c,Pumps,Shoes,South,1,,30,30
d,Kettle,Home,North,1,50,0,
e,Teapot,Home,South,1,50,0,
f,Tent,Camp,North,1,8,9,
"""
    index = Index.build(table(rows))
    codes = deals(index, "campaign_code")
    assert [*deals(index, "daily_budget").values()] == [20, 20, 30, 50, 50, 8]
    assert [*deals(index, "spent_today").values()] == [12, 12, 30, None, None, None]
    assert (codes["a"], codes["d"], len({*codes.values()})) == (codes["b"], codes["e"], 4)
    assert shown(index) == {*"abdef"}
    raised = index.updated(patch=[{"id": "b", "Ad Set Daily Budget": 25}])
    assert [*deals(raised, "daily_budget").values()] == [25, 25, 30, 50, 50, 8]


def test_a_patch_may_change_how_an_ad_is_billed_and_may_not_misspell_a_status(index):
    changed = index.updated(patch=[{"id": "zero", "cpm": 3}, {"id": "view", "bid": 4}])
    assert [(one.bid_type, one.bid) for one in changed.deals()[3::2]] == [("cpm", 3), ("cpm", 4)]
    with pytest.raises(InputError, match="'pasued' is not a status"):
        index.updated(patch=[{"id": "view", "status": "pasued"}])


@pytest.mark.parametrize(
    "text",
    [
        "Max CPC,Ad status,Campaign status\n1,Enabled,Enabled\n1,Enabled,Paused\n1,Removed,",
        "cpc,Status\n1,Eligible (limited)\n1,Not eligible\n1,Ad group paused",
        "bid_amount,effective_status\n1,ACTIVE\n1,ADSET_PAUSED\n1,DISAPPROVED",
        "availability,pause\npreorder,\nin_stock,ads\nout_of_stock,",
        "availability,status\navailable for order,active\ndiscontinued,\nin stock,archived",
        "availability\nShips in 3 days\nhttps://schema.org/OutOfStock\nOut-of-stock",
        "Published,In stock?,Stock\n1,backorder,0\n-1,1,5\n1,0,",
        "Status,Published\nactive,TRUE\ndraft,TRUE\nactive,FALSE",
        "Variant Inventory Qty,Variant Inventory Policy,Variant Inventory Tracker\n"
        '0,deny,\n0,deny,shopify\n"0, -1",deny,shopify',
        'Variant Inventory Qty,Variant Inventory Policy\n"0, 10",deny\n0,deny\n-2,deny',
        "status\nactive\npaused\npasued",
        "bid\n3 EUR\n0 JPY\n0.00 EUR",
        "cpc,budget,daily_budget,spent\n1,900,100,500\n1,,100,100\n1,0,,",
        "campaign,cpc,budget,spent\na,1,100,60\nb,1,100,60\nb,1,,50",
        "campaign,campaign_status,cpc\na,enabled,1\nb,paused,1\nb,,1",
    ],
)
def test_only_the_first_row_of_each_export_may_run(text):
    assert settled(text, public_terms)["halted"].to_list() == [None, "true", "true"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bid,bid_type,budget\n2.50,CPM,$100", ("cpm", "2.5", "100", None, "USD")),
        ("cpc,cpm\n0,2", ("cpm", "2", None, None, None)),
        ('cpc,budget\n"0,40 €",1.000', ("cpc", "0.4", "1000", None, "EUR")),
        ("cpc_bid_micros,budget\n1234567,unlimited", ("cpc", "1.234567", None, None, None)),
        (
            "Max CPC,Max CPM,Bid Strategy Type,Budget,Budget type,Currency code\n"
            "0.01,3.10,Viewable CPM,25.00,Daily,GBP",
            ("cpm", "3.1", None, "25", "GBP"),
        ),
        (
            "Bid Amount,Billing Event,Ad Set Daily Budget,Ad Set Lifetime Budget\n"
            "4,IMPRESSIONS,20,0",
            ("cpm", "4", None, "20", None),
        ),
    ],
)
def test_money_as_exports_write_it(text, expected):
    names = "bid_type", "bid", "budget", "daily_budget", "currency"
    assert settled(text, billing).select(names).row(0) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpc,status\n1,Pausiert", "'Pausiert' is not a status"),
        ("bid,status\n1,active\n1,frozen", "'frozen' is not a status"),
        ("campaign,daily_budget\na,5\nA,6", "has two daily budgets, 5 and 6"),
        ("ad_set,ad_set_daily_budget\nx,5\nx,6", "the ad set 'x' has two daily budgets"),
        ("campaign,budget,ad_set,ad_set_budget\na,9,x,5\na,,y,6", "and so do its ad sets"),
        ("bid,bid_type\n1,cpa", "'cpa' is not a type of bid"),
        ("cpc,bid_type\n1,cpm", "has only a bid of the other type"),
        ("cpc,budget\n1,5\n1,lots", "'lots' is not an amount of money"),
        ("cpc,budget\n$1,5 EUR", "mixes currencies"),
        ("cpc,budget\n$1,5\n1 EUR,5", "cannot be billed"),
    ],
)
def test_terms_that_could_run_or_bill_an_ad_wrongly_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        settled(text, billing)


@pytest.mark.parametrize(
    "fields",
    [
        {"status": ["Released", "Rumored", "Canceled"], "budget": [0, 5_000_000, 0]},
        {"status": ["active", "pending", "escalated"], "budget": ["$5", "9 EUR", "low"]},
    ],
)
def test_films_and_tickets_keep_their_status_and_budget(fields):
    items = pl.DataFrame({"id": range(3), "vector": np.eye(3)} | fields)
    index = Index.build(items).updated(patch=[{"id": 0, "status": "reopened"}])
    found = Client(Broker(index)).search([0, 1, 0], 1)[0]
    assert found.record == {name: cells[1] for name, cells in fields.items()}


def test_an_index_of_format_1_stops_the_same_ads_and_bills_exactly():
    index = Index.open(FROZEN / "campaigns-1.nv")
    assert shown(index) == {"click", "view"}
    assert deals(index, "bid")["view"] == Decimal("2.0417")
    assert "records leave out cpc, cpm, budget, spent" in " ".join(index.report.notes)
    for own in index, index.updated(patch=[{"id": "view", "cpm": "2.0418"}]):
        public = own.manifest_bytes + repr([*own.records()]).encode()
        assert not any(cell in public for cell in (b"1.037", b"2.041", b"4321.09"))


@pytest.mark.parametrize("column", ["title", "Headline 1"])
def test_a_campaigns_name_is_not_searched_even_if_it_reads_like_a_description(column):
    ads = [
        {"id": n, column: title, "campaign": f"Undercut the rivals who sell {title}", "cpc": 1}
        for n, title in enumerate(["hiking boots", "bread flour"])
    ]
    index = Index.build(ads)
    assert (index.report.text_columns, index.report.left_out) == ((column,), ("campaign", "cpc"))


def test_a_bid_that_a_script_computed_in_floats_is_billed_as_it_was_meant():
    index = Index.build([{"id": 0, "vector": [1, 0], "cpc": 0.7 + 0.1}])
    assert deals(index, "bid") == {0: Decimal("0.8")}


def test_competitors_read_no_amount_unless_it_is_named(index):
    hits = Client(Broker(index)).search("4321.09 teapot", 6)
    public = repr([(hit.record, hit.terms) for hit in hits]).encode() + index.manifest_bytes
    assert [cell for cell in (b"1.037", b"2.041", b"4321.09", b"77.31") if cell in public] == []

    def worth(*bids):
        return settled("\n".join(["cpc", *map(str, bids)]), public_terms)["worth"].to_list()

    assert worth(1, 2, 8) == worth(10.3, 20, 77) == ["0.5", "1.0", "4.0"]
    item = {"id": 0, "vector": [1, 0], "cpc": 1, "Avg. CPM": 2, "ad": {"dailyBudget": 3}}
    assert Index.build([item], fields=["*", "cpc"]).record(0) == {"id": 0, "cpc": 1, "ad": {}}


def winners(index, requests, **rules):
    """The ads that win among equal scores, by the device's own rules, with no broker's work."""
    traits, targeting, won = index.manifest.traits, Targeting(**rules), Counter()
    slots = np.arange(traits.count)
    for _ in range(requests):
        allowed, boosts = targeting.allowed(traits, Profile(), 0), targeting.boosts(traits)
        plan = Plan([np.ones(1)], [0], allowed, boosts)
        found = Candidates(slots[None], np.full((1, traits.count), 0.5))
        won[traits.terms_at(choose(found, plan, slots[:1], [0]).slots[0])["advertiser"]] += 1
    return won


def test_ads_rank_by_expected_revenue_and_only_clicks_have_a_lift(index):
    click, view = marks_of(["click", "view"]).tolist()
    assert winners(index, 20) == {"Acme": 20}
    assert winners(index, 20, notice=notice(lifts={click: 0.2})) == {"Eden": 20}
    assert winners(index, 20, notice=notice(lifts={view: 50, -1: 2, 1 << 70: 2})) == {"Acme": 20}


def test_pacing_is_the_chance_that_a_campaign_takes_part(index):
    code = deals(index, "campaign_code")["click"]
    assert shown(index, notice=notice(pacing={code: 0, "other": 0})) == {"view"}
    assert 215 < winners(index, 1000, notice=notice(pacing={code: 0.3}))["Acme"] < 385


@pytest.mark.parametrize("count", [2, 400])
def test_equal_ads_take_turns_even_if_rounding_favours_half_of_them(count):
    slots = np.arange(count)
    scores = 0.7 + 1e-4 * (slots % 2)
    traits = Traits(count)
    picks = [
        choose(Candidates(slots[None], scores[None]), plan, slots[:1], [0]).slots[0]
        for plan in (Plan([scores], [0], None, Targeting().boosts(traits)) for _ in range(1000))
    ]
    assert 0.42 < np.mean(np.array(picks) % 2) < 0.62
    assert len(set(picks)) > 0.8 * count


def test_ads_that_the_route_did_not_reach_fill_the_places_with_one_of_each_kind():
    codes = np.array([1, 1, 1, 2, 2, 3, 0, 0], np.int32)
    allowed = np.array([1, 1, 1, 0, 1, 0, 1, 1], np.bool_)
    plan = Plan([np.ones(1)], [0] * 5, allowed, np.linspace(1.1, 1, 8))
    reached = Candidates(np.array([[2, 3]]), np.array([[0.1, 0.9]]))
    picks = choose(with_reserve(reached, reserve(plan, codes, 5)), plan, codes, plan.turns)
    assert picks.slots[picks.filled].tolist() == [2, 4, 6, 7]
