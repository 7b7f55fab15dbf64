"""The ledger's arithmetic, by a simulated clock and against counts that are made here."""

import os
import random
import sqlite3
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal, localcontext
from fractions import Fraction

import pytest

from nearveil import limits
from nearveil.ads.reporting import Event, Kind, ad_key
from nearveil.catalog.deals import USUAL_CLICK_RATE, Deal
from nearveil.counting.ledger.ledger import Ledger
from nearveil.counting.ledger.page import write_page
from nearveil.counting.ledger.prices import PriceList
from nearveil.counting.ledger.publishers import add_publisher, bearer_of
from nearveil.counting.ledger.statement import NAMES, Selection, Statement, sums
from nearveil.counting.ledger.store import DAY, HOUR, Store
from nearveil.counting.ledger.tables import due_note, spend_table
from nearveil.counting.sealing import new_key, public_key, seal
from nearveil.counting.wire import Batch
from nearveil.errors import InputError, NearveilError
from nearveil.search.wire.traits import marks_of

FIRST = date(2025, 3, 3)
V1, V2, V3 = ("1" * 32, "2" * 32, "3" * 32)
SEEN, CLICK = Kind.IMPRESSION, Kind.CLICK


def deal(id, bid, bid_type="cpc", campaign=None, advertiser="Acme", currency="USD", **budgets):
    return Deal(
        id=id,
        title=f"About {id}",
        advertiser=advertiser,
        campaign=campaign,
        campaign_code=campaign and f"{advertiser}/{campaign}".lower(),
        bid_type=bid_type,
        bid=bid and Decimal(bid),
        currency=currency,
        **{name: Decimal(budgets[name]) if name in budgets else None for name in BUDGETS},
    )


BUDGETS = "budget", "daily_budget", "spent", "spent_today"


class Office:
    """A ledger with two publishers, and a clock that starts at noon."""

    def __init__(self, store):
        self.store, self.now = store, datetime(2025, 3, 3, 12, tzinfo=UTC).timestamp()
        self.ledger = Ledger(store, lambda: self.now)
        self.numbers = {n: bearer_of(store, add_publisher(store, n)) for n in ("news", "blog")}

    def load(self, version, *deals, ends=None, after_gap=False):
        self.ledger.load(PriceList(version, deals, ends or {}), after_gap=after_gap)

    def reports(self, ad, kind=CLICK, count=1, version=V1):
        return [seal(self.ledger.key, Event.new(version, ad, kind)) for _ in range(count)]

    def send(self, reports, publisher="news", late=0):
        day = datetime.fromtimestamp(self.now, UTC).date() - timedelta(late)
        batch = Batch(os.urandom(16), day.isoformat(), reports)
        self.ledger.count(self.numbers[publisher], batch)
        return batch

    def lines(self, by="ad", **selection):
        with self.store.reading() as db:
            return Statement(db, Selection(**selection)).lines(by)

    def spend(self, by="ad", figure="spend", **selection):
        totals = Counter()
        for line in self.lines(by, **selection):
            totals[line.names[by]] += Decimal(line.as_dict()[figure])
        return {name: str(total) for name, total in totals.items()}

    def outcomes(self, publisher="news"):
        with self.store.reading() as db:
            [found] = Statement(db, Selection(publisher=publisher)).publishers()
        return {name: count for name, count in found.items() if type(count) is int and count}

    def rows(self, table):
        with self.store.reading() as db:
            return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def office(tmp_path):
    with Store(tmp_path / "ads.db", create=True) as store:
        yield Office(store)


def test_every_grouping_agrees_with_a_count_in_fractions(office):
    rng, versions = random.Random(1), {}
    expected = {by: Counter() for by in NAMES}
    for day, (version, currency) in enumerate([(V1, "USD"), (V2, "USD"), (V3, "EUR")]):
        versions[version] = [
            deal(
                n if n % 2 else f"ad {n}",
                f"{rng.randrange(1, 9999) / 1000}",
                rng.choice(["cpc", "cpm"]),
                f"campaign {n % 4}",
                f"firm {n % 2}",
                currency,
            )
            for n in range(12)
        ]
        office.load(version, *versions[version])
        for publisher in "news", "blog", "news":
            reports = []
            for _ in range(100):
                old, kind = rng.choice([*versions]), rng.choice([SEEN, SEEN, CLICK])
                ad = rng.choice(versions[old])
                reports += office.reports(ad.id, kind, version=old)
                rate = {("cpc", CLICK): 1, ("cpm", SEEN): Fraction(1, 1000)}
                cost = Fraction(ad.bid) * rate.get((ad.bid_type, kind), 0)
                names = ad.id, ad.campaign, ad.advertiser, publisher, str(FIRST + timedelta(day))
                for by, name in zip(NAMES, names, strict=True):
                    expected[by].update(
                        {(name, ad.currency, kind): 1, (name, ad.currency, "$"): cost}
                    )
            with localcontext(prec=2):  # the ledger must not depend on its host's context
                office.send(reports, publisher)
        office.now += DAY
    for by in NAMES:
        found = Counter()
        for line in office.lines(by):
            figures = line.impressions, line.clicks, Fraction(line.as_dict()["spend"])
            for key, figure in zip((SEEN, CLICK, "$"), figures, strict=True):
                found[line.names[by], line.currency, key] += figure
        assert found == expected[by]
        assert sums(office.lines(by)) == sums(office.lines("day"))
    assert [total.currency for total in sums(office.lines())] == ["EUR", "USD"]


def test_a_table_adds_up_even_when_it_is_cut(office):
    office.load(
        V1, deal("a", "2.50", "cpm"), deal("b", "0.1"), deal("c", "0.2"), deal("free", None)
    )
    office.send(
        [r for ad in ("a", "b", "c", "free") for k in (SEEN, CLICK) for r in office.reports(ad, k)]
    )
    table = spend_table("ad", office.lines(), 1)
    assert table.title == "By ad, with amounts in USD"
    assert table.rows == [
        ["c: About c", "0.20 CPC", "1", "1", "100.00%", "0.2000"],
        ["All others", "", "3", "3", "100.00%", "0.1025"],
        ["Total", "", "4", "4", "100.00%", "0.3025"],
    ]


def test_an_ad_has_a_line_for_each_bid_which_gives_its_spend(office):
    office.load(V1, deal("a", "0.40"), deal("free", None))
    office.load(V2, deal("a", "3", "cpm"))
    office.load(V3, deal("a", "0.4"))
    for version in V1, V2, V3:
        office.send(office.reports("a", SEEN, 5, version) + office.reports("a", CLICK, 1, version))
    office.send(office.reports("free", SEEN))
    assert spend_table("ad", office.lines()).rows[:-1] == [
        ["a: About a", "0.40 CPC", "10", "2", "20.00%", "0.800"],
        ["a: About a", "3.00 CPM", "5", "1", "20.00%", "0.015"],
        ["free: About free", "none", "1", "0", "0.00%", "0.000"],
    ]


def test_each_advertisers_total_is_rounded_down_once_to_what_can_be_paid(office):
    ads = [deal(id, "0.009") for id in "ab"] + [deal("c", "0.019", advertiser="Bolt")]
    office.load(V1, *ads, deal("d", "1200.9", advertiser="Bolt", currency="JPY"))
    office.send([report for ad in "abcd" for report in office.reports(ad)])
    lines = office.lines("advertiser")
    assert [row[-1] for row in spend_table("advertiser", lines).rows] == [
        *("1,200 JPY", "0.01 USD", "0.01 USD"),
        *("1,200 JPY", "0.02 USD"),
    ]
    assert due_note(lines).startswith("The amount due from 2 advertisers is 1,200 JPY and 0.02 USD")


def test_an_ad_that_changes_hands_has_a_line_for_each_payer(office):
    office.load(V1, deal("a", "1", campaign="Spring"), deal("b", "5", campaign="Spring"))
    office.load(
        V2, deal("a", "2", campaign="Fall", advertiser="Bolt"), deal("b", "5", campaign="SPRING")
    )
    office.send([r for ad in "ab" for v in (V1, V2) for r in office.reports(ad, version=v)])
    lines = office.lines()
    assert [(line.names["advertiser"], line.spend) for line in lines] == [
        ("Acme", 10),
        ("Bolt", 2),
        ("Acme", 1),
    ]
    assert [row[0] for row in spend_table("ad", lines).rows] == [
        "b: About b",
        "a: About a (Fall, Bolt)",
        "a: About a (SPRING, Acme)",
        "Total",
    ]


def test_a_bill_spells_names_as_most_of_the_ads_do(office, tmp_path):
    usual = [deal(id, "1", campaign="Spring") for id in "ab"]
    office.load(V1, *usual, deal("c", "1", campaign="spring", advertiser="ACME"))
    office.send(office.reports("c"))
    assert office.lines("campaign")[0].names == {"campaign": "Spring", "advertiser": "Acme"}
    with office.store.reading() as db:
        write_page(Statement(db, Selection(advertiser="acme")), tmp_path / "acme.html")
    assert "Ad report: Acme" in (tmp_path / "acme.html").read_text()


def test_each_report_has_one_outcome_and_only_good_ones_are_billed(office):
    office.load(V1, deal("a", "1"))
    good = office.reports("a", count=2)
    odd_kind = Event(bytes.fromhex(V1), ad_key("a"), 9, os.urandom(16))
    batch = office.send(
        [
            *good,
            good[0],
            *office.reports(None, count=3),
            os.urandom(len(good[0])),
            good[1][:-1],
            b"",
            seal(public_key(new_key()), Event.new(V1, "a", CLICK)),
            good[1] + b"x",
            *office.reports("stranger"),
            *office.reports("a", version=V2),
            seal(office.ledger.key, odd_kind),
        ]
    )
    office.ledger.count(office.numbers["news"], batch)
    office.ledger.count(
        office.numbers["blog"], Batch(batch.id, batch.day, good + office.reports("a"))
    )
    assert office.outcomes() == {
        "counted": 2,
        "repeated": 1,
        "blank": 3,
        "forged": 4,
        "oversized": 1,
        "unknown": 3,
        "waiting": 1,
    }
    assert office.outcomes("blog") == {"counted": 1, "repeated": 2}
    assert office.spend("publisher") == {"news": "2.00", "blog": "1.00"}


def test_a_batch_that_fails_leaves_nothing_and_counts_when_it_comes_again(office):
    office.load(V1, deal("a", "1", campaign="c", budget="9"))
    batch = Batch(bytes(16), str(FIRST), office.reports("a", count=400))
    with office.store.writing() as db:
        db.execute("PRAGMA max_page_count = 1")  # a full disk
    with pytest.raises(NearveilError, match="has room"):
        office.ledger.count(1, batch)
    assert not office.lines()
    with office.store.writing() as db:
        db.execute("PRAGMA max_page_count = 100000")
    office.ledger.count(1, batch)
    assert office.outcomes() == {"counted": 400}
    assert office.spend() == {"a": "9.00"}


def test_only_changed_deals_are_stored_and_old_versions_keep_their_prices(office):
    same = [deal(n, "0.5") for n in range(50)]
    office.load(V1, *same, deal("raised", "1"), deal("gone", "7"))
    office.load(V2, *same, deal("raised", "2"), deal("new", "30"))
    office.load(V2, *same, deal("raised", "2"), deal("new", "30"))
    office.load(V3, *same, deal("raised", "1"), deal("gone", "70"))
    assert (office.rows("editions"), office.rows("deals")) == (3, 56)
    for version in V1, V2, V3:
        office.send(
            [r for ad in (3, "raised", "gone", "new") for r in office.reports(ad, version=version)]
        )
    assert office.spend() == {"gone": "77.00", "new": "30.00", "raised": "4.00", 3: "1.50"}
    assert office.outcomes() == {"counted": 9, "unknown": 3}
    assert office.ledger.notice().versions == [V3, V2, V1]
    office.now += (limits.LEDGER_DAYS + 1) * DAY
    office.send(office.reports("gone") + office.reports("gone", version=V3), "blog")
    assert office.outcomes("blog") == {"counted": 1, "unknown": 1}
    assert office.ledger.notice().versions == [V3]


def test_reports_wait_for_a_version_that_is_not_loaded_yet(office):
    office.load(V1, deal("a", "1"), after_gap=True)
    office.send(office.reports("a", count=2, version=V2) + office.reports("x", version=V2))
    assert not office.lines()
    office.now += DAY
    office.load(V2, deal("a", "3"))
    assert office.spend("day") == {str(FIRST): "6.00"}
    assert office.outcomes() == {"counted": 2, "unknown": 1}


def test_a_version_missed_in_an_outage_pays_the_lower_of_its_neighbours(office):
    office.load(V1, deal("up", "1"), deal("down", "20"))
    office.now += 2 * DAY
    office.load(V3, deal("up", "2"), deal("down", "10"), deal("new", "300"), after_gap=True)
    office.send(
        [r for ad in ("up", "down", "new", "x") for r in office.reports(ad, version=V2)], late=1
    )
    assert office.spend() == {"up": "1.00", "down": "10.00", "new": "300.00"}
    office.now += 2 * DAY
    office.send(office.reports("up", version=V2))
    assert office.outcomes() == {"estimated": 3, "unknown": 2, "waiting": 2}


def test_no_budget_is_passed_and_a_late_batch_meets_its_own_days(office):
    def load(version, daily):
        budgets = {"budget": "10", "daily_budget": daily}
        office.load(version, *(deal(ad, "0.70", campaign="c", **budgets) for ad in "ab"))

    load(V1, "2")
    office.send(office.reports("a", count=2))
    office.now += DAY
    load(V2, "5")
    office.send(office.reports("b", count=2), "blog", late=1)
    assert office.ledger.notice().pacing.get("acme/c") != 0
    office.send(office.reports("a", count=4) + office.reports("b", count=4, version=V2))
    assert office.ledger.notice().pacing == {"acme/c": 0}
    office.now += DAY
    assert office.ledger.notice().pacing.get("acme/c") != 0
    office.send(office.reports("a", count=6))
    assert [*office.spend("day").values()] == ["2.00", "5.00", "3.00"]
    assert [*office.spend("day", "unbilled").values()] == ["0.80", "0.60", "1.20"]
    office.now += DAY
    assert Ledger(office.store, lambda: office.now).notice().pacing == {"acme/c": 0}


def test_a_budget_outlives_a_change_of_spelling_and_a_lower_one_holds_at_once(office):
    office.load(V1, deal("a", "1", campaign="Spring", currency=None, budget="9"))
    office.send(office.reports("a", count=3))
    office.load(V2, deal("a", "1", campaign="SPRING", budget="5"))
    office.send(office.reports("a", count=3))
    assert office.spend("campaign", campaign="spring") == {"SPRING": "5.00"}
    assert office.ledger.notice().pacing == {"acme/spring": 0}


@pytest.mark.parametrize(
    ("feeds", "billed"),
    [
        (["90", "90", "90"], "10.00"),  # never refreshed
        (["90", "92", "95"], "10.00"),  # refreshed from the ledger, a click late
        (["0", "3", "6"], "100.00"),
        (["900", "90", "93"], "10.00"),  # a slip that is corrected
        (["80", "93", "96"], "10.00"),  # more was spent elsewhere
    ],
)
def test_what_the_catalogue_says_is_spent_counts_once(office, feeds, billed):
    for version, spent in zip((V1, V2, V3), feeds, strict=True):
        office.load(version, deal("a", "1", campaign="c", budget="100", spent=spent))
        office.send(office.reports("a", count=3))
    office.send(office.reports("a", count=100))
    assert office.spend() == {"a": billed}
    assert office.ledger.notice().pacing == {"acme/c": 0}


def test_what_was_spent_today_counts_only_on_the_day_that_a_campaign_arrives(office):
    for version in V1, V2:
        office.load(version, deal("a", "1", campaign="c", daily_budget="10", spent_today="9"))
        office.send(office.reports("a", count=12))
        office.now += DAY
    assert [*office.spend("day").values()] == ["1.00", "10.00"]


@pytest.mark.parametrize(
    ("late", "counted_late"),
    [(1, 1), (limits.LEDGER_DAYS, 30), (limits.LEDGER_DAYS + 1, 0), (-2, 0)],
)
def test_a_batch_counts_on_its_own_day_within_bounds(office, late, counted_late):
    office.load(V1, deal("a", "1"))
    office.send(office.reports("a"), late=late)
    assert office.spend("day") == {str(FIRST - timedelta(counted_late)): "1.00"}


def test_what_is_remembered_is_bounded_and_no_batch_ever_counts_twice(office):
    office.load(V1, deal("a", "1"))
    first = office.send(office.reports("a", count=20) + office.reports("a", version=V2))
    for _ in range(40):
        office.now += 10 * DAY
        office.ledger.count(office.numbers["news"], first)
        office.send(office.reports(None, count=10), "blog")
        assert office.rows("nonces") <= 61
    assert office.spend() == {"a": "20.00"}
    assert office.outcomes() == {"counted": 20, "unknown": 1, "expired": 21}
    assert (office.rows("nonces"), office.rows("batches"), office.rows("waiting")) == (40, 38, 0)


def test_a_total_budget_is_shared_among_the_days_that_are_left(office):
    ends = {"acme/ten days": office.now - 12 * HOUR + 10 * DAY}
    office.load(
        V1, *(deal(c, "1", campaign=c, budget="100") for c in ("ten days", "open")), ends=ends
    )
    office.send(office.reports("ten days", count=11) + office.reports("open", count=11))
    pacing = office.ledger.notice().pacing
    assert pacing["acme/ten days"] == 0 < pacing.get("acme/open", 1)
    assert office.spend() == {"ten days": "11.00", "open": "11.00"}
    office.now += DAY
    assert office.ledger.notice().pacing.get("acme/ten days", 1) > 0


def test_lifts_need_enough_impressions_and_are_shrunk_and_coarse(office):
    assert Decimal("0.005") == USUAL_CLICK_RATE
    shown = {"good": (1000, 25), "poor": (1000, 0), "usual": (1000, 6), "few": (999, 90)}
    office.load(V1, *(deal(ad, "1") for ad in shown))
    for ad, (impressions, clicks) in shown.items():
        office.send(office.reports(ad, SEEN, impressions) + office.reports(ad, CLICK, clicks))
    good, poor = marks_of(["good", "poor"]).tolist()
    assert office.ledger.notice().lifts == {good: 2.828, poor: 0.5}  # from 30/10 and 5/10
    office.now += 14 * DAY
    assert office.ledger.notice().lifts == {}


def test_an_advertisers_page_shows_no_rival_and_keeps_names_as_text(office, tmp_path):
    own = deal("<b>", "1", campaign="Spring", advertiser="<script>A")
    office.load(V1, own, deal("rival ad", "77", campaign="spring", advertiser="Rival"))
    office.send(office.reports("<b>"))
    office.send(office.reports("rival ad"), "blog")
    office.now += 200 * DAY
    office.send(office.reports("<b>"))
    with office.store.reading() as db:
        write_page(Statement(db, Selection(advertiser="<SCRIPT>a")), tmp_path / "own.html")
        write_page(Statement(db, Selection()), tmp_path / "all.html")
    page, whole = (tmp_path / "own.html").read_text(), (tmp_path / "all.html").read_text()
    assert "clicked 2 times, and cost 2.00 USD" in page and "Spend in USD by month" in page
    assert "covers only the advertiser &lt;script&gt;A." in page and "covers only" not in whole
    for secret in "Rival", "rival ad", "77.00", "blog", "Forged":
        assert secret in whole and secret not in page
    assert "<script" not in whole.lower() and "&lt;b&gt;: About &lt;b&gt;" in page
    with pytest.raises(InputError, match="several advertisers"):
        office.lines(campaign="Spring")
    assert office.spend(campaign="Spring", advertiser="rival", until=FIRST) == {"rival ad": "77.00"}
    assert office.spend(publisher="news", since=FIRST + timedelta(1)) == {"<b>": "1.00"}


def test_another_file_is_never_taken_for_a_ledger(tmp_path):
    (tmp_path / "text").write_text("id,title\n" * 100)
    other = sqlite3.connect(tmp_path / "other.db", isolation_level=None)
    other.execute("CREATE TABLE theirs (x)")
    other.close()
    for path in tmp_path / "text", tmp_path / "other.db":
        before = path.read_bytes(), path.stat().st_mode
        with pytest.raises(InputError, match="not a ledger"):
            Store(path, create=True)
        assert (path.read_bytes(), path.stat().st_mode) == before
