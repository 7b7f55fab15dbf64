"""A publisher's site, brokers on other origins, and a reader in a real browser."""

import asyncio
import csv
import socket
import time
from contextlib import ExitStack, contextmanager
from html import escape

import msgspec
import pytest
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response

from nearveil import Broker, Index
from nearveil.ads.reporting import NOTICE_PATH, Notice
from nearveil.counting.relay.store import split_reports
from nearveil.counting.sealing import Opener, new_key, public_key
from nearveil.demo.pages import SITE, site_pages
from nearveil.demo.watcher import Watcher
from nearveil.demo.web import StrictPolicy, publisher, sample_index
from nearveil.search.wire.http import QUERY_PATH
from nearveil.web.app import create_app
from nearveil.web.server import serving

PHONE = {"width": 340, "height": 700}
FORGET_READER = '({ transact }) => transact("profile", "readwrite", (store) => store.clear())'


class Standin:
    """A server whose application a test may swap, and whose queries it may hold back."""

    def __init__(self, app):
        self.app, self.is_holding = app, False

    async def __call__(self, scope, receive, send):
        while self.is_holding and scope.get("path") == QUERY_PATH:
            await asyncio.sleep(0.02)
        await self.app(scope, receive, send)

    @contextmanager
    def hanging(self):
        self.is_holding = True
        try:
            yield
        finally:
            self.is_holding = False


class Relay:
    """Serves a notice, and opens reports as the ledger would."""

    def __init__(self):
        self._key, self.events, self.status = new_key(), [], 204
        self.vouch([])

    def vouch(self, versions, **terms):
        self.notice = Notice(public_key(self._key), versions, **terms)

    async def __call__(self, scope, receive, send):
        if scope["path"].endswith(NOTICE_PATH):
            return await Response(msgspec.json.encode(self.notice))(scope, receive, send)
        body = await Request(scope, receive).body()
        if (status := self.status) == 204:
            self.events += map(Opener(self._key).open, split_reports(body))
        return await Response(status_code=status)(scope, receive, send)


class Web:
    """The demo's site and broker, a second broker, a relay, an advertiser, and a closed port."""

    def __init__(self, stack, slot_folder):
        with (SITE.parent / "ads.csv").open(encoding="utf-8") as file:
            self.ads = {ad["title"]: ad for ad in csv.DictReader(file)}
        self.honest, self.relay = Broker(sample_index()), Relay()
        self.sample = create_app(self.honest)
        self.first, self.other = Standin(self.sample), Standin(self.sample)
        self.broker, self.advertiser = Watcher(self.first), Watcher(HTMLResponse("The shop"))
        self.broker_url, self.other_url, self.advertiser_url = (
            stack.enter_context(serving(app)) for app in (self.broker, self.other, self.advertiser)
        )
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self.closed_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        self.own_page = ""
        self._demo = StrictPolicy(publisher(site_pages(self.broker_url), slot_folder, self.broker))
        self.client_folder = next(slot_folder.glob("client-*")).name
        self._worker = slot_folder / "slot-worker.js"
        self.site = Watcher(self._site)
        self.url = stack.enter_context(serving(self.site))

    async def _site(self, scope, receive, send):
        # A test's own page has no policy, so that only the slot stands in an ad's way.
        if scope["path"] == "/own":
            await HTMLResponse(self.own_page)(scope, receive, send)
        elif scope["path"].endswith(self._worker.name):  # as the manual says to serve it
            worker = FileResponse(self._worker, headers={"Cache-Control": "no-cache"})
            await StrictPolicy(worker)(scope, receive, send)
        elif scope["path"].startswith("/relay/"):
            await self.relay(scope, receive, send)
        else:
            await self._demo(scope, receive, send)

    def slot(self, broker=None, **attributes):
        listed = " ".join(f'{name}="{escape(str(value))}"' for name, value in attributes.items())
        broker = broker or self.broker_url
        return f'<nearveil-slot broker="{broker}" {listed}><p>House ad</p></nearveil-slot>'

    def offer(self, ads, **options):
        """Have the second broker serve these ads, and return their index."""
        index = Index.build(ads, **options)
        self.other.app = Watcher(create_app(Broker(index)))
        return index

    def values(self, titles, field="category"):
        return [self.ads[title][field] for title in titles]


class Reader:
    """One tab."""

    def __init__(self, web, context):
        context.set_default_timeout(60_000)
        self.web, self.context, self.tab = web, context, context.new_page()
        self.errors, self.warnings, self._pressed_at = [], [], 0
        self.tab.set_viewport_size(PHONE)
        self.tab.on("pageerror", lambda error: self.errors.append(error))
        self.tab.on("console", lambda line: self.warnings.append(line.text))

    @contextmanager
    def second_tab(self):
        second = Reader(self.web, self.context)
        with second.tab:
            yield second
        self.tab.bring_to_front()

    def visit(self, path, *, refilled=True):
        """Open a page, wait for its slots, and return the titles of the ads that it showed."""
        self.tab.goto(self.web.url + path)
        self._pressed_at = 0
        self.wait_until_none('nearveil-slot:not([state="ready"], [state="failed"])')
        if refilled:
            self.wait_for_refill()
        return self.titles()

    def show(self, body, **options):
        """Visit a page of the test's own."""
        script = '<script async src="/nearveil/slot.js"></script>'
        self.web.own_page = f'<!doctype html><meta charset="utf-8"><body>{body}{script}'
        return self.visit("/own", **options)

    def later(self, seconds):
        """A script that sets a page's clock ahead."""
        return f"<script>const now = Date.now; Date.now = () => now() + {seconds}e3</script>"

    def wait_for_refill(self):
        self.wait_until_none("nearveil-slot:has(.place):not([refill])")

    def wait_until_none(self, selector):
        self.tab.locator(selector).first.wait_for(state="detached")

    def wait_until(self, condition):
        for _ in range(1_200):
            if condition():
                return
            self.tab.wait_for_timeout(50)
        raise TimeoutError

    def titles(self):
        return self.tab.locator(".ad .title").all_text_contents()

    def press(self, name, within="body"):
        """Click a button, late enough that it is no double click."""
        self.tab.wait_for_timeout(max(self._pressed_at + 0.5 - time.monotonic(), 0) * 1000)
        self.tab.locator(within).get_by_role("button", name=name).first.click()
        self._pressed_at = time.monotonic()

    def in_module(self, name, function, argument=None):
        """Call a JavaScript function with one of the slot's modules and an argument."""
        module = f'await import("/nearveil/{self.web.client_folder}/{name}")'
        return self.tab.evaluate(f"async (given) => ({function})({module}, given)", argument)

    def wait_until_seen(self, count):
        """Wait until so many views of ads have been stored."""
        seen = "async ({ readState }) => (await readState()).recent.length"
        self.wait_until(lambda: self.in_module("state.js", seen) >= count)

    def listed(self, kind):
        return self.tab.locator(f"footer .{kind} .label")


@pytest.fixture(scope="package")
def web(slot_folder):
    with ExitStack() as stack:
        yield Web(stack, slot_folder)


@pytest.fixture(scope="module")
def returning(web, context):
    """A tab whose browser keeps Python from test to test, since its first start takes seconds."""
    context.add_cookies([{"name": "session", "value": "secret", "url": web.url}])
    reader = Reader(web, context)
    with reader.tab:
        yield reader


@pytest.fixture
def reader(web, returning):
    """A reader who has read nothing, and has no stock. No script may fail."""
    # A tab that a failed test left open would hide this one, and a hidden slot waits for ever.
    for stray in set(returning.context.pages) - {returning.tab}:
        stray.close()
    returning.tab.bring_to_front()
    returning.show("")
    returning.in_module("storage.js", FORGET_READER)
    for log in returning.errors, returning.warnings, web.relay.events, web.broker.requests:
        log.clear()
    web.relay.status = 204
    yield returning
    print(*returning.warnings, sep="\n")  # shown if the test fails
    assert not returning.errors


@pytest.fixture
def reader_in(web):
    """Opens a tab in another browser context."""
    return lambda context: Reader(web, context)
