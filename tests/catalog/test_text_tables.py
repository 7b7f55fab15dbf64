import datetime
import decimal
import gzip
import json

import pandas as pd
import polars as pl
import pytest

from nearveil.catalog import read_catalog, read_queries
from nearveil.errors import InputError

ROWS = [{"id": "007", "title": 'Café 22" TV, black'}, {"id": "8", "title": "Red shoe"}]
CLEAN = 'id,title\n007,"Café 22"" TV, black"\n8,Red shoe\n'


def saved(folder, content, name="items.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Spring range, 2026\n\n" + CLEAN + ",\n\n",
        "Name,\n" + CLEAN,
        'sep=;\nID;title;\n007;Café 22" TV, black;\n8;Red shoe;',
        'id\ttitle\n007\tCafé 22" TV, black\nid\ttitle\n8\tRed shoe',
        'title | id\nCafé 22" TV, black | 007\nRed shoe | 8\n',
        "\n\n".join(json.dumps(row) for row in ROWS),
        json.dumps(ROWS, indent=2),
        json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_every_way_of_saving_gives_the_same_records(tmp_path, content):
    catalog = read_catalog(saved(tmp_path, content, "items [1].csv"))
    assert catalog.records.to_dicts() == ROWS
    assert catalog.texts == [row["title"] for row in ROWS]


@pytest.mark.parametrize("make", [list, pl.DataFrame, pd.DataFrame, pl.LazyFrame])
def test_tables_in_memory(make):
    assert read_catalog(make(ROWS)).records.to_dicts() == ROWS


def test_one_column_keeps_its_commas_and_a_tsv_its_bare_quotes(tmp_path):
    one_column = saved(tmp_path, "title\nshoe, red\nhat, blue\n")
    assert read_catalog(one_column).texts == ["shoe, red", "hat, blue"]
    tabs = saved(tmp_path, 'id\ttitle\n1\t"Best" mug\n2\t22" TV\n')
    assert read_catalog(tabs).texts == ['"Best" mug', '22" TV']


def test_rows_may_leave_off_their_empty_last_cells(tmp_path):
    records = read_catalog(saved(tmp_path, "id\ttitle\tprice\n1\tHat\n2\tCap\t3\n3\tMug")).records
    assert records["price"].to_list() == [None, "3", None]


def test_a_txt_file_is_a_table_only_if_it_has_a_header(tmp_path):
    assert read_catalog(saved(tmp_path, CLEAN, "a.txt")).records.to_dicts() == ROWS
    lines = saved(tmp_path, "shoe, red\nhat, blue\n", "b.txt")
    assert read_catalog(lines).records["text"].to_list() == ["shoe, red", "hat, blue"]


def test_names_that_look_like_patterns_are_only_names():
    row = {"id": 1, "title": "Hat", "^x$": 2, "*": {"*": 3, "^y$": 4}}
    assert read_catalog([row]).records.to_dicts() == [row]


def test_unfamiliar_columns_are_found_or_named(tmp_path):
    path = saved(tmp_path, "Nr;Artikel;Preis\n1;Roter Schuh;1,50\n2;Blauer Hut;2,00\n")
    found = read_catalog(path)
    assert (found.id_column, found.text_columns) == (None, ("Artikel",))
    assert found.records["id"].to_list() == [0, 1]
    told = read_catalog(path, id_column="nr", text_columns=["PREIS", "Artikel"])
    assert (told.id_column, told.texts[0]) == ("Nr", "1,50 Roter Schuh")
    with pytest.raises(InputError, match="no column 'Titel'; choose from 'Nr', 'Artikel'"):
        read_catalog(path, text_columns=["Titel"])


def test_records_are_plain_json_and_leave_id_and_score_free(tmp_path):
    day = datetime.date(2026, 3, 1)
    row = {"sku": "a", "id": 5, "score": float("nan"), "title": "Hat", "raw": b"hi"}
    row |= {"price": decimal.Decimal("1.50"), "sale": {"days": [day]}}
    row |= {"seen": datetime.datetime(2026, 3, 1, 9), "lasts": datetime.timedelta(days=1)}
    frame = pl.DataFrame([row]).with_columns(weight=pl.lit(9.99, pl.Float32))
    frame.write_parquet(tmp_path / "items.parquet")
    catalog = read_catalog(tmp_path / "items.parquet", id_column="sku")
    expected = {"id": "a", "source_id": 5, "source_score": None, "title": "Hat", "raw": "aGk="}
    expected |= {"price": "1.50", "sale": {"days": ["2026-03-01"]}, "weight": 9.99}
    expected |= {"seen": "2026-03-01T09:00:00.000000", "lasts": "P1D"}
    assert catalog.records.to_dicts() == [expected]
    assert len(catalog.notes) == 2


@pytest.mark.parametrize(
    ("ids", "kept"),
    [
        ([1, "007"], [1, "007"]),
        ([1.0, 2.0], [1, 2]),
        ([2**64 - 1, 2**64 - 2], [2**64 - 1, 2**64 - 2]),
        ([10**50, 10**50 + 1], [str(10**50), str(10**50 + 1)]),
    ],
)
def test_ids_lose_nothing(ids, kept):
    assert read_catalog(["hat", "shoe"], ids=ids).records["id"].to_list() == kept


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,title\n", "no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "save it as CSV UTF-8"),
        (b"PK\x03\x04", "unpack it"),
        (b"PAR1 and no more", "truncated or damaged Parquet"),
        ("id,title\n1,a\n\n1,b\n", "duplicate id '1' at line 2, line 4"),
        ("id,title\n1,a\n ,b\n", "id is empty at line 3"),
        ("id,title\n1,a\n2,b,c\n", "line 3: the header has 2 cells and this row 3"),
        ("id,title,price\n1,a,2\n2,b", "line 3.*cut short"),
        ('id,title\n1,"a\n2,b\n', "line 2: a quote is unpaired"),
        ('{"id": 1, "title": "a"}\n{"id": 2, "ti', "line 2: truncated or damaged JSON"),
        ("id,x,y\na,1,2\nTotal,1,2\n", "line 3.*totals"),
        ("id,title\n1,a\nPrices may change\n", "line 3: the header has 2 cells and this row 1"),
        ("id,price\n1,2\n", "no column of text or vectors"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"items\.csv.*{message}"):
        read_catalog(saved(tmp_path, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        read_catalog(tmp_path / "absent.csv")


def test_query_texts(tmp_path):
    wanted = ["red, warm hat", "shoe"]
    assert read_queries(saved(tmp_path, "\ufeffred, warm hat\r\n\r\nshoe", "q.txt")) == wanted
    assert read_queries(saved(tmp_path, 'Query,title\n"red, warm hat",a\nshoe,b')) == wanted
    assert read_queries(wanted) == wanted
    with pytest.raises(InputError, match="row 1: the query is empty"):
        read_queries(["hat", " "])


@pytest.mark.parametrize(
    ("name", "rows", "id_column", "first_text_column"),
    [
        ("abt_buy_abt.parquet", 1_081, "id", "name"),
        ("abt_buy_buy.parquet", 1_092, "id", "name"),
        ("amazon_google_google.parquet", 3_226, "id2", "name"),
        ("merchant_feed.tsv", 3, "id", "title"),
        ("merchant_feed.xml", 6, "id", "title"),
        ("pricerunner.parquet", 35_311, "id", "title"),
        ("wands_queries.parquet", 480, "query_id", "query"),
    ],
)
def test_real_catalogues(shared, name, rows, id_column, first_text_column):
    catalog = read_catalog(shared / "data" / "catalogs" / name)
    assert (catalog.id_column, catalog.text_columns[0]) == (id_column, first_text_column)
    assert catalog.records.height == sum(map(bool, catalog.texts)) == rows


def test_a_shops_export_needs_no_options():
    rows = {"Handle": ["mug", "mug"], "Title": ["Mug", "Cup"], "Body (HTML)": ["<p>Clay</p>", ""]}
    catalog = read_catalog(pl.DataFrame(rows | {"Variant SKU": ["m1", "m2"]}))
    assert (catalog.id_column, catalog.texts) == ("Variant SKU", ["Mug Clay", "Cup"])
    assert read_catalog(pl.DataFrame(rows)).id_column is None
