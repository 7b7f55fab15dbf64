import pytest

from nearveil.catalog import read_catalog
from nearveil.errors import InputError

GOOGLE = 'xmlns:g="http://base.google.com/ns/1.0"'
RECORD = {"id": "01", "title": "Nut", "link": "https://shop.test/1", "availability": "in_stock"}
FIELDS = "<g:id>01</g:id><title>Nut</title><g:availability>in stock</g:availability>"


def rss(*items):
    body = "".join(f"<item>{item}</item>" for item in items)
    return f"<rss {GOOGLE}><channel><title>Shop</title>{body}</channel></rss>"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "feed").write_text(text, encoding="utf-8")
        return read_catalog(tmp_path / "feed")

    return read


@pytest.mark.parametrize(
    "feed",
    [
        rss(FIELDS + "<link>https://shop.test/1</link>"),
        rss(FIELDS + "<link>https://shop.test</link><g:link>https://shop.test/1</g:link>"),
        f'<feed xmlns="http://www.w3.org/2005/Atom" {GOOGLE}><entry><id>urn:1</id>{FIELDS}'
        '<link rel="self" href="x"/><link href="https://shop.test/1"/></entry></feed>',
        "ID\tTitle\tLink\tAvailability\n01\tNut\thttps://shop.test/1\tIn Stock\n",
    ],
)
def test_every_form_of_feed_gives_the_same_record(read, feed):
    assert read(feed).records.to_dicts() == [RECORD]


def test_padding_markup_repeats_and_zero_prices(read):
    catalog = read(
        rss(
            FIELDS + "<description><![CDATA[&lt;p&gt;Salt &amp; oil&lt;/p&gt;]]></description>"
            "<g:product_type><![CDATA[ nut ]]></g:product_type><g:price>0.00 GBP</g:price>"
            "<g:shipping><g:country>GB</g:country></g:shipping>"
            "<g:shipping><g:country>IE</g:country></g:shipping>",
            "<g:id>2</g:id><title>Fig</title><g:price>0.50 GBP</g:price>",
        )
    )
    first = catalog.records.row(0, named=True)
    assert catalog.texts == ["Nut Salt & oil", "Fig"]
    assert first["product_type"] == "nut"
    assert first["shipping"] == [{"country": "GB"}, {"country": "IE"}]
    assert catalog.notes == ("the price is zero at row 0",)


def test_a_generated_title_is_searched_where_there_is_no_other(read):
    generated = "<g:structured_title><g:content>Fig</g:content></g:structured_title>"
    assert read(rss(FIELDS + generated, "<g:id>2</g:id>" + generated)).texts == ["Nut", "Fig"]


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (rss(*["<g:id/><title>Nut</title>"] * 2), "id is empty at row 0, row 1"),
        (rss(FIELDS)[:-20], "truncated or not well-formed"),
        ("<html><body/></html>", "no RSS <item>"),
        ('<!DOCTYPE rss [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>' + rss("&b;"), "XML entities"),
    ],
)
def test_bad_feeds(read, feed, message):
    with pytest.raises(InputError, match=message):
        read(feed)
