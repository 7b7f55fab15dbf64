"""The slot in a real browser, against real brokers on other origins."""

import asyncio
import base64
import csv
import io
import shutil
import socket
import time
from contextlib import ExitStack
from html import escape
from types import SimpleNamespace

import pytest
from matplotlib.image import imsave
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from nearveil import Broker, Index, page_tag
from nearveil.demo.pages import SITE, site_pages
from nearveil.demo.watcher import Watcher
from nearveil.demo.web import StrictPolicy, publisher, sample_index
from nearveil.search.wire import messages
from nearveil.search.wire.http import MANIFEST_PATH, QUERY_PATH
from nearveil.web.app import create_app
from nearveil.web.server import serving

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.xdist_group("browser")

with (SITE.parent / "ads.csv").open(encoding="utf-8") as file:
    ADS = {ad["title"]: ad for ad in csv.DictReader(file)}
CAMERAS, BREAD, PASTA = "/hour-before-sunset", "/loaf-with-a-crust", "/fresh-pasta"
HEALTH = "/sleeping-with-migraine"
PHONE = {"width": 340, "height": 700}


class Standin:
    """A server whose application a test may swap."""

    def __init__(self):
        self.app = Response(status_code=503)

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@pytest.fixture(scope="module")
def web(slot_folder):
    """The demo's site and broker, a second broker, an advertiser, and a port that refuses."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with ExitStack() as stack:
        web = SimpleNamespace(honest=Broker(sample_index()), other=Standin(), html="")
        web.sample = create_app(web.honest)
        web.broker, web.advertiser = Watcher(web.sample), Watcher(HTMLResponse("The shop"))
        web.broker_url, web.other_url, web.advertiser_url = (
            stack.enter_context(serving(app)) for app in (web.broker, web.other, web.advertiser)
        )
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        web.closed_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        demo = publisher(site_pages(web.broker_url), slot_folder, web.broker)
        strict = StrictPolicy(demo)

        async def site(scope, receive, send):
            # A test's own page has no policy, so that only the slot stands in an ad's way.
            app = HTMLResponse(web.html) if scope["path"] == "/own" else strict
            await app(scope, receive, send)

        web.site = Watcher(site)
        web.url = stack.enter_context(serving(web.site))
        driver = stack.enter_context(playwright.sync_playwright())
        # Optimising Python's WebAssembly takes longer than these tests would gain from it.
        flags = ["--js-flags=--no-wasm-dynamic-tiering --no-wasm-tier-up"]
        web.browser = driver.chromium.launch(executable_path=chromium, args=flags)
        stack.callback(web.browser.close)
        web.context = web.browser.new_context(base_url=web.url, viewport=PHONE)
        web.context.set_default_timeout(90_000)
        expect.set_options(timeout=60_000)
        web.context.add_cookies([{"name": "session", "value": "secret", "url": web.url}])
        web.tab, web.errors, web.warnings = web.context.new_page(), [], []
        web.tab.on("pageerror", lambda error: web.errors.append(error))
        web.tab.on("console", lambda line: web.warnings.append(line.text))
        yield web


@pytest.fixture
def tab(web):
    """The reader's tab. It ends with no script having failed."""
    web.errors.clear()
    web.warnings.clear()
    yield web.tab
    print(*web.warnings, sep="\n")  # shown if the test fails
    assert not web.errors


@pytest.fixture
def no_profile(web, tab):
    show(web, tab, "<nearveil-profile></nearveil-profile>")
    tab.get_by_text("Opening your profile").wait_for(state="detached")
    erase(tab)


def visit(tab, path):
    """Open a page, wait for its slots, and return the titles of its ads."""
    tab.goto(path)
    expect(tab.locator('nearveil-slot:not([state="ready"], [state="failed"])')).to_have_count(0)
    return tab.locator(".ad .title").all_text_contents()


def show(web, tab, body):
    web.html = f'<!doctype html><script async src="/nearveil/slot.js"></script>{body}'
    return visit(tab, "/own")


def erase(tab):
    tab.get_by_role("button", name="Erase profile").click()
    tab.get_by_text("Erased.").wait_for()


def slot(broker, **attributes):
    listed = " ".join(f'{name}="{escape(str(value))}"' for name, value in attributes.items())
    return f'<nearveil-slot broker="{broker}" {listed}><p>House ad</p></nearveil-slot>'


def values(titles, field="category"):
    return [ADS[title][field] for title in titles]


def interests(tab):
    return tab.locator("footer .interests .label")


def traffic(watcher):
    return [(r.method, r.target, sorted(r.headers), len(r.body)) for r in watcher.requests]


def test_the_ads_follow_the_reading(web, tab, no_profile):
    assert len(visit(tab, "/")) == 3
    assert values(visit(tab, CAMERAS)) == ["cameras"] * 3
    assert set(values(visit(tab, BREAD))) == {"cameras", "cooking"}
    assert set(values(visit(tab, HEALTH))) == {"cameras", "cooking"}
    expect(interests(tab)).to_have_text(
        ["Baking bread with a proper crust", "Portrait photography with one lens"]
    )
    expect(tab.locator(".ad img")).to_have_count(3)
    seen = web.broker.ciphertexts()[-2:]
    expect(tab.locator("#seen figure")).to_have_text(
        [f"{step} {len(body):,} bytes{body[:16].hex(' ')}" for step, body in seen]
    )
    assert tab.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_different_readers_send_the_same_urls_headers_and_sizes(web, tab, no_profile):
    def traffic_of(tab, path="/"):
        web.broker.requests.clear()
        titles = visit(tab, path)
        bodies = [body for _, body in web.broker.ciphertexts()]
        return SimpleNamespace(titles=titles, traffic=traffic(web.broker), bodies=bodies)

    nobody = traffic_of(tab)
    visit(tab, BREAD)
    visit(tab, PASTA)
    tab.get_by_text("Why this ad?").first.click()
    tab.get_by_role("button", name="Block").click()
    tab.locator("footer .blocked").wait_for()
    cook, cook_again = traffic_of(tab), traffic_of(tab)
    # Another browser altogether, with no shared workers, so that each page starts its own.
    with web.browser.new_context(base_url=web.url, viewport=PHONE) as context:
        context.set_default_timeout(90_000)
        context.add_init_script("delete window.SharedWorker")
        web.site.requests.clear()
        visit(other := context.new_page(), "/")
        while not other.evaluate(HAS_KEPT_PYTHON):
            time.sleep(0.1)
        first_load = list(web.site.requests)
        web.site.requests.clear()
        photographer = traffic_of(other, CAMERAS)

    assert set(values(cook.titles)) == {"cooking"}
    assert set(values(photographer.titles)) == {"cameras"}
    assert nobody.traffic == cook.traffic == photographer.traffic
    assert [request[:2] for request in cook.traffic] == [("POST", QUERY_PATH)] * 2
    assert not set(cook.bodies) & set(cook_again.bodies)
    headers = dict(cook.traffic[0][2])
    assert b"cookie" not in headers
    assert headers.get(b"referer", b"").decode() in ("", f"{web.url}/")
    archives = [r.target.rpartition("/")[2] for r in first_load if r.target.endswith(".xz")]
    assert sorted(archives) == ["nearveil.xz", "python.xz"]
    assert not [request for request in web.site.requests if request.target.endswith(".xz")]


HAS_KEPT_PYTHON = """() => new Promise((resolve) => {
  indexedDB.open("nearveil").onsuccess = ({ target: { result: database } }) => {
    const request = database.transaction("downloads").objectStore("downloads").count("python");
    request.onsuccess = () => (database.close(), resolve(request.result));
  };
})"""


def test_a_reader_sees_why_and_changes_the_profile_unseen(web, tab, no_profile):
    visit(tab, BREAD)
    first, *_ = titles = visit(tab, CAMERAS)
    web.broker.requests.clear()
    tab.get_by_text("Why this ad?").first.click()
    read = {"cameras": "Portrait photography", "cooking": "Baking bread"}[ADS[first]["category"]]
    expect(tab.locator("dialog")).to_contain_text(f'You read "{read}')
    blocked = ADS[first]["advertiser"]
    tab.get_by_role("button", name=f"Block {blocked}").click()
    left = [title for title in titles if ADS[title]["advertiser"] != blocked]
    expect(tab.locator(".ad .title")).to_have_text(left)
    tab.locator("footer").get_by_role("button", name="Remove Baking bread").click()
    expect(interests(tab)).to_have_text(["Portrait photography with one lens"])
    assert not web.broker.requests

    later = visit(tab, PASTA)  # like the removed interest, so it adds nothing
    assert values(later) == ["cameras"] * 3
    assert blocked not in values(later, "advertiser")
    with web.context.new_page() as second:
        show(web, second, "<nearveil-profile></nearveil-profile>")
        erase(second)
    expect(tab.locator(".device")).to_contain_text("No interests yet")
    expect(tab.locator(".blocked")).to_have_count(0)


def test_slots_share_a_request_and_keep_their_rules(web, tab, no_profile):
    visit(tab, CAMERAS)
    web.broker.requests.clear()
    titles = show(web, tab, slot(web.broker_url, k=2) * 2)
    assert values(set(titles)) == ["cameras"] * 4
    assert len(web.broker.ciphertexts()) == 2

    titles = show(web, tab, slot(web.broker_url, k=5, where="country=de; category!=cameras"))
    assert values(titles, "country") == ["DE"] * 5
    assert "cameras" not in values(titles)
    for where in "category!=cameras,outdoors", '{"category": {"$nin": ["cameras", "outdoors"]}}':
        titles = show(web, tab, slot(web.broker_url, k=5, where=where))
        assert len(titles) == 5
        assert not {"cameras", "outdoors"} & {*values(titles)}
    once, twice = (show(web, tab, slot(web.broker_url, k=3, cap=1)) for _ in range(2))
    assert len({*once, *twice}) == 6


def test_a_slot_reads_ranges_paths_and_semicolons_as_python_does(web, tab):
    ads = [
        {
            "title": f"ad {n}",
            "price": f"{n}9.00 EUR",
            "type": f"{kind} > Sale",
            "at": {"shop": "a;b"},
        }
        for n, kind in enumerate(["Shoes", "Hats", "Shoes", "Bags", "Shoes", "Shoes"])
    ]
    filters = {
        "type=Shoes; Bags; price>9; price<=49 EUR;": [2, 3, 4],
        '{"at.shop": "a;b", "price": {"$lt": 20}}': [0, 1],
    }
    web.other.app = create_app(Broker(Index.build(ads, filters=["price", "type", "at.shop"])))
    for where, numbers in filters.items():
        titles = show(web, tab, slot(web.other_url, k=6, where=where))
        assert sorted(titles) == [f"ad {n}" for n in numbers]


def picture(side):
    imsave(file := io.BytesIO(), [[0] * side], format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def test_hostile_ads_stay_text_and_send_nothing_until_a_click(web, tab):
    shop = web.advertiser_url
    markup = f'<img src="{shop}/img" onerror="window.ran=1"><script>window.ran=1</script>'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{shop}/svg"/></svg>'
    links = ["javascript:window.ran=1", " JaVa\tScript:window.ran=1", "data:text/html,x", "/own"]
    pictures = [f"{shop}/pixel.png", f"data:image/svg+xml,{svg}", picture(5_000), "javascript:1"]
    ads = [
        {"title": f"{markup} {n}", "description": markup, "price": markup, "advertiser": markup}
        | {"link": link, "picture": source}
        for n, (link, source) in enumerate(zip(links, pictures, strict=True))
    ]
    ads.append(ads[0] | {"title": "Honest", "link": f"{shop}/landing", "picture": picture(8)})
    web.other.app = create_app(Broker(Index.build(ads)))
    web.advertiser.requests.clear()

    titles = show(web, tab, slot(web.other_url, k=5))
    assert sorted(titles) == sorted(ad["title"] for ad in ads)
    expect(tab.locator(".ad img")).to_have_count(1)
    for place in range(5):
        tab.locator(".ad").nth(place).hover()
        tab.get_by_text("Why this ad?").nth(place).click()
        expect(tab.locator("dialog")).to_contain_text(f"Block {markup}")
        tab.keyboard.press("Escape")
        if titles[place] != "Honest":
            tab.locator(".ad .title").nth(place).click()
    assert tab.evaluate("window.ran") is None
    assert tab.locator("nearveil-slot [href], nearveil-slot script").count() == 0
    assert tab.locator("nearveil-slot a").all_text_contents() == ["Honest"]
    assert tab.locator("nearveil-slot img").evaluate("image => image.naturalWidth") == 8
    assert not web.advertiser.requests

    for follow in tab.get_by_role("link").press, lambda _: tab.get_by_role("link").click():
        with web.context.expect_page() as opened:
            follow("Enter")
        with opened.value as landing:
            landing.wait_for_url(f"{shop}/landing")
            assert landing.evaluate("[document.referrer, window.opener]") == ["", None]


async def hanging(scope, receive, send):
    while (await receive())["type"] != "http.disconnect":
        pass


def answering(body, status=200):
    return Response(body, status, {"Access-Control-Allow-Origin": "*"})


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (None, "no answer from the broker"),
        (hanging, "no answer from the broker"),
        (Response(b"not for this origin"), "--allow-origin"),
        (answering(b"", 503), "status 503"),
        (answering(b"<html>"), "malformed"),
    ],
    ids=["refused", "hanging", "no CORS", "503", "not a broker"],
)
def test_a_broker_that_is_down_leaves_the_page_whole(web, tab, trouble, message):
    web.other.app = trouble
    down = slot(f"{web.other_url}/down" if trouble else web.closed_url, timeout=1)
    button = "<button onclick=\"this.textContent = 'Pressed'\">Press</button>"
    titles = show(web, tab, f"<h1>The story</h1>{down}{button}{slot(web.broker_url)}")
    tab.get_by_text("Press").click()
    assert tab.inner_text("body").split() == ["The", "story", "House", "ad", "Pressed"]
    assert len(titles) == 1  # from the broker that is up
    assert any(message in warning for warning in web.warnings)


def test_the_page_works_and_keeps_its_layout_while_the_slot_waits(web, tab):
    released = []

    async def waiting(scope, receive, send):
        while not released:
            await asyncio.sleep(0.02)
        await web.sample(scope, receive, send)

    web.other.app = waiting
    web.html = f"""<script async src="/nearveil/slot.js"></script>
        {slot(web.other_url, k=3, timeout=60)}<input>"""
    tab.goto("/own")
    expect(tab.locator("nearveil-slot")).to_have_attribute("state", "loading")
    tab.locator("input").press_sequentially("typed")
    before = tab.locator("input").bounding_box()
    assert tab.locator("input").input_value() == "typed"
    assert tab.get_attribute("nearveil-slot", "state") == "loading"
    released.append(True)
    expect(tab.locator(".ad")).to_have_count(3)
    assert tab.locator("input").bounding_box() == before


@pytest.mark.parametrize(
    ("length", "state"),
    [(1, "ready"), (9, "failed")],
    ids=["damaged records are not reacted to", "long replies are refused"],
)
def test_a_cheating_broker(web, tab, length, state):
    async def cheating(scope, receive, send):
        if body := await Request(scope, receive).body():
            reply = messages.decode(web.honest.answer(body), messages.Reply)
            if messages.decode(body, messages.Request).step == "fetch":
                reply = messages.Reply(reply.answers, memoryview(bytes(len(reply.body) * length)))
        content = messages.encode(reply) if body else web.honest.manifest()
        await answering(content)(scope, receive, send)

    web.other.app = cheating
    assert show(web, tab, slot(f"{web.other_url}/cheating")) == []
    assert tab.get_attribute("nearveil-slot", "state") == state
    assert tab.get_by_text("House ad").is_visible() == (state == "failed")
    assert ("longer than" in " ".join(web.warnings)) == (state == "failed")


def test_a_record_that_would_overflow_the_stack_is_not_reacted_to(web, tab, monkeypatch):
    text, nested = "x" * 9_000, b"[0," + b"[" * 9_000 + b"]" * 9_001 + b"\n"
    with monkeypatch.context() as patch:
        patch.setattr("nearveil.search.indexing.packing.json_lines", lambda *_: [nested])
        web.other.app = create_app(Broker(Index.build([{"title": "tent", "note": text}])))
    titles = show(web, tab, slot(web.other_url) + slot(web.broker_url))
    assert len(titles) == 1  # the second slot's request still goes
    assert tab.locator('nearveil-slot[state="ready"]').count() == 2


@pytest.mark.parametrize("route", ["hilbert", "lsh"])
def test_the_slot_follows_a_broker_to_a_new_index_of_another_route(web, tab, no_profile, route):
    web.other.app = web.sample
    show(web, tab, page_tag("A camera and a lens") + slot(web.other_url))
    index = Index.build([{"title": title} for title in list(ADS)[:18:6]], route=route, lists=1)
    web.other.app = watcher = Watcher(create_app(Broker(index)))
    assert values(show(web, tab, slot(web.other_url))) == ["cameras"]
    assert [request.target for request in watcher.requests][:2] == [QUERY_PATH, MANIFEST_PATH]


def test_mistakes_in_a_page_are_named_in_the_console(web, tab):
    mistakes = {
        slot(web.url): "could read the profile",
        slot("ads.example"): "needs an address",
        slot(web.broker_url, k="three"): 'k="three" is not a whole number',
        slot(web.broker_url, where="colour=red"): "--filter colour",
        '<meta name="nearveil-page" content="?">': "tag is damaged",
    }
    assert len(show(web, tab, "".join(mistakes) + slot(web.broker_url))) == 1
    assert [text for text in mistakes.values() if text not in " ".join(web.warnings)] == []
