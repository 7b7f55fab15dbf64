"""From a Merchant feed, through real servers and two readers in a real browser, to an invoice."""

import json
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image
from starlette.routing import Mount, Router
from starlette.staticfiles import StaticFiles

from nearveil.cli import main
from nearveil.demo.watcher import Watcher
from nearveil.web.server import serving

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.xdist_group("browser")

# Each title has its campaign, its bid, and the colour of its picture.
ITEMS = {
    "Camping tent for two": ("Outdoors", "cpc", "0.47", (200, 40, 40)),
    "Camping stove": ("Outdoors", "cpm", "2.31", (40, 200, 40)),
    "Sleeping bag for camping": ("Outdoors", "cpc", "0.53", (40, 40, 200)),
    "Tent and sleeping bag for camping": ("Outdoors", "cpm", "9.00", (40, 40, 40)),
    "Bread flour": ("Baking", "cpm", "2.57", (200, 200, 40)),
    "Sourdough bread starter": ("Baking", "cpm", "2.09", (200, 40, 200)),
    "Bread baking tin": ("Baking", "cpc", "0.41", (40, 200, 200)),
}
SOLD_OUT = "Tent and sleeping bag for camping"  # the best match, with the highest bid
# What each reader reads, the campaign that suits it, and the ad that the reader clicks.
READERS = [
    (["Camping in a tent", "A sleeping bag for camping"], "Outdoors", "Camping tent for two"),
    (["Baking sourdough bread", "Which flour for bread"], "Baking", "Bread flour"),
]
PLACES = 3
REPORTS = sum(PLACES * len(articles) + 1 for articles, _, _ in READERS)


def slug(title):
    return title.lower().replace(" ", "-")


def nearveil(line):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 0, f"{result.output}{result.exception!r}"
    return result.stdout


def from_ledger(command):
    lines = nearveil(f"ledger {command} --ledger ads.db --json").splitlines()
    return [json.loads(line, parse_float=Decimal) for line in lines]


def start_servers(stack, *lines):
    """Run each command in a process of its own, and return their URLs."""
    servers = []
    for line in lines:
        command = [sys.executable, "-m", "nearveil", *line.split(), "--port", "0"]
        servers.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.enter_context(servers[-1])
        stack.callback(servers[-1].kill)
    said = [server.stderr.readline() for server in servers]
    assert all(" at http" in line for line in said), said
    return [re.search(r" at (http\S+)", line)[1] for line in said]


def write_shop(url):
    """Write a picture and a landing page for each item, and the feed that names them."""
    items = []
    for title, (campaign, bid_type, bid, colour) in ITEMS.items():
        name = slug(title)
        Image.new("RGB", (1200, 1200), colour).save(f"shop/{name}.jpg")
        Path(f"shop/{name}.html").write_text(f"<h1>Buy: {title}</h1>")
        items.append(
            f"""<item><g:id>{name}</g:id><title>{title}</title><link>{url}/{name}.html</link>
            <g:image_link>{url}/{name}.jpg</g:image_link><g:price>25.00 EUR</g:price>
            <g:availability>{"out_of_stock" if title == SOLD_OUT else "in_stock"}</g:availability>
            <c:advertiser>Acme</c:advertiser><c:campaign>{campaign}</c:campaign>
            <c:{bid_type}>{bid} EUR</c:{bid_type}></item>"""
        )
    Path("feed.xml").write_text(
        f"""<?xml version="1.0"?><rss version="2.0" xmlns:g="http://base.google.com/ns/1.0"
        xmlns:c="http://base.google.com/cns/1.0"><channel><title>Acme</title>{"".join(items)}
        </channel></rss>"""
    )


def write_site(broker, relay):
    for title in (title for articles, _, _ in READERS for title in articles):
        Path(f"site/{slug(title)}.html").write_text(
            f"""<!doctype html><html lang="en"><head><title>{title}</title>
            <script async src="/nearveil/slot.js"></script></head><body>
            <nearveil-slot broker="{broker}" relay="{relay}" k="{PLACES}" timeout="60">
            </nearveil-slot></body></html>"""
        )
    nearveil("tag site --write")


def look_at(tab):
    """The title of each ad on the screen, whose picture must have its item's colour."""
    expect(tab.locator(".ad img")).to_have_count(PLACES)
    titles = tab.locator(".ad .title").all_text_contents()
    screen = Image.open(BytesIO(tab.screenshot())).convert("RGB")
    for title, picture in zip(titles, tab.locator(".ad img").all(), strict=True):
        box = picture.bounding_box()
        middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        assert screen.getpixel(middle) == pytest.approx(ITEMS[title][3], abs=8)
    return titles


def until(condition, pause=time.sleep):
    for _ in range(1_200):
        if condition():
            return
        pause(0.05)
    raise TimeoutError


def browse(context, site, articles, choice):
    """Read each article until its ads count as seen, click one ad, and return all that showed."""
    tab, shown, answers = context.new_page(), [], []
    tab.on(
        "response", lambda reply: reply.url.endswith("/reports") and answers.append(reply.status)
    )

    def until_reported(count):
        until(lambda: len(answers) >= count, lambda seconds: tab.wait_for_timeout(seconds * 1000))
        assert answers == [204] * count

    for article in articles:
        tab.goto(f"{site}/{slug(article)}.html")
        shown += look_at(tab)
        until_reported(len(shown))
    with context.expect_page() as opened:
        tab.get_by_role("link", name=choice).click()
    expect(opened.value.locator("h1")).to_have_text(f"Buy: {choice}")
    until_reported(len(shown) + 1)
    return shown


@pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package")
def test_the_invoice_is_for_what_was_on_the_screens(
    slot_folder, open_profile, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for folder in "shop", "site":
        Path(folder).mkdir()
    shop, views, clicks = Watcher(StaticFiles(directory="shop")), Counter(), Counter()
    files = [("/nearveil", slot_folder), ("/", "site")]
    pages = Router([Mount(path, StaticFiles(directory=folder)) for path, folder in files])
    with ExitStack() as stack:
        write_shop(stack.enter_context(serving(shop)))
        nearveil("build feed.xml --out ads.nv --pictures --pictures-from private")
        shop.requests.clear()
        Path("token").write_text(nearveil("ledger add-publisher news.example --ledger ads.db"))
        broker, ledger = start_servers(stack, "serve ads.nv", "ledger serve ads.nv --ledger ads.db")
        parties = f"--broker {broker} --ledger {ledger} --token-file token"
        [relay] = start_servers(stack, f"relay {parties} --store relay.db --batch {REPORTS // 2}")
        write_site(broker, relay)
        site = stack.enter_context(serving(pages))

        for articles, campaign, choice in READERS:
            with open_profile(tmp_path / campaign) as context:
                shown = browse(context, site, articles, choice)
            assert {ITEMS[title][0] for title in shown} == {campaign}
            views.update(shown)
            clicks[choice] += 1
        until(lambda: from_ledger("publishers")[0]["counted"] >= REPORTS)

    assert set(views) == set(ITEMS) - {SOLD_OUT}
    # Readers fetched no picture from the shop, which heard only of their clicks.
    heard = [request.target for request in shop.requests if request.target != "/favicon.ico"]
    assert heard == [f"/{slug(title)}.html" for title in clicks]

    invoice, owed = {}, Counter()
    for title, count in views.items():
        campaign, bid_type, bid, _ = ITEMS[title]
        spend = Decimal(bid) * (clicks[title] if bid_type == "cpc" else Decimal(count) / 1000)
        invoice[title] = count, clicks[title], spend, "EUR"
        owed[campaign] += spend
    assert invoice == {
        line["title"]: (
            line["impressions"],
            line["clicks"],
            Decimal(line["spend"]),
            line["currency"],
        )
        for line in from_ledger("report --by ad")
    }
    by_campaign = from_ledger("report --by campaign")
    assert dict(owed) == {line["campaign"]: Decimal(line["spend"]) for line in by_campaign}
