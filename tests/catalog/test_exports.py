"""Shops' exports, and tables whose text is not where it usually is."""

import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError
from nearveil.catalog import read_catalog, read_queries
from nearveil.catalog.terms.campaigns import count_halted
from nearveil.catalog.terms.reading import read_terms
from nearveil.cli import main
from nearveil.text import load_encoder

EXPORTS = Path(__file__).with_name("exports")


@pytest.fixture
def write(tmp_path):
    def write(content, name="items.csv"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def ids(catalog):
    return list(catalog.fields.values("id"))


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amazon_listings_open_quote.txt", ["BOOT-1", "POT-1", "MON-1", "LAMP-1"]),
        ("amazon_listings_two_offers.txt", ["BOOT-FBA", "BOOT-FBM", "POT-1"]),
        ("products_workbook.xlsx", ["007", "008"]),
        ("shopify_products_api.json", [7001, 7002]),
        ("shopify_variant_rows.csv", ["trail-boot", "iron-teapot", "desk-lamp"]),
    ],
)
def test_an_export_gives_its_items(name, expected):
    catalog = read_catalog(EXPORTS / name)
    assert ids(catalog) == expected
    assert all(catalog.texts)


@pytest.mark.parametrize(
    ("name", "query", "best"),
    [
        ("shopify_body_with_style_block.csv", "waterproof leather hiking boot", "ridge"),
        ("woocommerce_escaped_newlines.csv", "leather", "11"),
        ("woocommerce_short_description_only.csv", "waterproof hiking boot", "11"),
        ("woocommerce_german_headers.csv", "Wanderstiefel aus Leder", "11"),
        ("prose_with_angle_brackets.csv", "<dialog> element", "dialog"),
    ],
)
def test_the_right_item_is_nearest(name, query, best):
    catalog = read_catalog(EXPORTS / name)
    *items, asked = load_encoder().encode([*catalog.texts, query])
    scores = items @ asked
    assert ids(catalog)[scores.argmax()] == best
    assert scores.max() > 0.5


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("<!-- a > b --><p>Tea<o:p></o:p></p><script>let a = '<b>'</script>", "Tea"),
        ("<style>p > a { top: 0 }</style>Tea", "Tea"),
        ('<a title="a > b" href="x">Tea</a>&nbsp;&amp; cake', "Tea & cake"),
        ("<!--[if gte mso 9]><xml><w:View>Normal</w:View></xml><![endif]-->Tea", "Tea"),
        ("&lt;p&gt;Tea &amp;amp; cake&lt;/p&gt;", "Tea & cake"),
        ("Tea<br>cake<BR/>jam", "Tea cake jam"),
        ("Returns Vec<String>, if a < b and c > d", "Returns Vec<String>, if a < b and c > d"),
        ("<p>Returns Map<K, V> or Vec<T></p>", "Returns Map<K, V> or Vec<T>"),
        ("<p>Use <code>&lt;dialog&gt;</code></p>", "Use <dialog>"),
        ("Write to <ann@shop.example>", "Write to <ann@shop.example>"),
        ("The <br> tag", "The <br> tag"),
        (r"Made of:\nleather\r\n\nwool", "Made of: leather wool"),
        (r"Open C:\new\table", r"Open C:\new\table"),
        (r"\nabla \cdot E", r"\nabla \cdot E"),
        (r"The angle \theta, in docs\readme", r"The angle \theta, in docs\readme"),
        ("<b>Fits</b> if x<y and it is dry", "Fits if x<y and it is dry"),
        ("Counts as [1, 2, ... 9]", "Counts as [1, 2, ... 9]"),
        pytest.param("<div a=b>" * 6000 + "<style>p {}</style>Tea", "Tea", id="deep"),
    ],
)
def test_markup_goes_and_prose_stays(cell, words):
    assert read_catalog([cell]).texts == [words]


def test_plain_tags_give_the_words_that_the_parser_gives():
    pieces = [
        "<p>",
        "</p>",
        "<br/>",
        '<a href="?a>b">',
        "</a>",
        "<h2>",
        "tea",
        " ",
        "&amp;",
        "lt;",
        "&nbsp;",
        ">",
    ]
    rng = random.Random(0)
    cells = ["pot</b>" + "".join(rng.choices(pieces, k=8)) for _ in range(300)]
    quick, parsed = (read_catalog([one + end for one in cells]).texts for end in ("", "<!-- -->"))
    # A parser drops an end tag that closes nothing, and so joins the words around it.
    assert [one.replace(" ", "") for one in quick] == [one.replace(" ", "") for one in parsed]


def test_an_escaped_comma_stays_in_its_tag():
    catalog = read_catalog(EXPORTS / "woocommerce_escaped_comma_in_tags.csv", prefer_tags=True)
    assert catalog.tags[0] == {"Home, garden", "tools"}


def test_rounded_ids_are_noted_or_blamed(write):
    assert (
        "spreadsheet has rounded 'id'" in read_catalog(EXPORTS / "excel_rounded_ids.csv").notes[0]
    )
    with pytest.raises(InputError, match="since a spreadsheet has rounded"):
        read_catalog(write("id;title\n4,00638E+12;Boot\n4,00638E+12;Shoe\n"))


def test_a_long_body_is_shortened_with_a_note():
    index = Index.build(EXPORTS / "shopify_long_html_body.csv")
    assert len(index) == 2
    assert index.record("trail-boot")["Body (HTML)"].endswith("…")
    assert index.report.notes


def test_a_feeds_variants_are_found_filtered_and_patched():
    index = Index.build(EXPORTS / "merchant_variants.tsv", filters=["color", "product_type"])
    assert index.report.text_columns == ("title", "color", "size", "gtin")
    client = Client(Broker(index))
    assert client.search("green hiking boots")[0].id == "B2"
    assert client.search("5012345678900")[0].id == "S1"
    assert [hit.id for hit in client.search("boots", where=["color=red"])] == ["B1"]
    assert len(client.search("boots", k=5, where=["product_type=Shoes"])) == 4
    patched = index.updated(patch=EXPORTS / "merchant_supplement.tsv").record("B1")
    assert patched == index.record("B1") | {"price": "99.00 EUR", "availability": "out_of_stock"}


def test_what_is_not_published_is_no_extra_text():
    rows = [
        {"id": n, "title": "Boot", "price": 9, "gtin": 400 + n, "Opombe": f"Do not order {n} again"}
        for n in range(3)
    ]
    assert read_catalog(rows).text_columns == ("title", "gtin", "Opombe")
    assert Index.build(rows, fields=["title"]).report.text_columns == ("title",)


def test_the_encoding_and_the_column_names_reach_build_and_update(tmp_path):
    listings, out = EXPORTS / "amazon_listings_windows_1252.txt", tmp_path / "i.nv"
    with pytest.raises(InputError, match="--encoding cp1252"):
        read_catalog(listings)
    run("build", listings, "--out", out, "--encoding", "cp1252")
    (more := tmp_path / "more.csv").write_text("9,Crème brûlée\n", encoding="cp1252")
    form = "--encoding", "cp1252", "--column-names", "seller-sku,item-name"
    run("update", out, "--upsert", more, *form)
    titles = [record["item-name"] for record in Index.open(out).records()]
    assert titles == ["Piñata \N{EN DASH} large", "Café teapot®", "Crème brûlée"]
    (queries := tmp_path / "queries.txt").write_text("café\n", encoding="cp1252")
    assert read_queries(queries, encoding="cp1252") == ["café"]


def test_a_first_row_of_data_is_not_lost_as_a_header(write):
    path = write("101,Trail boot,19.99\n102,Iron teapot,35.00\n")
    with pytest.raises(InputError, match=r"has no header.*--column-names"):
        read_catalog(path)
    assert ids(read_catalog(path, column_names=["id", "title", "price"])) == ["101", "102"]
    with pytest.raises(InputError, match="has no header"):
        read_catalog(write("0\tThe first passage\n1\tThe second passage\n", "passages.tsv"))
    assert len(read_catalog(write("land,2019,2020\nPeru,1,2\nChad,3,4\n")).records) == 2


NEW_SHOPIFY = """\
Title,URL handle,Description,Vendor,SKU,Barcode,Option1 value,Price,Compare-at price,Image position
Boot,boot,<p>Dry feet</p>,North,B-41,111,41,99.00,120.00,1
,boot,,,B-42,222,42,99.00,,
,boot,,,,,,,,2
Pot,pot,Iron,Kiln,P-1,,Default Title,35.00,,1
"""


def test_a_products_rows_are_joined(write):
    index = Index.build(write(NEW_SHOPIFY), filters=["Option1 value"])
    boot = index.record("boot")
    assert (boot["SKU"], boot["Price"]) == (["B-41", "B-42"], "99.00")
    hits = Client(Broker(index)).search("pot", where=["Option1 value=42"])
    assert [hit.id for hit in hits] == ["boot"]
    assert read_catalog(write(NEW_SHOPIFY)).texts[0] == "Boot 111, 222 Dry feet"
    assert (
        index.updated(sync=write(NEW_SHOPIFY.replace("35.00", "30.00"))).report.change.replaced == 1
    )


def test_variants_with_ids_inherit_their_products_text_but_not_its_prices(write):
    catalog = read_catalog(write(NEW_SHOPIFY), id_column="sku")
    assert ids(catalog) == ["B-41", "B-42", "P-1"]
    assert catalog.texts[1] == "Boot 222 Dry feet"
    assert catalog.records.row(1, named=True).items() >= {
        ("Vendor", "North"),
        ("Compare-at price", None),
    }
    with pytest.raises(InputError, match="the id is empty at line 3"):
        read_catalog(write(NEW_SHOPIFY.replace("B-42", "")), id_column="sku")
    assert (
        len(read_catalog(EXPORTS / "shopify_variant_rows.csv", id_column="Variant SKU").texts) == 5
    )


def test_a_handle_may_be_written_once_but_not_left_out(write):
    assert ids(read_catalog(write(NEW_SHOPIFY.replace("\n,boot,", "\n,,")))) == ["boot", "pot"]
    with pytest.raises(InputError, match="the id is empty at line 5"):
        read_catalog(write(NEW_SHOPIFY.replace(",pot,", ",,")))


WOOCOMMERCE = """\
ID,Type,SKU,Name,Published,Description,In stock?,Regular price,Images,Parent,Attribute 1 value(s)
21,variation,TEE-R,Tee - Red,1,,0,20,red.jpg,TEE,Red
10,simple,POT,Teapot,1,Cast iron,1,35,pot.jpg,,
20,variable,TEE,Tee,1,Soft cotton,1,,tee.jpg,,"Red, Blue"
22,"variation, virtual",TEE-B,Tee - Blue,1,,1,22,,TEE,Blue
30,variable,,Cap,1,Wool,1,,cap.jpg,,S
31,variation,CAP-S,Cap - S,1,,0,9,,id:30,S
"""


@pytest.mark.parametrize("header", ["Type,SKU,Name,Parent", "Typ,Artikelnummer,Name,Übergeordnet"])
def test_woocommerces_variations_join_their_product(write, header):
    kind, sku, _, parent = header.split(",")
    export = WOOCOMMERCE.replace("Type,SKU", f"{kind},{sku}").replace("Parent", parent)
    catalog = read_catalog(write(export))
    assert ids(catalog) == ["10", "20", "30"]
    assert catalog.texts == ["Teapot Cast iron", "Tee Soft cotton", "Cap Wool"]
    for name, values in {
        "Regular price": ["35", ["20", "22"], "9"],
        "Attribute 1 value(s)": [None, ["Red", "Blue"], "S"],
        "In stock?": ["1", ["0", "1"], "0"],
        "Images": ["pot.jpg", "tee.jpg", "cap.jpg"],
        parent: [None] * 3,
    }.items():
        assert [*catalog.fields.values(name)] == values


def test_woocommerces_variations_are_items_under_their_own_ids(write):
    catalog = read_catalog(write(WOOCOMMERCE), id_column="SKU")
    assert ids(catalog) == ["TEE-R", "POT", "TEE-B", "CAP-S"]
    assert catalog.texts[2] == "Tee - Blue Soft cotton"
    assert catalog.records["Images"].to_list() == ["red.jpg", "pot.jpg", "tee.jpg", "cap.jpg"]


MAGENTO = """\
sku,store_view_code,name,product_online,visibility,price,qty,configurable_variations
T-S,,Tee-S,1,Not Visible Individually,20,0,
T-L,,Tee-L,1,Not Visible Individually,22,5,
T,,Tee,1,"Catalog, Search",,0,"sku=T-S,size=S|sku=T-L,size=L"
T,de,Hemd,,,,,
POT,,Teapot,2,"Catalog, Search",35,3,
POT,fr,,,,39,,
"""


def test_magentos_store_views_and_variants_are_no_items(write):
    catalog = read_catalog(write(MAGENTO))
    assert (ids(catalog), catalog.texts) == (["T", "POT"], ["Tee", "Teapot"])
    assert [*catalog.fields.values("price")] == [["20", "22"], "35"]
    terms, _ = read_terms(catalog.fields.frame)
    assert count_halted(terms) == {"paused or not published": 1}


@pytest.mark.parametrize("between", ["\n", "\n\n"], ids=["regular lines", "blank lines"])
@pytest.mark.parametrize("blank", [None, "", "absent"])
@pytest.mark.parametrize("shop", ["Shopify", "WooCommerce"])
def test_variants_in_json_inherit_their_products_cells(write, shop, blank, between):
    shared = {"Title": "Tee", "Cleaning": "cold", "Rating": 4}
    blanks = {} if blank == "absent" else dict.fromkeys(shared) | {"Title": blank}
    rows = [{"Handle": "tee", "SKU": "S"} | shared, {"Handle": "tee", "SKU": "M"} | blanks]
    if shop == "WooCommerce":
        rows = [{"ID": 1, "Type": "variable", "SKU": "T"} | shared]
        rows += [{"ID": 2, "Type": "variation", "SKU": "M", "Parent": "T"} | blanks]
    catalog = read_catalog(write(between.join(map(json.dumps, rows)), "a.jsonl"), id_column="SKU")
    last = catalog.records.row(-1, named=True)
    assert (last["id"], catalog.texts[-1]) == ("M", "Tee")
    assert {name: last[name] for name in shared} == shared


def test_a_magento_product_is_found_by_a_variants_sku(write):
    text = "sku,name,configurable_variations\nQ7,Tee,sku=ZX-481|sku=ZX-902\n"
    text += "ZX-481,Tee S,\nZX-902,Tee M,\nB1,Cap ZX-903,\n"
    hit = Client(Broker(Index.build(write(text, "a.csv")))).search("zx902")[0]
    assert (hit.id, hit.record["variant_sku"]) == ("Q7", ["ZX-481", "ZX-902"])


def test_a_feed_that_does_not_declare_its_encoding_is_given_one(tmp_path):
    feed = "<rss><channel><item><title>Café</title></item></channel></rss>"
    (path := tmp_path / "feed.xml").write_text(feed, encoding="cp1252")
    assert read_catalog(path, encoding="cp1252").texts == ["Café"]


def test_a_name_inside_an_object_does_not_displace_an_items_own_words():
    rows = [{"review": f"Dry feet on day {n}", "author": {"name": "A walker"}} for n in range(3)]
    assert read_catalog(rows).text_columns == ("review",)


def test_a_structured_title_stands_in(write):
    feed = (
        "id\ttitle\tstructured_title\n"
        '1\t\ttrained_algorithmic_media:"A 12"" pan: red"\n2\t\t:"Pot"\n3\tLamp\tdefault:"Light"\n'
    )
    assert read_catalog(write(feed, "feed.tsv")).texts == ['A 12" pan: red', "Pot", "Lamp"]


def test_prose_is_searched_under_any_name(write):
    table = (
        "ID,Name,Kategória,Leírás\n"
        "1,Ridge,Cipő > Bakancs és csizma,Vízálló túrabakancs valódi bőrből\n"
        "2,Kiln,Konyha > Tea és kávé,Öntöttvas teáskanna kivehető szűrővel\n"
    )
    assert read_catalog(write(table)).text_columns == ("Name", "Leírás")
    beside = read_catalog(write(table.replace("Kategória", "Description")))
    assert beside.text_columns == ("Name", "Description")
    assert "'Leírás' reads as prose but is not searched" in beside.notes[0]


ITEMS = [{"id": "a", "title": "Trail boot"}, {"id": "b", "title": "Iron teapot"}]


@pytest.mark.parametrize(
    "document",
    [
        {"data": {"products": {"edges": [{"node": item} for item in ITEMS]}}},
        {
            "took": 1,
            "hits": {"hits": [{"_id": i["id"], "_source": {"name": i["title"]}} for i in ITEMS]},
        },
        {"records": [{"id": i["id"], "fields": {"Name": i["title"]}} for i in ITEMS]},
        [
            {"id": i["id"], "title": {"rendered": i["title"]}, "slug": "some other words"}
            for i in ITEMS
        ],
        [{"_id": {"$oid": i["id"]}, "title": i["title"]} for i in ITEMS],
        [{**i, "supplier": {"description": "Our secret source"}} for i in ITEMS],
        {"products": {i["id"]: i for i in ITEMS}, "next": ""},
        {"columns": ["id", "title"], "index": [0, 1], "data": [[*i.values()] for i in ITEMS]},
        "".join(json.dumps({"products": [i]}) + "\n" for i in ITEMS),
        {"title": "The shop", "items": ITEMS},
        {"products": ITEMS, "links": [{"rel": "next"}]},
        {i["id"]: {"title": i["title"]} for i in ITEMS},
        {"id": ["a", "b"], "title": ["Trail boot", "Iron teapot"]},
        {"id": {"0": "a", "1": "b"}, "title": {"0": "Trail boot", "1": "Iron teapot"}},
    ],
)
def test_items_are_found_wherever_json_keeps_them(write, document):
    catalog = read_catalog(write(document, "items.json"))
    assert (ids(catalog), catalog.texts) == (["a", "b"], ["Trail boot", "Iron teapot"])


def test_nested_columns_are_named():
    rows = [{"node": {"code": item["id"], "words": item["title"]}} for item in ITEMS]
    catalog = read_catalog(rows, id_column="node.code", text_columns=["node.words"])
    assert (ids(catalog), catalog.texts) == (["a", "b"], ["Trail boot", "Iron teapot"])
    assert [*catalog.fields.values("node")] == [row["node"] for row in rows]


def test_one_wrapped_product_is_not_taken_for_its_variants(write):
    product = {"product": {"id": 5, "title": "Boot", "variants": ITEMS}}
    assert ids(read_catalog(write(product, "product.json"))) == [5]


def test_valid_json_with_several_lists_is_not_called_damaged(write):
    with pytest.raises(InputError, match=r"several lists of records \(boots, pots\)"):
        read_catalog(write({"boots": ITEMS[:1], "pots": ITEMS[1:]}, "items.json"))


@pytest.mark.parametrize("second", [",Second post", "Other,"])
def test_items_that_share_an_authors_handle_stay_apart(write, second):
    path = write(f"id,handle,title,text\n1,ann,Hello,First post\n2,ann,{second}\n3,ann,,More\n")
    assert ids(read_catalog(path)) == ["1", "2", "3"]


def test_a_product_without_an_id_is_not_taken_for_its_reviews(write):
    product = {"product_name": "Boot", "reviews": [{"text": "good"}, {"text": "bad"}]}
    assert read_catalog(write(json.dumps(product, indent=1), "a.json")).texts == ["Boot"]
