"""What a slot tells its publisher's relay, in Chromium and in Firefox."""

from collections import Counter

import pytest

from nearveil import Client
from nearveil.ads.reporting import REPORT_BYTES, REPORTS_PATH, Kind, ad_key

pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.xdist_group("browser")
in_chromium = pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package")


@pytest.fixture
def index(web):
    link = f"{web.advertiser_url}/landing"
    ads = [
        {"id": name, "title": name, "advertiser": name, "campaign": name, "link": link, "cpm": 2}
        for name in ("Tent", "Stove")
    ]
    index = web.offer(ads)
    web.relay.vouch([index.version])
    return index


def test_each_place_reports_once_when_it_is_seen_and_a_click_once(web, reader, index):
    def told(count):
        reader.wait_until(lambda: len(web.relay.events) >= count)
        return Counter((event.kind, event.ad) for event in web.relay.events)

    web.site.requests.clear()
    slot = web.slot(web.other_url, k=3, relay="/relay")
    # Only a third of the first place is in view.
    kept, blocked = reader.show(f'<div style="height: calc(100vh - 60px)"></div>{slot}')
    reader.tab.get_by_text("Why this ad?").last.dispatch_event("click")
    reader.press("Block")
    reader.tab.wait_for_timeout(1_200)
    assert web.relay.events == []

    reader.tab.locator(".place").last.scroll_into_view_if_needed()
    seen = {(Kind.IMPRESSION, ad_key(kept)): 1, (Kind.BLANK, bytes(16)): 2}
    assert told(3) == seen
    for _ in range(2):
        with reader.context.expect_page() as opened:
            reader.tab.get_by_role("link").click()
        opened.value.close()
        reader.tab.wait_for_timeout(600)
    assert told(4) == seen | {(Kind.CLICK, ad_key(kept)): 1}
    assert blocked != kept
    assert {event.version.hex() for event in web.relay.events} == {index.version}
    assert len({event.nonce for event in web.relay.events}) == 4
    posts = [request for request in web.site.requests if request.target.endswith(REPORTS_PATH)]
    [(headers, size)] = {(tuple(sorted(post.headers)), len(post.body)) for post in posts}
    assert size == REPORT_BYTES
    assert not {b"cookie", b"referer"} & dict(headers).keys()


@in_chromium
def test_a_refused_report_goes_with_the_next_page_unless_its_index_is_gone(web, reader, index):
    def refused():
        web.relay.status = 503
        reader.warnings.clear()
        titles = reader.show(slot)
        reader.wait_until(lambda: " ".join(reader.warnings).count("did not accept") == 2)
        web.relay.status = 204
        return titles

    def settle():
        reader.show(f'<div style="height: 200vh"></div>{slot}')  # nothing is seen on this page
        reader.wait_until(lambda: not reader.in_module("storage.js", COUNT_UNSENT))

    slot = web.slot(web.other_url, k=2, relay="/relay")
    titles = refused()
    settle()
    assert sorted(event.ad for event in web.relay.events) == sorted(map(ad_key, titles))
    refused()
    web.relay.vouch([web.offer([{"title": "Lamp"}]).version])
    settle()
    assert len(web.relay.events) == 2


COUNT_UNSENT = """({ transact }) =>
  transact("profile", "readonly", (store) => store.count(IDBKeyRange.lowerBound([])))"""


@in_chromium
def test_a_paused_ad_goes_without_the_broker_and_is_not_billed(web, reader, index):
    slot = web.slot(web.other_url, relay="/relay")
    reader.show(f'<div style="height: 200vh"></div>{slot}')
    web.relay.vouch(["0" * 32, index.version])
    with web.other.hanging():
        reader.show(slot, refilled=False)
        reader.wait_until_none(".ad")
    reader.wait_until(lambda: web.relay.events)
    assert [event.kind for event in web.relay.events] == [Kind.BLANK]


@in_chromium
@pytest.mark.parametrize("status", [204, 503])
def test_the_ad_that_replaces_a_withdrawn_one_is_billed(web, reader, index, status):
    slot = web.slot(web.other_url, relay="/relay")
    out_of_view = f'<div style="height: 200vh"></div>{slot}'
    reader.show(out_of_view)
    web.relay.vouch([web.offer([{"id": "Lamp", "title": "Lamp"}]).version])
    web.relay.status = status
    assert reader.show(slot) == ["Lamp"]
    reader.wait_until(lambda: web.relay.events or "did not accept" in " ".join(reader.warnings))
    web.relay.status = 204
    reader.show(out_of_view)
    reader.wait_until(lambda: not reader.in_module("storage.js", COUNT_UNSENT))
    assert {event.ad for event in web.relay.events} == {ad_key("Lamp")}
    assert len({event.nonce for event in web.relay.events}) == 1


@in_chromium
def test_the_notice_rules_the_stock_and_the_manifest(web, reader, index):
    slot = web.slot(web.other_url, k=2, relay="/relay")
    assert len(reader.show(slot)) == 2
    codes = {hit.id: hit.terms["campaign"] for hit in Client(web.other_url).search("tent", k=2)}
    web.relay.vouch([index.version], pacing={codes["Tent"]: 0})
    with web.other.hanging():
        assert reader.show(reader.later(600) + slot, refilled=False) == ["Stove"]
    reader.wait_for_refill()

    web.relay.vouch(["0" * 32])
    web.other.app.requests.clear()
    assert reader.show(reader.later(1_200) + slot) == []
    assert "does not vouch" in " ".join(reader.warnings)
    assert [request.method for request in web.other.app.requests] == ["GET"]
