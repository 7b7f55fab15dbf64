import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from nearveil.catalog import read_catalog, read_queries
from nearveil.errors import InputError

LISTS = [["Trail running", " maps ", "maps"], [], ["tea"]]
TAGS = [{"Trail running", "maps"}, set(), {"tea"}]
ROWS = [{"id": name, "likes": tags} for name, tags in zip("abc", LISTS, strict=True)]
PRODUCT = {"id": 1, "title": "Red shoe", "tags": ["red", "shoes"]}


def saved(folder, name, content):
    (folder / name).write_text(content)
    return folder / name


@pytest.mark.parametrize("form", [list, tuple, set, frozenset, np.array])
def test_a_list_of_collections_is_tags(form):
    catalog = read_catalog([form(tags) for tags in LISTS], ids=[7, 8, 9])
    assert (catalog.tags, catalog.vectors, catalog.texts) == (TAGS, None, None)
    assert catalog.records.row(2, named=True) == {"id": 9, "tags": ["tea"]}
    assert catalog.notes == ("there are no tags to match at row 1",)


def test_a_column_of_lists_is_tags_in_every_kind_of_table(tmp_path):
    pl.DataFrame(ROWS).write_parquet(tmp_path / "a.parquet")
    pd.DataFrame(ROWS).rename(columns={"likes": "Tags"}).to_csv(tmp_path / "a.csv", index=False)
    lines = saved(tmp_path, "a.jsonl", "\n".join(map(json.dumps, ROWS)))
    for source in (ROWS, pl.DataFrame(ROWS), pd.DataFrame(ROWS), lines, *tmp_path.iterdir()):
        catalog = read_catalog(source)
        assert catalog.tags == TAGS
        assert catalog.records.columns == ["id", catalog.tags_column]


@pytest.mark.parametrize(
    "cell",
    ['"a b, C"', "a b;C;", "a b | C", '"[""a b"", ""C""]"', "['a b' 'C']", "\"{'C', 'a b'}\""],
)
def test_a_cell_may_separate_its_tags_in_any_usual_way(tmp_path, cell):
    catalog = read_catalog(saved(tmp_path, "ads.csv", f"id,tags\n1,{cell}\n2,\n3,[new] tea\n"))
    assert catalog.tags == [{"a b", "C"}, set(), {"[new] tea"}]
    assert catalog.notes == ("there are no tags to match at line 3",)


def test_a_column_may_mix_lists_and_text():
    rows = [{"tags": ["a, b", None]}, {"tags": "a, b"}, {}]
    assert read_catalog(rows).tags == [{"a, b"}, {"a", "b"}, set()]


def test_text_and_vectors_win_unless_tags_are_asked_for():
    embedded = {**PRODUCT, "vector": [1.0, 2.0]}
    assert read_catalog([PRODUCT]).texts == ["Red shoe"]
    assert read_catalog([embedded]).tags is None
    for options in ({"prefer_tags": True}, {"tags_column": "Tags"}):
        catalog = read_catalog([embedded], **options)
        assert (catalog.tags, catalog.records.to_dicts()) == ([{"red", "shoes"}], [PRODUCT])


def test_a_preference_yields_to_named_columns_and_to_tables_without_tags():
    assert read_catalog([PRODUCT], text_columns=["title"], prefer_tags=True).tags is None
    assert read_catalog([[0, 1]], prefer_tags=True).vectors.tolist() == [[0, 1]]
    pictured = [{"title": "Shoe", "pictures": ["https://shop.example/1.png"]}]
    assert read_catalog(pictured, prefer_tags=True).texts == ["Shoe"]


def test_numbered_tags_become_text():
    assert read_catalog([{"tags": [3, 14]}], prefer_tags=True).tags == [{"3", "14"}]


def test_queries_are_read_as_tags(tmp_path):
    lines, expected = saved(tmp_path, "q.txt", "maps, tea\n\ntags\n"), [{"maps", "tea"}, {"tags"}]
    assert read_queries(lines) == ["maps, tea", "tags"]
    assert read_queries([["maps", "tea"], ["tags"]]) == expected
    for source in (lines, ["maps;tea", "tags"], [{"query": "maps|tea"}, {"query": "tags"}]):
        assert read_queries(source, prefer_tags=True) == expected
    with pytest.raises(InputError, match="row 1: the query is empty"):
        read_queries(LISTS)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([["a"], "b"], {}, "row 1: 'b' is not a list of tags"),
        ([["a", 0.5]], {}, "row 0: 0.5 is not a tag"),
        ([{"tags": [{"name": "a"}]}], {}, "column 'tags', row 0: .* is not a tag"),
        ([set(), set()], {}, "has no tags"),
        ([PRODUCT], {"tags_column": "likes"}, "no column 'likes'"),
        ([PRODUCT], {"tags_column": "tags", "text_columns": ["title"]}, "give one of them"),
        ([{"likes": ["a"], "hates": ["b"]}], {"prefer_tags": True}, "several columns"),
        (np.eye(2), {"tags_column": "tags"}, "bare vectors"),
    ],
)
def test_bad_tags_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        read_catalog(source, **options)
