"""How ads look, whatever their records hold."""

import base64
import io
import json

import pytest
from matplotlib.image import imsave
from PIL import Image

from nearveil import page_tag

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package"),
]


def picture(side):
    imsave(file := io.BytesIO(), [[0] * side], format="png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def parts(web, reader, ads, part):
    """Show each record, and return the text of one part of its card."""
    titled = [{"title": f"Ad {n}", "price": ""} | ad for n, ad in enumerate(ads)]
    columns = dict.fromkeys(name for ad in titled for name in ad)
    web.offer([columns | ad for ad in titled])
    reader.show(web.slot(web.other_url, k=len(ads)))
    cards = [reader.tab.locator(f'.ad:has(.title:text-is("Ad {n}"))') for n in range(len(ads))]
    return [card.locator(part).all_text_contents() for card in cards]


def test_the_price_is_the_one_to_pay_with_its_currency(web, reader):
    sale, period = {"price": "129.00 EUR", "sale_price": "79.00 EUR"}, "sale_price_effective_date"
    cases = [
        (sale, "79.00 EUR 129.00 EUR"),
        (sale | {period: "2020-02-24T13:00-0800/2200-02-28T15:30-0800"}, "79.00 EUR 129.00 EUR"),
        (sale | {period: "2020-02-24T13:00Z/2020-02-29T15:30Z"}, "129.00 EUR"),
        (sale | {period: "2199-01-01/2200-01-01"}, "129.00 EUR"),
        (sale | {period: "next week"}, "129.00 EUR"),
        (sale | {"sale_price": "0"}, "129.00 EUR"),
        (sale | {"sale_price": "1,290.00 EUR"}, "129.00 EUR"),
        ({"price": "1.299,00 €", "sale_price": "999,00"}, "999,00 € 1.299,00 €"),
        ({"price": "$20", "sale_price": "15.5"}, "$15.50 $20"),
        (
            {"Variant Price": 9.5, "Variant Compare At Price": 12.0, "currency": "USD"},
            "9.50 USD 12.00 USD",
        ),
        ({"Variant Price": 9.5, "Variant Compare At Price": 9.5}, "9.50"),
        ({"price": "On request"}, "On request"),
    ]
    assert parts(web, reader, [ad for ad, _ in cases], ".price") == [[text] for _, text in cases]

    wordy = {"title": "Waterproof hiking boots", "text": "Leather boots for wet trails. " * 3}
    web.offer([wordy | sale | {"picture": picture(8)}])
    slot = web.slot(web.other_url, cap=9)  # other rules, and so a new stock
    reader.show(f'<div style="width: 230px">{slot}</div>')
    room, usual = (reader.tab.locator(part).bounding_box() for part in (".content", ".price s"))
    assert usual["height"] < 20  # one line
    assert usual["y"] + usual["height"] <= room["y"] + room["height"]


def test_markup_is_left_out_and_prose_is_kept(web, reader):
    cases = {
        "<style>p { color: red }</style><p>Warm &amp; <b>dry</b>.</p><p>Light": "Warm & dry. Light",
        "&lt;p&gt;Caf&amp;eacute; size&lt;/p&gt;": "Café size",
        "Poles <b>NEW, <EM>light and<strong> strong": "Poles NEW, light and strong",
        "<![CDATA[<p>For a crusty loaf</p>]]>": "For a crusty loaf",
        "<![CDATA[ For a loaf ]]>": "For a loaf",
        "<i>A Box<U> or Vec<String> if a < b": "A Box<U> or Vec<String> if a < b",
        r"One line\nand [row width=2]another[/row]": "One line and another",
        "A Vec<String> for x<y, R&D and C:\\new": "A Vec<String> for x<y, R&D and C:\\new",
    }
    shown = parts(web, reader, [{"Body (HTML)": text} for text in cases], ".description")
    assert shown == [[text] for text in cases.values()]


def test_a_record_cannot_hold_up_the_page_with_character_references(web, reader):
    letters = range(0x4E00, 0x4E00 + 1_000)
    web.offer([{"title": "Tent", "body": "".join(f"&#{code};" for code in letters)}])
    counting = "<script>let parses = 0; DOMParser = class extends DOMParser { n = parses++ }"
    reader.show(f"{counting}</script>{web.slot(web.other_url)}")
    expect(reader.tab.locator(".description")).to_have_text("".join(map(chr, letters[:300])))
    assert reader.tab.evaluate("parses") == 1


def test_hostile_ads_run_nothing_and_send_nothing_until_a_click(web, reader):
    shop, tab = web.advertiser_url, reader.tab
    markup = f'<img src="{shop}/img" onerror="window.ran=1"><script>window.ran=1</script>'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{shop}/svg"/></svg>'
    links = ["javascript:window.ran=1", " JaVa\tScript:window.ran=1", "data:text/html,x", "/own"]
    pictures = [f"{shop}/pixel.png", f"data:image/svg+xml,{svg}", picture(5_000), "javascript:1"]
    ads = [
        {"title": f"{markup} Ad {n}", "description": markup, "price": markup}
        | {"advertiser": f"{markup} Acme", "link": link, "picture": source}
        for n, (link, source) in enumerate(zip(links, pictures, strict=True))
    ]
    web.offer([*ads, ads[0] | {"title": "Honest", "link": shop, "picture": picture(8)}])
    web.advertiser.requests.clear()

    titles = reader.show(web.slot(web.other_url, k=5))
    assert sorted(titles) == ["Ad 0", "Ad 1", "Ad 2", "Ad 3", "Honest"]
    expect(tab.locator(".ad img")).to_have_count(1)
    for place, title in enumerate(titles):
        getattr(tab.locator(".ad .title").nth(place), "hover" if title == "Honest" else "click")()
    reader.press("Why this ad?")
    expect(tab.locator("dialog")).to_contain_text("Block Acme")
    assert tab.evaluate("window.ran") is None
    assert tab.locator("nearveil-slot [href], nearveil-slot script").count() == 0
    assert tab.locator("nearveil-slot a").all_text_contents() == ["Honest"]
    assert tab.locator("nearveil-slot img").evaluate("image => image.naturalWidth") == 8
    assert not web.advertiser.requests


def test_a_dark_site_gets_a_dark_dialog_with_large_targets(web, reader):
    dark = "<style>body { background: #111; color: #eee }</style>"
    reader.show(dark + page_tag("A camera and a lens") + web.slot())
    expect(reader.tab.locator(".price")).to_have_css("color", "rgb(238, 238, 238)")
    reader.press("Why this ad?")
    dialog = reader.tab.locator("dialog")
    expect(dialog.locator("li")).to_have_count(1)
    expect(dialog).to_have_css("color", "rgb(238, 238, 238)")
    assert Image.open(io.BytesIO(dialog.screenshot())).convert("L").getpixel((8, 60)) < 50
    boxes = [button.bounding_box() for button in reader.tab.locator("button").all()]
    assert min(min(box["width"], box["height"]) for box in boxes) >= 44
    reader.tab.keyboard.press("Escape")
    expect(reader.tab.locator(".why")).to_be_focused()


def test_a_publisher_translates_the_words(web, reader):
    words = {
        "ad": "Anzeige",
        "why": "Warum sehe ich diese Anzeige?",
        "close": "Schließen",
        "youRead": "Sie haben „{page}“ gelesen.",
        "pages": {"one": "{count} Seite", "other": "{count} Seiten"},
    }
    script = f'<script type="application/json" id="nearveil-words">{json.dumps(words)}</script>'
    reader.show(script + page_tag("A camera and a lens") + web.slot())
    expect(reader.tab.locator(".mark")).to_have_text("Anzeige")
    reader.press("Warum")
    assert reader.tab.locator("dialog header button").bounding_box()["height"] == 44
    expect(reader.tab.locator(".reason")).to_contain_text(
        "Sie haben „A camera and a lens“ gelesen."
    )
    expect(reader.tab.locator(".share")).to_have_text("100% · 1 Seite")

    reader.show(script.replace('"why"', '"wy"') + web.slot())
    assert '"wy" is not one of' in " ".join(reader.warnings)


@pytest.mark.parametrize("ending", ["ready", "failed"])
def test_the_layout_never_moves(web, reader, ending):
    web.other.app, tab = web.sample, reader.tab
    style = "<style>nearveil-slot { display: block; min-height: 480px }</style>"
    slot = web.slot(web.other_url, k=3, **({"where": "country=xx"} if ending == "failed" else {}))
    web.own_page = f"<!doctype html>{style}<h1>The story</h1>{slot}<input>"
    tab.goto(f"{web.url}/own")
    before = tab.locator("input").bounding_box()
    with web.other.hanging():
        tab.add_script_tag(url="/nearveil/slot.js")
        expect(tab.locator("nearveil-slot")).to_have_attribute("state", "loading")
        tab.locator("input").press_sequentially("typed")
        assert tab.locator("input").input_value() == "typed"
        assert tab.locator("input").bounding_box() == before
        tab.locator("style").evaluate("style => style.remove()")  # the script needs no help
    expect(tab.locator("nearveil-slot")).to_have_attribute("state", ending)
    assert tab.locator("input").bounding_box() == before
