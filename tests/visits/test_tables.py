import gzip
import io
import json
from datetime import datetime

import pandas as pd
import polars as pl
import pytest

from nearveil import InputError, read_visits

CLEAN = (
    "user,time,url,title\n"
    "u1,2024-03-14 09:05:00,https://a.example/x,Café\n"
    "007,2024-03-01 13:30:00,https://b.example/y,Boots\n"
)
ROWS = [
    ("007", datetime(2024, 3, 1, 13, 30), "b.example", "/y", "Boots", None),
    ("u1", datetime(2024, 3, 14, 9, 5), "a.example", "/x", "Café", None),
]
FRAME = pl.read_csv(CLEAN.encode(), infer_schema=False)
TYPED = FRAME.with_columns(pl.col("time").str.to_datetime())


def parquet(frame):
    frame.write_parquet(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, name="given", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_visits(path, **options)

    return read


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": FRAME.write_csv(quote_style="always"),
    "quoted and padded": FRAME.write_csv(quote_style="always").replace(",", ", "),
    "title": "Visits in March,,,\n,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("007", "\ufeffuser,time,url,title\n007"),
    "no last newline": CLEAN.rstrip(),
    "other names": CLEAN.replace("user,time,url,title", "User ID,Visit Time,Page URL,PAGE_TITLE"),
    "date apart": CLEAN.replace("time", "date,time").replace(" 09", ",9").replace(" 13", ",13"),
    "days as numbers": CLEAN.replace("time", "date,time")
    .replace("2024-03-14 09:05:00", "45365,0.378472222")
    .replace("2024-03-01 ", "45352,"),
    "accents apart": CLEAN.replace("é", "e\u0301"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": FRAME.write_ndjson(),
    "json lines from windows": "\ufeff" + FRAME.write_ndjson().replace("\n", "\r\n\r\n"),
    "json lines with commas": FRAME.write_ndjson().replace("\n", ",\n"),
    "json array": json.dumps(FRAME.to_dicts(), indent=1),
    "parquet": parquet(TYPED),
    "gzipped parquet": gzip.compress(parquet(TYPED)),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_it_is_really_saved(read, form):
    visits = read(SAVED[form])
    assert (visits.table.rows(), visits.summary.records) == (ROWS, 2)


@pytest.mark.parametrize(
    "frames",
    [
        FRAME,
        TYPED.lazy(),
        TYPED.cast({"user": pl.Categorical}),
        [TYPED[0], FRAME[1]],
        TYPED.with_columns(date=pl.col("time").dt.date(), time=pl.col("time").dt.time()),
        pd.DataFrame(TYPED.to_dicts()),
        pd.DataFrame(TYPED.to_dicts()).set_index("time"),
    ],
)
def test_data_frames(frames):
    assert read_visits(frames).table.rows() == ROWS


def test_numbered_users_keep_their_names_when_one_is_missing(read):
    frame = pd.DataFrame({"user": [17, None], "time": "2024-03-14 09:05", "host": "a.example"})
    for visits in read_visits(frame), read(frame.to_csv()):
        assert (visits.table["user"].to_list(), visits.summary.dropped) == (["17"], {"no_user": 1})


@pytest.mark.parametrize(
    ("address", "host", "path"),
    [
        ("HTTPS://WWW.A.Example.:8443/B?q=1#f", "www.a.example", "/B"),
        ("https://u1:secret@a.example/#token=1", "a.example", "/"),
        ("https://a.example?next=/b", "a.example", None),
        ("https://a.example/@u1", "a.example", "/@u1"),
        ("a.example/go?to=https://b.example/", "a.example", "/go"),
        (" a.example:8080 ", "a.example", None),
        ("10.1.2.3", "10.1.2.3", None),
        ("http://[2001:DB8::1]:80/a", "2001:db8::1", "/a"),
        ("fe80::1", "fe80::1", None),
        ("//a.example/b", "a.example", "/b"),
        ("/Only/Path?x", "/only/path", "/Only/Path"),
    ],
)
def test_hosts_and_paths(address, host, path):
    table = read_visits(pl.DataFrame({"time": [1.7e9], "url": address})).table
    assert table.select("host", "path").rows() == [(host, path)]


def test_addresses_that_are_no_web_pages():
    urls = [
        "about:blank",
        "file:///a",
        "mailto:u1@a.example",
        "data:,1",
        None,
        "https://",
        "no url",
    ]
    summary = read_visits(pl.DataFrame({"time": 1.7e9, "url": urls})).summary
    assert summary.dropped == {"no_host": 3, "not_web": 4}


def test_columns_are_given_by_flag(read):
    text = "who,at,where,user\nu1,2024-03-14 09:05,a.example,other\n"
    with pytest.raises(
        InputError, match=r"given has no column of times \(--time-column or time_column=\).*'where'"
    ):
        read(text.replace("2024-03-14 09:05", "45365.4"))
    flags = {"user_column": "WHO", "time_column": "at", "host_column": "where"}
    assert read(text, **flags).table.select("user", "host").rows() == [("u1", "a.example")]
    with pytest.raises(InputError, match="no column 'person'"):
        read(text, **flags | {"user_column": "person"})


def test_a_table_with_no_users_is_named_after_its_file(read, tmp_path):
    text = "time,host\n2024-03-14 09:05,a.example\n"
    assert read(gzip.compress(text.encode()), "a/u.1.csv.gz").table["user"].to_list() == ["u.1"]
    read(text, "b/u.1.csv")
    assert read_visits(tmp_path).table["user"].to_list() == ["a/u.1", "b/u.1"]


def test_odd_cells_hurt_no_other_row_wherever_a_block_ends(read, monkeypatch):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", 100)
    titles = ['22" TV', '"two\nlines, ""quoted"""', "plain", "stray, comma"] * 10
    lines = (f"{n + 1700000000},{title},h{n}.example\n" for n, title in enumerate(titles))
    visits = read("time,title,host\n" + "".join(lines))
    assert visits.table["title"].to_list() == ['22" TV', 'two\nlines, "quoted"', "plain"] * 10
    assert visits.summary.dropped == {"unreadable": 10}


def test_a_title_in_a_tsv_may_begin_with_a_quote(read):
    rows = '1700000000\t"Open\ta.example\n1700000001\t"Shut" now\tb.example\n'
    assert read("time\ttitle\thost\n" + rows).table["title"].to_list() == ['"Open', '"Shut" now']


def test_a_bad_json_line_is_counted(read):
    visits = read(FRAME.write_ndjson().replace("\n", "\n{oops\n", 1))
    assert (visits.table.rows(), visits.summary.dropped) == (ROWS, {"unreadable": 1})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN[:-30], "truncated"),
        (FRAME.write_ndjson()[:-9], "truncated"),
        (parquet(TYPED)[:-20], "truncated"),
        (CLEAN.replace("Café", '"Café'), "line 2: a quote is unpaired"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "save it as CSV UTF-8"),
        (CLEAN.partition("\n")[2], "put column names on the first line"),
        ("user,time\nu1,2024-03-14 09:05\n", "no column of URLs or hosts"),
        (parquet(TYPED.with_columns(time=pl.lit([1]))), "plain text, numbers or times"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_table_is_named_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=f"given.*{cause}"):
        read(content)


def test_rows_are_sorted_stably():
    hosts = [f"h{n}.example" for n in range(5000)]
    frame = pl.DataFrame({"user": ["u2", "u1"] * 2500, "time": 1.7e9, "host": hosts})
    assert read_visits(frame).table["host"].to_list() == hosts[1::2] + hosts[::2]
