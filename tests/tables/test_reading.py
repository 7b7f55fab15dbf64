"""What catalogues and logs share: workbooks, encodings, nested JSON and tables with no header."""

import csv
import gzip
import json
from datetime import datetime
from itertools import pairwise, product

import polars as pl
import pytest
import xlsxwriter

from nearveil.errors import InputError
from nearveil.tables import read_table
from nearveil.tables.nested import with_inner_columns


def written(tmp_path, content, name="table.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


def test_a_workbook_reads_as_typed(tmp_path):
    rows = [
        ["Spring range"],
        [],
        ["id", "title", "price", "gtin", "added"],
        ["007", 'Café; 24" tray,\ttall\nand wide', 12, 4006381333931, datetime(2024, 2, 1, 9, 5)],
        ["008", None, 9.99, None, None],
    ]
    path = workbook(tmp_path / "no-ending", Help=[["Fill in the next sheet"]], Items=rows)
    table = read_table(path, ["id", "title"], encoding="cp1252")
    assert table.frame.rows() == [
        ("007", rows[3][1], "12", "4006381333931", "2024-02-01 09:05:00"),
        ("008", None, "9.99", None, None),
    ]
    assert "only the sheet 'Items'" in table.notes[0]


def test_a_workbook_of_one_column_is_not_split(tmp_path):
    path = workbook(tmp_path / "a.xlsx", Sheet=[["text"], ["a;b, c"], ["d;e, f"]])
    assert read_table(path).frame.to_dict(as_series=False) == {"text": ["a;b, c", "d;e, f"]}


def test_a_small_workbook_that_would_fill_the_memory_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        sheet.write(1_000_000, 90, "b")
    repeated = workbook(tmp_path / "repeated.xlsx", Sheet=[["x" * 30_000]] * 1000)
    for path in (tmp_path / "far.xlsx", repeated):
        with pytest.raises(InputError, match="unpacks to over"):
            read_table(path)


def test_workbooks_that_cannot_be_read_are_refused(tmp_path):
    whole = workbook(tmp_path / "whole.xlsx", Sheet=[["id"], [1]]).read_bytes()
    for path, cause in {
        workbook(tmp_path / "empty.xlsx", Sheet=[]): "is empty",
        written(tmp_path, whole[:60] + bytes(3000) + whole[3060:], "torn.xlsx"): "cannot read",
        written(tmp_path, whole[:-200], "cut.xlsx"): "not a whole .xlsx",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_table(path)


@pytest.mark.parametrize(
    ("encoding", "title"), [("cp1252", "Piñata®"), ("shift_jis", "表ソ"), ("utf-16-le", "Ωé")]
)
def test_an_encoding_goes_to_the_codec(tmp_path, encoding, title):
    path = written(tmp_path, gzip.compress(f"id,title\r\n1,{title}\r\n".encode(encoding)))
    assert read_table(path, encoding=encoding).frame.rows() == [("1", title)]


def test_a_wrong_encoding_names_the_flag(tmp_path):
    path = written(tmp_path, b"id,title\n1,Caf\xe9\x81\n")
    for encoding, cause in {
        None: "not UTF-8 text",
        "cp1252": "not cp1252 text",
        "base64": "not a text encoding",
        "ansi-ish": "not a text encoding",
    }.items():
        with pytest.raises(InputError, match=f"{cause}.*--encoding"):
            read_table(path, encoding=encoding)


def test_a_table_with_no_header_takes_names(tmp_path):
    path = written(tmp_path, "1\tboot\t[0.5,1,2,3,4]\n2\tpot\t[1,2,3,4,5]\n")
    table = read_table(path, column_names=["id", "title"])
    assert table.frame.columns == ["id", "title", "column_3"]
    assert table.frame["title"].to_list() == ["boot", "pot"]
    assert table.lines == [1, 2]


@pytest.mark.parametrize("opens", range(3))
@pytest.mark.parametrize("closes", range(3))
@pytest.mark.parametrize("later", range(3))
def test_an_open_quote_never_swallows_cells(tmp_path, opens, closes, later):
    rows = [[f"cell {row}{place}" for place in range(3)] for row in range(4)]
    rows[0][opens] = '"' + rows[0][opens]
    if (later, closes) != (0, opens):
        rows[later][closes] += '"'
    path = written(tmp_path, "".join("\t".join(row) + "\n" for row in [["a", "b", "c"], *rows]))
    assert read_table(path, ["a"]).frame.rows() == list(map(tuple, rows))


@pytest.mark.parametrize("block_bytes", [40, 1 << 20])
def test_cells_of_several_lines_read_as_the_csv_module_reads_them(
    tmp_path, monkeypatch, block_bytes
):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", block_bytes)
    cells = ["plain", 'é "quoted"\n\n"word"', "a,\nb", "one\n" * 12 + "end"]
    rows = [(str(number), *pair) for number, pair in enumerate(product(cells, cells))]
    with (path := tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([(), ("id", "a", "b"), *rows[:5], (), *rows[5:]])
    with path.open(encoding="utf-8") as file:
        reader = csv.reader(file)
        ends = [(reader.line_num, row) for row in reader]
    table = read_table(path, ["id"])
    assert table.frame.rows() == rows
    assert table.lines == [end + 1 for (end, _), (_, row) in pairwise(ends) if row][1:]


@pytest.mark.parametrize("last", [{}, {"title": None}, {"title": 7}, {"new": "key"}])
def test_a_late_line_of_json_may_differ_from_the_first(tmp_path, monkeypatch, last):
    monkeypatch.setattr("nearveil.tables.regular_json._BLOCK_BYTES", 40)
    rows = [{"id": number, "title": "boot"} for number in range(5)] + [{"id": 5, **last}]
    table = read_table(written(tmp_path, "\n".join(map(json.dumps, rows))))
    found = [{} for _ in rows]
    for name in table.frame.columns:
        cells = table.given.get(name)
        values = (
            zip(cells.rows, cells.values(), strict=True) if cells else enumerate(table.frame[name])
        )
        for row, value in values:
            found[row][name] = value
    assert found == rows


def test_cells_that_were_quoted_on_purpose_stay_whole(tmp_path):
    rows = [("1", "two\nlines", "x"), ("2", "a\ttab", 'a "word"'), ("3", "y", "a\tb\nc\nd")]
    with (tmp_path / "t.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([("a", "b", "c"), *rows])
    assert read_table(tmp_path / "t.tsv", ["a"]).frame.rows() == rows


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: {"products": rows},
        lambda rows: {"status": "ok", "errors": [], "result": {"points": rows, "next": None}},
    ],
)
def test_a_document_that_wraps_records_is_those_records(tmp_path, wrap, indent):
    rows = [{"id": number, "title": "long " * 100} for number in range(200)]
    path = written(tmp_path, json.dumps(wrap(rows), indent=indent) + "\n")
    assert read_table(path).frame.to_dicts() == rows


def test_one_record_with_a_list_inside_is_one_record(tmp_path):
    path = written(tmp_path, json.dumps({"id": 1, "variants": [{"id": 2}, {"id": 3}]}))
    assert read_table(path).frame["id"].to_list() == [1]


@pytest.mark.parametrize("typed", [False, True])
def test_fields_inside_objects_get_dotted_names(typed):
    rows = [{"id": 1, "p": {"title": "boot", "size": {"eu": 42}}}, {"id": 2, "p": {"title": "pot"}}]
    table = read_table(pl.DataFrame(rows) if typed else rows)
    flat = with_inner_columns(table)
    assert flat.frame.select(sorted(flat.inner)).rows() == [(42, "boot"), (None, "pot")]
    assert flat.frame["p"].equals(table.frame["p"])
    assert with_inner_columns(table, ["P.Title", "id"]).inner == {"p.title"}
