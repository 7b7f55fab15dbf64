from pathlib import Path

import msgspec
import polars as pl
import pytest
from click.testing import CliRunner

from nearveil import Broker, Client, Index, InputError, read_catalog
from nearveil.catalog.internal import is_internal
from nearveil.cli import main

INTERNAL = (
    "cost_of_goods_sold|g:cost_of_goods_sold|Cost per item|cost_price|COSTPRICE|unitCost|Cost (USD)"
    "|Variant Cost|Meta: _wc_cog_cost|cogs|wholesale_price|Purchase price excl. VAT|margin|Margin %"
    "|gross_margin_pct|profit|markup_percent|supplier|supplier_email|SupplierSKU|vendor_email"
    "|internal_notes|auto_pricing_min_price|Einkaufspreis"
    "|buy_price|trade_price|wholesale|notes_internal|Price (trade, EUR)|priceBuy|cost_landed"
    "|pct_margin|email_vendor|Comments for staff|prix_achat|BUYPRICE"
)
PUBLIC = (
    "price|sale_price|Variant Compare At Price|shipping_cost|costume|cost_per_click|Vendor|brand"
    "|internal_memory|private_label|non_profit|margin_top|margin_of_error|notes|supplies|email"
    "|unit_price|unit_pricing_measure|mana_cost|buy_now_price|trade_in_price|best_buy_price"
    "|net_shipping_cost|avg_cost_per_click|price_net|trade_name|release_notes|wholesale_available"
)


def item(key, **fields):
    return {"id": key, "vector": [1, key], **fields}


def seen(index):
    """The records that a client fetches."""
    return {hit.id: hit.record for hit in Client(Broker(index)).search([1, 1], 9)}


def test_internal_names_are_told_from_their_neighbours():
    assert [name for name in INTERNAL.split("|") if not is_internal([name])] == []
    assert [name for name in PUBLIC.split("|") if is_internal([name])] == []


@pytest.mark.parametrize("form", [list, pl.DataFrame])
def test_internal_fields_stay_out_at_any_depth_and_in_every_update(form):
    variants = [{"size": "M", "unitCost": 3}]
    meta = [{"key": "cost_price", "value": "4"}, {"key": "care", "value": "dry"}]
    first = item(0, cost_price=1, variants=variants, meta=meta, shipping={"cost": 5})
    index = Index.build(form([first]))
    public = {"variants": [{"size": "M"}], "meta": meta[1:], "shipping": {"cost": 5}}
    assert seen(index) == {0: public}
    assert "internal: cost_price, variants.unitCost, meta.cost_price;" in index.report.notes[0]

    index = index.updated(
        form([item(1, Margin=2, box={"supplier": {"a": 1}, "kg": 2})]),
        patch=form([{"id": 0, "supplier_email": "a@s.example", "sale": True}]),
    )
    assert seen(index) == {0: public | {"sale": True}, 1: {"box": {"kg": 2}}}
    assert "internal: supplier_email;" in " ".join(index.report.notes)
    assert b"supplier" not in index.manifest_bytes


LIKE_FIELDS = "Costs: low, Benefits: many", '{"cost": 3, "size": "M"}', "password=your own"


def test_prose_comes_back_whole_even_if_it_reads_like_fields():
    rows = [item(n, text=text, box={"Description": text}) for n, text in enumerate(LIKE_FIELDS)]
    index = Index.build(rows[:2]).updated(rows[2:])
    assert seen(index) == {row["id"]: {"text": row["text"], "box": row["box"]} for row in rows}
    assert index.report.left_out == ()


def test_a_record_under_a_name_of_prose_still_loses_its_internal_parts():
    first = item(0, body=LIKE_FIELDS[1], description={"en": "a", "draft": "b"})
    later = item(1, body=LIKE_FIELDS[0], description='{"en": "a", "draft": "b"}')
    assert seen(Index.build([first], omit="description.draft").updated([later])) == {
        0: {"body": '{"size":"M"}', "description": {"en": "a"}},
        1: {"body": LIKE_FIELDS[0], "description": '{"en":"a"}'},
    }


def test_json_in_a_text_cell_loses_its_internal_parts_and_is_otherwise_untouched():
    cells = '[{"size": "M", "cost": 3}]', '{ "size": "L" }', '{"size" is not JSON'
    index = Index.build(pl.DataFrame([item(n, variants=cell) for n, cell in enumerate(cells)]))
    assert [record["variants"] for record in index.records()] == ['[{"size":"M"}]', *cells[1:]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fields": []}, {}),
        ({"fields": ["cost", "box"]}, {"cost": 2, "box": {"kg": 3}}),
        ({"fields": ["box.margin"]}, {"box": {"margin": 4}}),
        ({"fields": "Price", "filters": ["cost"]}, {"price": 1, "cost": 2}),
        (
            {"fields": ["*", "cost"], "omit": ["box.kg", "later"]},
            {"price": 1, "cost": 2, "box": {}},
        ),
    ],
)
def test_the_choice_is_remembered_for_every_update(options, expected, tmp_path):
    fields = {"price": 1, "cost": 2, "box": {"kg": 3, "margin": 4}, "later": 5}
    Index.build([item(0, **fields)], **options).save(tmp_path / "a.nv")
    index = Index.open(tmp_path / "a.nv")
    index = index.updated([item(0, **fields)], patch=[{"id": 0, **fields}])
    assert seen(index) == {0: expected}


def test_a_field_that_is_left_out_is_not_in_the_manifest_either():
    items = [item(n, supplier=f"secret {n // 2}", seller="hush", cpc=77.7) for n in range(4)]
    index = Index.build(items, omit=["seller", "cpc"], distinct="supplier")
    assert "readers cannot block ads by seller" in " ".join(index.report.notes)
    index = index.updated(patch=[{"id": 0, "note": "x"}, {"id": 2, "cpc": 77.7}])
    assert [word for word in (b"secret", b"hush", b"77.7") if word in index.manifest_bytes] == []
    assert len(seen(index)) == 2
    assert len(seen(index.updated(patch=[{"id": 0, "supplier": "a third"}]))) == 3


def test_an_ad_keeps_its_dates_whatever_is_published():
    def ends(index):
        hits = Client(Broker(index)).search([1, 1], 9)
        return {hit.id: hit.terms.get("end") for hit in hits}

    dated, midnight = item(1, price=1, end_date="1970-01-01"), str(24 * 60 * 60)
    assert ends(Index.build([dated], fields=["price"])) == {1: midnight}
    undated = Index.build([item(1, price=1)], fields=["price"])
    assert ends(undated.updated([dated])) == {1: midnight}
    assert ends(undated.updated(patch=[{"id": 1, "end_date": "1970-01-01"}])) == {1: midnight}

    with pytest.raises(InputError, match="outside their dates"):
        Index.build([dated], omit=["end_date"])
    assert seen(Index.build([item(1, end="pointed")], omit=["end"])) == {1: {}}


def test_an_internal_column_is_never_guessed_to_be_the_text():
    rows = [{"id": 1, "blurb": "warm wool socks", "internal_notes": "drop this line soon"}]
    assert read_catalog(rows).texts == ["warm wool socks"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"omit": "prise"}, "no field 'prise'.*choose from blurb, price, box"),
        ({"fields": "box.lb"}, "no field 'box.lb'"),
        ({"omit": "price", "filters": "price"}, "--filter or filters= would publish 'price'"),
        ({"omit": "box", "fields": "box.kg"}, "--fields or fields= would publish"),
        ({"omit": "sku"}, "every hit has its id"),
        ({"omit": "blurb"}, "it would be searched"),
        ({"fields": "price"}, "it would be searched"),
    ],
)
def test_a_choice_that_would_mislead_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Index.build([{"sku": 1, "blurb": "warm socks", "price": 2, "box": {"kg": 1}}], **options)


@pytest.mark.parametrize("options", [{"omit": ["description", "brand"]}, {"fields": "title"}])
def test_text_that_is_left_out_is_not_searched_unless_it_is_named(options):
    rows = [{"id": 1, "title": "boots", "brand": "Acme", "description": "recalled batch"}]
    rows.append({"id": 2, "title": "boots", "brand": "Other", "description": "fine"})
    index = Index.build(rows, **options)
    assert "not searched, since clients may not see it: brand, description" in index.report.notes[0]
    first, second = Client(Broker(index.updated(rows))).search("recalled Acme")
    assert first.score == pytest.approx(second.score)


def test_a_cell_of_json_is_never_guessed_to_be_the_text():
    rows = [{"id": 1, "blurb": "socks", "specs": '{"care": "wash cold", "supplier": "A and B"}'}]
    assert read_catalog(rows).texts == ["socks"]


def test_the_command_lists_what_clients_will_see(tmp_path):
    (source := tmp_path / "a.csv").write_text(
        "Handle,Title,Body (HTML),Cost per item,Stock,Price\nboot,Boot,<p>Dry</p>,40,3,99\n"
    )
    command = ["build", str(source), "--out", str(tmp_path / "a.nv"), "--omit", "stock,body_html"]
    command += ["--fields", "*", "--text", "title", "--text", "body_html"]
    lines = [
        " ".join(line.split()) for line in CliRunner().invoke(main, command).stdout.split("\n")
    ]
    assert "Fields Title, Price; every client can read these" in lines
    assert "Left out Body (HTML), Cost per item, Stock" in lines
    assert any("can still learn the words of Body (HTML)" in line for line in lines)


def test_a_converted_index_keeps_every_field_that_it_had():
    index = Index.open(Path(__file__).parent / "frozen" / "costs-1.nv")
    assert "clients still see cost_price" in index.report.notes[0]
    old = {"cost_price": 2, "box": {"kg": 3, "margin": 4}}
    assert seen(index.updated([item(2, **old, supplier="new")])) == {1: old, 2: old}


def test_an_oversized_description_is_shortened_and_encoded_whole():
    def letters(texts):
        return [[text.count(letter) + 0.1 for letter in "aetz"] for text in texts]

    long = "<p>é</p>" * 4_000 + "z" * 90_000
    items = [{"id": 1, "title": "boot", "description": long}, {"id": 2, "title": "tea"}]
    index = Index.build(items, encoder=letters)
    assert "description is shortened in the record of id 1," in index.report.notes[0]
    hit = Client(Broker(index), encoder=letters).search("zzzzzzzz", 1)[0]
    assert (hit.id, hit.record["title"]) == (1, "boot")
    kept = hit.record["description"]
    assert long.startswith(kept.removesuffix("…"))
    assert 16_300 < len(msgspec.msgpack.encode(kept)) < 16_384
    assert index.updated(sync=items, encoder=letters).version == index.version
