"""Whatever a file holds, the readers of logs and catalogues parse it or raise InputError."""

import gzip
import io
import json
import sqlite3
import zipfile
from contextlib import closing, suppress
from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import parametric
from scipy import sparse

from nearveil import InputError, read_visits
from nearveil.catalog import read_catalog, read_queries
from nearveil.visits.export import SAVED_COLUMNS

VISITS = pl.DataFrame(
    {
        "user": ["u1", "u2"],
        "time": [datetime(2024, 5, 13, 12), datetime(2024, 5, 6, 23, 59, 1)],
        "url": ["https://a.example/x?q", "b.example:443"],
        "title": ['Café, "open"', None],
    }
)
ITEMS = pl.DataFrame({"id": [1, 2], "title": ["Boots &amp; <b>hats", "Tea"], "price": [0.0, 1.5]})
NESTED = ITEMS.with_columns(tags=["a", "b"], embedding=[0.5, 2.0], size=pl.struct(eu=42))
CHROME = """
CREATE TABLE urls (id INTEGER PRIMARY KEY, url, title);
CREATE TABLE visits (id INTEGER PRIMARY KEY, url, visit_time, transition);
INSERT INTO urls VALUES (1, 'https://a.example/', 'A');
INSERT INTO visits VALUES (1, 1, 13359470400000000, 805306368);
"""
FIREFOX = """
CREATE TABLE moz_places (id INTEGER PRIMARY KEY, url, title);
CREATE TABLE moz_historyvisits (
    id INTEGER PRIMARY KEY, from_visit, place_id, visit_date, visit_type);
INSERT INTO moz_places VALUES (1, 'https://a.example/', 'A');
INSERT INTO moz_historyvisits VALUES (1, 0, 1, 1714996800000000, 1);
"""
SAFARI = """
CREATE TABLE history_items (id INTEGER PRIMARY KEY, url);
CREATE TABLE history_visits (
    id INTEGER PRIMARY KEY, history_item, visit_time, title, redirect_destination);
INSERT INTO history_items VALUES (1, 'https://a.example/');
INSERT INTO history_visits VALUES (1, 1, 736689600.25, 'A', NULL);
"""


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def database(script):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(f"PRAGMA page_size = 512; {script}")
        return connection.serialize()


LOGS = {
    "squid": b"1714996800.250     11 10.0.0.1 TCP_MISS/200 9 GET http://a.example/ %C3 NONE/- -\n"
    b"1714996801.000 123456 ::1 TCP_TUNNEL/200 9 CONNECT b.example:443 - HIER_DIRECT/::2 -\n",
    "zeek": b"#separator \\x09\n#unset_field\t-\n#fields\tts\tid.orig_h\thost\turi\tstatus_code\n"
    b"1714996800.000000\t::1\ta.example\t/\t200\n1714996801.000000\t::2\tb.example\t-\t-\n#close\n",
    "zeek.json": b'{"ts": 1714996800.5, "id.orig_h": "::1", "host": "a.example", "uri": "/"}\n'
    b'{"ts": "2024-05-06T12:00:00Z", "id.orig_h": "::1", "query": "b.example"}\n',
    "w3c": b"#Date: 2024-05-06 23:00:00\n#Fields: time cs-host sc-filter-result cs-categories\n"
    b'23:59:58 a.example OBSERVED "News;Sport"\n'
    b"#Fields: date time cs-username cs-uri\n2024-05-06\t12:00:00\tu1\thttp://b.example/\n",
    "combined": b'a.example:80 ::1 - u1 [06/May/2024:13:30:00 +0130] "GET /x HTTP/1.1" 200 5\n'
    b'10.0.0.1, ::2 - - [06/May/2024:13:30:01 -0000] "GET /\\" HTTP/1.0" - -\n',
    "csv": saved(VISITS.write_csv),
    "typed.csv": b"Visits;;\ndate;time;site\n"
    b"13/05/2024;1:05 pm;a.example\n45365;0,378472;b.example\n",
    "saved.csv": b"user,time,host,path,title,category,utc,timezone\n"
    b"'=1,2024-05-06T14:00:00,a.example,/,,,2024-05-06T12:00:00Z,Europe/Paris\n"
    b"u2,2024-05-06T15:00:00,b.example,,,,,Europe/Paris\n",
    "jsonl": saved(VISITS.write_ndjson),
    "json": saved(VISITS.write_json),
    "takeout": b'{"Browser History": [\n'
    b'{"time_usec": 1714996800000000, "url": "https://a.example"},\n'
    b'{"time_usec": 1714996801000000, "url": "http://b.example", "page_transition": "LINK"}]}',
    "parquet": saved(lambda file: VISITS.write_parquet(file, compression="uncompressed")),
    "utf16": VISITS.write_csv(separator="\t").encode("utf-16"),
    "gz": gzip.compress(saved(VISITS.write_csv), mtime=0),
    "chrome": database(CHROME),
    "firefox": database(FIREFOX),
    "safari": database(SAFARI),
}
CATALOGUES = {
    "csv": saved(ITEMS.write_csv),
    "lists.csv": b'id,tags,vector\na,"[\'x\', \'y\']","[1, 2.5]"\nb,x;z,"[0, 1e3]"\n',
    "numbers.csv": b"Sizes;;\nx;y;z\n1,5;1.200,25;3\n2;-4e2;0\n",
    "feed.tsv": b"id\ttitle\tlink\timage link\tavailability\na\tBoots\thttp://a\t\tin stock\n"
    b'b\t22" TV\thttp://b\thttp://c\tout of stock\n',
    "rss.xml": b'<?xml version="1.0"?><rss xmlns:g="http://base.google.com/ns/1.0"><channel>'
    b"<item><g:id>a</g:id><title><![CDATA[Boots]]></title><g:tax><g:rate>1</g:rate></g:tax></item>"
    b"<item><g:id>b</g:id><title>Tea</title><g:tax>2</g:tax><g:tax/></item></channel></rss>",
    "atom.xml": b'<feed><entry><id>a</id><title>Boots</title><link href="http://a"/></entry>'
    b"<entry><id>b</id><summary>Tea</summary></entry></feed>",
    "jsonl": saved(NESTED.write_ndjson),
    "json": saved(NESTED.write_json),
    "parquet": saved(lambda file: NESTED.write_parquet(file, compression="uncompressed")),
    "txt": b"waterproof boots\ntea; kitchen\n",
    "npy": saved(lambda file: np.save(file, np.eye(2, dtype="f4"))),
    "fvecs": np.array([[2, 0, 1], [2, 1, 0]], "<i4").tobytes(),
    "npz": saved(lambda file: sparse.save_npz(file, sparse.eye_array(2).tocsr(), False)),
}
TOKENS = [
    *(bytes([code]) for code in b"\0\t\n\r \"#'*,-./09:;<>[\\]^{|}\x7f\xff"),
    *b"null true [] {} [[1]] 1e999 NaN -1 99999999999999999999999 \\ud800 &#0; %FF".split(),
    *b"id time date url user title tags vector utc score #Fields: #fields #separator".split(),
    *(text.encode() for text in "\ufeff\u2028\u0663\u00e9\U0001f600"),
]
EDITS = st.lists(
    st.tuples(
        st.integers(0, 9_972),
        st.sampled_from([0, 0, 1, 1, 1, 2, 4, 9, 30, 10_000]),
        st.sampled_from(TOKENS) | st.binary(max_size=4) | st.integers(1, 80),
    ),
    min_size=1,
    max_size=4,
)
"""Where, how many bytes go, and what comes instead: bytes, or so many of those before again."""
COLUMNS = st.sampled_from(
    [
        *(("log", VISITS, name) for name in [*VISITS.columns, "date", "status", "category"]),
        *(("catalogue", frame, name) for frame in (ITEMS, NESTED) for name in NESTED.columns),
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "*", ""]), inner)
    ),
    max_leaves=4,
)


def edited(content, edits):
    for place, removed, added in edits:
        at = place * 7_919 % (len(content) + 1)  # Hypothesis favours small numbers.
        added = content[max(at - added, 0) : at] if isinstance(added, int) else added
        content = content[:at] + added + content[at + removed :]
    return content


def read_log(path):
    visits = read_visits(path, timezone="Europe/Paris", columns=SAVED_COLUMNS)
    summary = visits.summary
    assert summary.records - sum(summary.dropped.values()) == summary.visits == len(visits.table)
    assert visits.table.select("user", "time", "host").null_count().row(0) == (0, 0, 0)
    return summary.visits


def read_items(path, **options):
    records = read_catalog(path, **options).records
    assert len({*records["id"]}) == len(records)
    json.dumps(records.to_dicts(), allow_nan=False, ensure_ascii=False).encode()
    return len(records)


READERS = {
    "log": [read_log],
    "catalogue": [read_items, lambda path: read_items(path, prefer_tags=True), read_queries],
}
SAMPLES = {f"log.{name}": content for name, content in LOGS.items()}
SAMPLES |= {f"catalogue.{name}": content for name, content in CATALOGUES.items()}


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")

    def check(name, content):
        (folder / name).write_bytes(content)
        for read in READERS[name.partition(".")[0]]:
            with suppress(InputError):
                read(folder / name)

    return check


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_are_valid(tmp_path, name):
    (tmp_path / name).write_bytes(SAMPLES[name])
    assert READERS[name.partition(".")[0]][0](tmp_path / name) > 0


def arrow_file(column):
    table = VISITS.to_arrow().append_column("extra", column)
    return saved(lambda file: pq.write_table(table, file))


def json_file(member):
    return b'{"title": "A", "time": 1714996800, "url": "a.example", %s}\n' % member * 2


ODDITIES = {
    "map": arrow_file(pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64()))),
    "wide decimal": arrow_file(pa.array([1, None], pa.decimal256(70, 2))),
    "half an hour east": arrow_file(pa.array([0, 1], pa.timestamp("ms", "+05:30"))),
    "infinity": arrow_file(pa.array([2**63 - 1, 0], pa.timestamp("us"))),
    "far date": arrow_file(pa.array([2**30, 0], pa.date32())),
    "half an emoji": json_file(b'"\\ud83d": "\\ud83d"'),
    "deep": json_file(b'"x": ' + b'{"a": ' * 600 + b"1.5" + b"}" * 600),
    "as deep as is kept": json_file(b'"x": ' + b'{"a": ' * 10 + b"1.5" + b"}" * 10),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_valid_files_that_polars_cannot_take_as_they_are(tmp_path, name):
    (tmp_path / "file").write_bytes(ODDITIES[name])
    assert read_log(tmp_path / "file") == read_items(tmp_path / "file") == 2


@given(st.sampled_from([name for name in SAMPLES if name.startswith("log")]), EDITS)
def test_edited_logs(check, name, edits):
    check(name, edited(SAMPLES[name], edits))


@given(st.sampled_from([name for name in SAMPLES if name.startswith("catalogue")]), EDITS)
def test_edited_catalogues(check, name, edits):
    check(name, edited(SAMPLES[name], edits))


@given(st.sampled_from(list(SAMPLES)), st.integers(0, 16), st.binary(max_size=200))
def test_raw_bytes_after_a_signature(check, name, kept, noise):
    check(name, SAMPLES[name][:kept] + noise)


@given(st.sampled_from(["data", "indices", "indptr", "shape", "format"]), EDITS)
def test_edited_arrays_behind_a_right_checksum(check, member, edits):
    def write(file):
        with (
            zipfile.ZipFile(io.BytesIO(CATALOGUES["npz"])) as old,
            zipfile.ZipFile(file, "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, edited(old.read(name), edits if member in name else []))

    check("catalogue.npz", saved(write))


@given(COLUMNS, st.data())
def test_columns_of_any_type(check, place, data):
    role, frame, name = place
    columns = parametric.series(name=name, min_size=2, max_size=2, excluded_dtypes=pl.Object)
    check(f"{role}.parquet", saved(frame.with_columns(data.draw(columns)).write_parquet))


@given(COLUMNS, st.tuples(JSON_VALUES, JSON_VALUES), st.booleans())
def test_json_values_of_any_kind(check, place, values, is_array):
    role, frame, name = place
    rows = zip(json.loads(frame.write_json()), values, strict=True)
    lines = [json.dumps(row | {name: value}) for row, value in rows]
    check(f"{role}.json", (f"[{','.join(lines)}]" if is_array else "\n".join(lines)).encode())
