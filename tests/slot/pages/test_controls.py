"""The reader's controls, in the demo, in Chromium and in Firefox."""

import pytest

from nearveil import page_tag

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.xdist_group("browser")

CAMERAS, BREAD, TOMATOES = "/hour-before-sunset", "/loaf-with-a-crust", "/tomatoes-from-seed"
CAMPING, HIKING, HEALTH = "/night-on-the-ridge", "/wet-trails", "/sleeping-with-migraine"
GUITAR = "/three-chords"

# For tests of logic that is the same in every browser.
in_chromium = pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package")


def test_a_removed_interest_brings_no_ads_until_it_is_undone(web, reader):
    for path in CAMPING, HIKING:
        assert "outdoors" in web.values(reader.visit(path))
    reader.press("Remove", within="footer")
    expect(reader.tab.locator(".ad")).to_have_count(0)
    expect(reader.listed("removals")).to_have_count(1)
    assert reader.tab.locator("footer :focus").last.text_content() == "Undo"

    titles = reader.visit(HIKING)
    assert len(titles) == 3
    assert "outdoors" not in web.values(titles)
    expect(reader.listed("interests")).to_have_count(0)
    reader.press("Undo", within="footer")
    expect(reader.listed("removals")).to_have_count(0)
    reader.visit(CAMPING)
    expect(reader.listed("interests")).to_have_text(["Camping on a mountain ridge"])


@in_chromium
def test_erase_is_immediate_and_final_while_the_broker_hangs(web, reader):
    reader.visit(CAMERAS)
    with web.first.hanging():
        for path in BREAD, CAMPING:
            assert web.values(reader.visit(path, refilled=False)) == ["cameras"] * 3
        reader.press("Erase profile", within="footer")
        expect(reader.tab.locator("footer .profile")).to_contain_text("Erased.")
        expect(reader.listed("interests")).to_have_count(0)
        expect(reader.tab.locator(".ad")).to_have_count(0)
    reader.wait_for_refill()
    assert len(reader.visit(HEALTH)) == 3
    expect(reader.tab.locator("footer .profile")).to_contain_text("No interests yet")
    reader.press("Why this ad?")
    expect(reader.tab.locator("dialog")).to_contain_text("picked at random")


def test_two_tabs_obey_each_control_and_a_double_click_acts_once(web, reader):
    for path in GUITAR, TOMATOES, CAMERAS:
        reader.visit(path)
    titles, tab = reader.visit("/"), reader.tab
    assert sorted(web.values(titles)) == ["cameras", "garden", "music"]
    web.broker.requests.clear()
    camera, garden, music = sorted(titles, key=lambda title: web.values([title]))
    tab.locator(".ad", has_text=garden).get_by_text("Why this ad?").dblclick()
    expect(tab.locator("dialog")).to_have_count(1)
    expect(tab.locator("dialog .reason")).to_contain_text("You read “Growing tomatoes")

    with reader.second_tab() as second:
        second.show("<nearveil-profile></nearveil-profile>")
        rows = second.tab.locator(".interests li")
        expect(rows).to_have_count(3)
        second.tab.get_by_role("button", name="Remove Growing tomatoes").dblclick()
        expect(tab.locator("dialog .reason")).to_have_text("This ad is no longer shown.")
        assert sorted(reader.titles()) == sorted([music, camera])

        tab.bring_to_front()
        reader.press("Close")
        reader.press("Why this ad?", within=f'.ad:has-text("{camera}")')
        reader.press("Block", within="dialog")
        expect(tab.locator(".ad .title")).to_have_text([music])
        expect(tab.locator(".place:focus")).to_have_count(1)
        blocked = second.tab.locator(".blocked .label")
        expect(blocked).to_have_text(web.values([camera], "advertiser"))
        expect(rows).to_have_count(2)

        second.tab.bring_to_front()
        second.press("Erase profile")
        expect(tab.locator(".ad, footer li")).to_have_count(0)
    assert not web.broker.requests
    assert not [warning for warning in reader.warnings if "nearveil:" in warning]


@in_chromium
def test_why_names_the_page_that_is_nearest_to_the_ad(web, reader):
    for path in TOMATOES, BREAD:
        reader.visit(path)
    reader.show(web.slot(k=6, where="category=garden"))
    reader.press("Why this ad?", within='.ad:has-text("Heirloom tomato seeds")')
    expect(reader.tab.locator("dialog .reason")).to_contain_text("You read “Growing tomatoes")


def test_enter_or_a_double_click_opens_one_tab(web, reader):
    web.offer([{"title": "Tent", "link": f"{web.advertiser_url}/landing"}])
    reader.show(web.slot(web.other_url))
    web.advertiser.requests.clear()
    link = reader.tab.get_by_role("link")
    # The second Enter finds a link that already has its address.
    for follow in link.dblclick, lambda: link.press("Enter"), lambda: link.press("Enter"):
        with reader.context.expect_page() as opened:
            follow()
        with opened.value as landing:
            landing.get_by_text("The shop").wait_for()
            assert landing.evaluate("[document.referrer, window.opener]") == ["", None]
            landing.wait_for_timeout(500)
    assert [request.target for request in web.advertiser.requests].count("/landing") == 3


@pytest.mark.parametrize("browser_name", ["firefox"], indirect=True, scope="package")
def test_leaving_the_first_page_while_python_is_being_stored_locks_nothing(web, browser, reader_in):
    with browser.new_context() as context:
        reader = reader_in(context)
        for path in CAMPING, HIKING:
            assert "outdoors" in web.values(reader.visit(path))
        # The lock needs unlucky timing, so this checks that its cause is absent too.
        kept = '({ transact }) => transact("downloads", "readonly", (store) => store.getAllKeys())'
        assert reader.in_module("storage.js", kept) == [web.broker_url]


def test_erase_leaves_no_title_and_no_key_in_the_browsers_files(
    web, open_profile, reader_in, tmp_path
):
    def files_with(secret):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        return [path.relative_to(tmp_path) for path in files if secret in path.read_bytes()]

    title = "Quokka zither marmalade"
    with open_profile(tmp_path) as context:
        reader = reader_in(context)
        # A script adds the tag, or the browser's own cache of the page would hold the title.
        tag = page_tag(title, genre="food").replace(title, title[::-1])
        reverse = "const { dataset } = document.querySelector('[name=nearveil-page]');"
        reverse += "dataset.title = [...dataset.title].reverse().join('')"
        reader.show(f"{tag}<script>{reverse}</script>{web.slot()}<nearveil-profile>")
        expect(reader.tab.locator(".interests .label")).to_have_text([title])
        key = bytes(reader.tab.evaluate(READ_KEY))
        assert files_with(key)
        reader.press("Erase profile")
        reader.tab.get_by_text("Erased.").wait_for()
    for secret in key, title.encode(), title.encode("utf-16-le"):
        assert files_with(secret) == []


READ_KEY = """async () => {
  const [handle] = await Array.fromAsync((await navigator.storage.getDirectory()).values());
  return [...new Uint8Array(await (await handle.getFile()).arrayBuffer())];
}"""
