"""Exports that hide a cost, an embedding, a description or a row that is no item."""

import base64
import json

import numpy as np
import pytest
import xlsxwriter
from click.testing import CliRunner

from nearveil import Index, InputError
from nearveil.catalog import read_catalog
from nearveil.catalog.publishing import Choice, publish
from nearveil.cli import main

VECTORS = np.random.default_rng(0).normal(0, 0.2, (3, 32)).astype("<f4")


def items(name, cells):
    return [{"id": n, "title": f"Boots {n}", name: cell} for n, cell in enumerate(cells)]


def shown(cells, **choice):
    fields = publish(read_catalog(items("more", cells)).fields, Choice(**choice)).fields
    return list(fields.values("more"))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("color=Red,cost=9", "color=Red"),
        ("cost=12,50|color=Red,Blue|fit=slim", "color=Red,Blue|fit=slim"),
        ("Color: Red; Unit cost: 9", "Color: Red"),
        (["sale", "cost:9"], ["sale"]),
        ({"extra": "a=1&margin=2"}, {"extra": "a=1"}),
        ([{"attribute_code": "cost", "value": "4"}], []),
        ([{"key": "x1", "label": "Supplier", "values": ["Acme"]}], []),
        ("Profit: a history", "Profit: a history"),
        ("https://shop.example/?a=1&cost=2", "https://shop.example/?a=1&cost=2"),
    ],
)
def test_internal_pairs_are_not_published(cell, expected):
    assert shown([cell]) == [expected]
    assert shown([cell, 5]) == [expected, 5]


def test_written_pairs_are_chosen_by_name():
    cells = ["color=Red,cost=9,fit=slim"]
    assert shown(cells, fields=("*", "more.cost")) == cells
    assert shown(cells, fields=("more.fit",)) == ["fit=slim"]


def test_internal_pairs_are_not_guessed_to_be_prose():
    cells = [f"color=Deep dark red {n},supplier=Acme and Sons" for n in range(3)]
    assert read_catalog(items("more", cells)).text_columns == ("title",)


def test_a_description_among_pairs_is_searched_and_can_be_named():
    pairs = [{"code": "cost", "value": "4"}, {"code": "description", "value": "<p>Tough</p>"}]
    rows = items("more", [pairs, []])
    found = read_catalog(rows)
    assert found.texts == ["Boots 0 Tough", "Boots 1"]
    assert read_catalog(rows, text_columns=found.text_columns).texts == found.texts


@pytest.mark.parametrize(
    "form",
    [
        lambda row: [{"$numberDouble": str(n)} for n in row.tolist()],
        lambda row: json.dumps([{"N": str(n)} for n in row.tolist()]),
        lambda row: str(row.tobytes()),
        lambda row: f"(32,{list(range(32))},{row.tolist()})",
    ],
)
def test_embeddings_under_any_name_are_read(form):
    vectors = read_catalog(items("ada", map(form, VECTORS))).vectors
    assert np.array_equal(vectors.toarray() if hasattr(vectors, "toarray") else vectors, VECTORS)


def test_listed_bytes_are_floats_but_quantised_numbers_are_not():
    buffers = [{"type": "Buffer", "data": [*row.tobytes()]} for row in VECTORS]
    assert np.array_equal(read_catalog(items("embedding", buffers)).vectors, VECTORS)
    for mean, spread in (0, 40), (128, 40), (55, 4):
        rows = np.random.default_rng(0).normal(mean, spread, (3, 128)).astype(int)
        assert np.array_equal(read_catalog(items("embedding", rows.tolist())).vectors, rows)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("ada", lambda row: str(row.tolist())[:47] + "..."),
        ("embedding", lambda row: base64.b64encode((row * 127).astype("i1")).decode()),
        ("features", lambda row: "(4,[1,5],[0.5,0.25])"),
    ],
)
def test_unreadable_embeddings_are_named(name, form):
    with pytest.raises(InputError, match=f"column '{name}'"):
        read_catalog(items(name, map(form, VECTORS)))


def test_a_name_that_is_an_address_is_no_title():
    rows = [{"name": "accounts/1/products/g0", "attributes": {"title": "Boots"}}]
    assert read_catalog(rows).texts == ["Boots"]


def test_a_second_header_is_no_item(tmp_path):
    (path := tmp_path / "a.txt").write_text("SKU\tProduct Name\nitem_sku\titem_name\nA1\tBoots\n")
    assert read_catalog(path).texts == ["Boots"]


def test_parts_join_their_item_but_subcategories_stay():
    variant = {"id": "gid://s/Variant/1", "title": "Default Title", "price": "9"}
    rows = [{"id": "gid://s/Product/1", "title": "Boots"}]
    catalog = read_catalog([*rows, variant | {"__parentId": rows[0]["id"]}])
    assert (catalog.texts, list(catalog.fields.values("parts"))) == (["Boots"], [[variant]])
    tree = [{"id": 1, "title": "Shoes"}, {"id": 2, "title": "Boots", "parent_id": 1}]
    assert read_catalog(tree).texts == ["Shoes", "Boots"]


def test_shortcodes_are_not_searched():
    texts = ['[row][col width="1/2"]Warm[/col][/row] {{media url="a.jpg"}} [sic]', "[/usr] {{ a }}"]
    assert read_catalog(texts).texts == ["Warm [sic]", texts[1]]


def test_what_was_printed_for_a_screen(tmp_path):
    (path := tmp_path / "a.txt").write_text(str(VECTORS))
    assert np.allclose(read_catalog(path).vectors, VECTORS, atol=1e-7)
    path.write_text(str(np.ones((100, 100))))
    with pytest.raises(InputError, match=r"printed with \.\.\."):
        read_catalog(path)
    path.write_text(" id | title\n----+------\n  1 | Boots\n(1 row)\n")
    with pytest.raises(InputError, match="drawn for a screen"):
        read_catalog(path)


def test_an_update_reads_the_sheet_that_the_build_was_given(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        for name, skus in {"Current": "A", "Retired": "BC"}.items():
            book.add_worksheet(name).write_column(0, 0, ["sku", *skus])
            book.get_worksheet_by_name(name).write_column(0, 1, ["title", *["Boots"] * len(skus)])
    Index.build(path, sheet="Current").save(tmp_path / "a.nv")
    index = Index.open(tmp_path / "a.nv")
    assert index.updated(path).ids() == ["A"]
    assert len(index.updated(path, sheet="Retired")) == 3


def test_the_sheet_of_items_is_found_or_named(tmp_path):
    sheets = {"Items": [["sku", "title"], ["A", "Boots"]], "Values": [["Shade"], ["Red"], ["Tan"]]}
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    assert read_catalog(path).texts == ["Boots"]
    assert read_catalog(path, sheet="Values").texts == ["Red", "Tan"]
    with pytest.raises(InputError, match="choose from 'Items', 'Values'"):
        Index.build(path, sheet="Other")
    arguments = ["build", str(path), "--out", str(tmp_path / "a.nv"), "--sheet", "Other"]
    assert "has no sheet 'Other'" in CliRunner().invoke(main, arguments).output
