"""What the slot shows from its stock, and what it sends to the broker to keep one."""

import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nearveil import page_tag
from nearveil.search.wire.http import HEALTH_PATH, MANIFEST_PATH, QUERY_PATH

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package"),
]

CAMERAS, BREAD = "/hour-before-sunset", "/loaf-with-a-crust"
HEALTH = "/sleeping-with-migraine"
HOUR = 3_600
OUT_OF_VIEW = '<div style="height: 200vh"></div>'
SAVING_DATA = (
    "<script>Object.defineProperty(navigator.connection, 'saveData', {value: true})</script>"
)


def traffic(watcher):
    return [(r.method, r.target, sorted(r.headers), len(r.body)) for r in watcher.requests]


def test_the_ads_follow_the_reading(web, reader):
    assert web.values(reader.visit(CAMERAS)) == ["cameras"] * 3
    reader.visit(BREAD)
    assert set(web.values(reader.visit(HEALTH))) == {"cameras", "cooking"}
    expect(reader.listed("interests")).to_have_text(
        ["Baking bread with a proper crust", "Portrait photography with one lens"]
    )
    expect(reader.tab.locator(".ad img")).to_have_count(3)
    seen = web.broker.ciphertexts()[-2:]
    expect(reader.tab.locator("#seen figure")).to_have_text(
        [f"{step} {len(body):,} bytes{body[:16].hex(' ')}" for step, body in seen]
    )
    assert reader.tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_good_ads_take_turns_and_a_poor_one_gets_none(web, reader):
    good = {"Camping tent", "Small camping tent", "Tent for camping trips"}
    web.offer([{"title": title} for title in [*good, "Sourdough bread flour"]])
    page, shown = page_tag("Camping in a tent") + web.slot(web.other_url, k=2), []
    for _ in range(3):
        shown.append(set(reader.show(page)))
        reader.wait_until_seen(2 * len(shown))
    assert shown[0] != shown[1] != shown[2]
    assert set().union(*shown) == good


def test_a_poor_ad_that_is_ranked_between_good_ones_gets_no_turn(reader):
    rules, name = {"broker": "b"}, '["b",null,null,null]'
    ranked = "first", "poor", "last"
    ads = [{"id": id, "version": "1", "terms": {}, "isStrong": id != "poor"} for id in ranked]
    state = reader.in_module("state.js", "({ readState }) => readState()") | {
        "recent": ["first", "last"],
        "stocks": {name: {"ads": ads}},
        "sources": {"b": {"version": "1"}},
    }
    shown = reader.in_module("stock.js", "(m, given) => m.showable(...given)", [state, rules])
    assert [ad["id"] for ad in shown] == ["first", "last", "poor"]


def test_a_paused_ad_goes_as_soon_as_the_refill_finds_the_new_index(web, reader):
    tent, stove = {"id": "tent", "title": "Tent"}, {"id": "stove", "title": "Stove"}
    web.offer([tent | {"status": "active"}, stove | {"status": "paused"}])
    assert reader.show(slot := web.slot(web.other_url)) == ["Tent"]
    web.offer([tent | {"status": "paused"}, stove | {"status": "active"}])
    assert reader.show(slot) == ["Stove"]


def test_a_page_that_is_left_before_it_has_loaded_still_counts(web, reader):
    with web.other.hanging():
        picture = f'<img src="{web.other_url}{QUERY_PATH}">'
        script = '<script async src="/nearveil/slot.js"></script>'
        web.own_page = f"{script}{page_tag('A camera and a lens')}{picture}<nearveil-profile>"
        reader.tab.goto(f"{web.url}/own", wait_until="commit")
        reader.tab.get_by_text("still to be sorted").wait_for()
        assert reader.tab.evaluate("document.readyState") != "complete"
        assert web.values(reader.visit("/")) == ["cameras"] * 3


def test_every_page_of_every_reader_sends_the_same(web, reader, browser, reader_in):
    def traffic_of(reader, path="/"):
        web.broker.requests.clear()
        reader.visit(path)
        bodies.extend(body for _, body in web.broker.ciphertexts())
        return traffic(web.broker)

    bodies = []
    reader.visit("/")
    sent = [traffic_of(reader, path) for path in ("/", BREAD, HEALTH)]
    for control in "Block", "Remove", "Erase profile":
        reader.press("Why this ad?")
        reader.press(control, within="dialog")
        sent.append(traffic_of(reader))
    # Another browser altogether, with no shared workers, so that each page starts its own.
    with browser.new_context() as context:
        context.add_init_script("delete window.SharedWorker")
        web.site.requests.clear()
        (other := reader_in(context)).visit("/")
        other.wait_until(lambda: other.tab.evaluate(HAS_KEPT_PYTHON))
        assert [request for request in web.site.requests if request.target.endswith(".xz")]
        web.site.requests.clear()
        sent.append(traffic_of(other, CAMERAS))

    assert sent == [sent[0]] * len(sent)
    assert [request[:2] for request in sent[0]] == [("POST", QUERY_PATH)] * 2
    assert len(set(bodies)) == len(bodies)
    headers = dict(sent[0][0][2])
    assert b"cookie" not in headers
    assert headers.get(b"referer", b"").decode() in ("", f"{web.url}/")
    assert not [request for request in web.site.requests if request.target.endswith(".xz")]


HAS_KEPT_PYTHON = """async () =>
  (await caches.has("nearveil")) && (await (await caches.open("nearveil")).keys()).length"""


def test_slots_never_show_the_same_ad_and_alike_ones_share_a_request(web, reader):
    camera = page_tag("A camera and a lens")
    assert web.values(set(reader.show(camera + web.slot(k=2) * 2))) == ["cameras"] * 4
    assert [step for step, _ in web.broker.ciphertexts()].count("fetch") == 1
    unlike = web.slot(k=2) + web.slot(k=2, cap=9) + web.slot(web.other_url, k=2, timeout=20)
    web.other.app = web.sample
    for _ in range(2):
        assert len(set(reader.show(unlike))) == 6


def test_a_slot_reads_filters_as_python_does(web, reader):
    ads = [
        {"title": f"ad {n}", "price": f"{n}9.00 EUR", "type": f"{kind} > Sale", "at": {"s": "a;b"}}
        for n, kind in enumerate(["Shoes", "Hats", "Shoes", "Bags", "Shoes", "Shoes"])
    ]
    filters = {
        "type=Shoes; Bags; price>9; price<=49 EUR;": [2, 3, 4],
        '{"at.s": "a;b", "price": {"$lt": 20}}': [0, 1],
    }
    web.offer(ads, filters=["price", "type", "at.s"])
    for where, numbers in filters.items():
        titles = reader.show(web.slot(web.other_url, k=6, where=where))
        assert sorted(titles) == [f"ad {n}" for n in numbers]


def test_the_stock_obeys_dates_blocks_and_caps_with_no_broker(web, reader):
    soon = datetime.fromtimestamp(time.time() + HOUR, UTC).isoformat()
    ads = [{"title": name, "advertiser": name, "end": "2200-01-01"} for name in ("A", "B", "C")]
    web.offer([*ads, {"title": "Ending", "advertiser": "D", "end": soon}])
    slot = web.slot(web.other_url, k=4, cap=1)
    unseen = OUT_OF_VIEW + slot
    reader.show(unseen)
    with web.other.hanging():
        titles = reader.show(reader.later(2 * HOUR) + unseen, refilled=False)
        assert sorted(titles) == ["A", "B", "C"]  # and so no cap counts an ad that is out of view
        reader.tab.get_by_text("Why this ad?").first.dispatch_event("click")
        reader.press(f"Block {titles[0]}")
        expect(reader.tab.locator(".ad")).to_have_count(2)
        left = reader.show(slot, refilled=False)
        assert sorted(left) == sorted([*titles[1:], "Ending"])
        reader.wait_until_seen(3)
        assert reader.show(slot, refilled=False) == []
    reader.wait_for_refill()
    assert reader.show(slot) == []


def test_an_ad_that_is_yet_to_be_seen_gives_way_once_it_may_not_be_shown(web, reader):
    web.offer([{"title": "Tent"}, {"title": "Stove"}])
    slot = web.slot(web.other_url, cap=1)
    [first] = reader.show(OUT_OF_VIEW + slot)
    with web.other.hanging(), reader.second_tab() as second:
        assert second.show(slot, refilled=False) == [first]
        expect(reader.tab.locator(".ad .title")).to_have_text(list({"Tent", "Stove"} - {first}))
        assert second.titles() == [first]
    web.offer([{"id": "new", "title": "Lamp"}])
    assert reader.show(OUT_OF_VIEW + slot) == ["Lamp"]


@pytest.mark.parametrize("route", ["hilbert", "lsh"])
def test_a_returning_reader_gets_no_ad_of_a_replaced_index(web, reader, route):
    web.other.app = web.sample
    reader.show(page_tag("A camera and a lens") + web.slot(web.other_url))
    web.offer([{"title": f"New: {title}"} for title in list(web.ads)[:18:6]], route=route, lists=1)
    [title] = reader.show(reader.later(HOUR) + web.slot(web.other_url))
    assert title.startswith("New: Mirrorless camera")
    targets = [request.target for request in web.other.app.requests]
    assert targets[:3] == [HEALTH_PATH, QUERY_PATH, MANIFEST_PATH]


def test_save_data_loads_no_runtime_and_shows_the_fallback(web, reader):
    web.site.requests.clear()
    assert reader.show(f"{SAVING_DATA}{web.slot()}<nearveil-profile></nearveil-profile>") == []
    reader.press("Erase profile")
    assert reader.tab.get_by_text("House ad").is_visible()
    assert not web.broker.requests
    assert not [request for request in web.site.requests if "worker" in request.target]


def test_a_profile_from_before_the_vault_opens_whole_and_is_moved_into_it(web, reader):
    released = list((Path(__file__).parents[2] / "ads/frozen/profile-1.nvp").read_bytes())
    assert not reader.tab.evaluate(SWAP_PLAIN, released)
    reader.show(f"{SAVING_DATA}<nearveil-profile></nearveil-profile>")
    expect(reader.tab.locator(".profile p.note")).to_contain_text("still to be sorted")
    reader.visit("/")
    expect(reader.tab.locator("footer .share")).to_have_text("100% · 2 pages")
    expect(reader.listed("removals")).to_have_text(["An interest"])
    expect(reader.listed("blocked")).to_have_text(["acme"])
    assert not reader.tab.evaluate(SWAP_PLAIN, released)  # as a tab with the older slot would
    reader.press("Erase profile", within="footer")
    reader.tab.get_by_text("Erased.").wait_for()
    assert not reader.tab.evaluate(SWAP_PLAIN, released)


# Stores a plain profile, and says whether there was one.
SWAP_PLAIN = """(bytes) => new Promise((resolve) => {
  indexedDB.open("nearveil").onsuccess = ({ target: { result: database } }) => {
    const transaction = database.transaction("profile", "readwrite");
    const before = transaction.objectStore("profile").count("profile");
    transaction.objectStore("profile").put(new Uint8Array(bytes), "profile");
    transaction.oncomplete = () => (database.close(), resolve(before.result));
  };
})"""
