import gzip
import json
from datetime import datetime

import pytest

from nearveil import InputError, read_visits
from nearveil.tables.packed import zstd
from nearveil.visits import scan_visits


def squid(url="http://a.example/", user="u1", result="TCP_MISS/200", time="1714996800.250"):
    return f"{time}     11 10.0.0.1 {result} 9 GET {url} {user} HIER_DIRECT/192.0.2.1 text/html\n"


def zeek(fields, *rows):
    lines = ["#separator \\x09", f"#fields {fields}", *rows, "#close 2024-05-06-13-00-00"]
    return "\n".join([lines[0], *(line.replace(" ", "\t") for line in lines[1:])]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "given.log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_visits(path, **{"timezone": "UTC"} | options)

    return read


def test_squids_padding_does_not_break_the_split(read):
    visits = read("1.000     11 10.0.0.1 TCP_MISS/200 9 GET http://a.example/ - NONE/- -")
    first = ("10.0.0.1", datetime(1970, 1, 1, 0, 0, 1), "a.example", "/", None, None)
    assert visits.table.rows() == [first]
    assert "client address" in visits.summary.notes[0]


def test_squid_with_single_spaces_or_tabs(read):
    lines = squid() + " ".join(squid().split()) + "\n" + "\t".join(squid().split()) + "\n"
    assert read(lines).table.select("user", "host").rows() == [("u1", "a.example")] * 3


@pytest.mark.parametrize(
    ("logged", "name"),
    [("u 1 b", "u 1 b"), ("corp\\\\u1", "corp\\u1"), ("u%C3%A9%25", "ué%"), ("EU/u1", "EU/u1")],
)
def test_squid_user_names_are_whole_and_decoded(read, logged, name):
    assert read(squid(user=logged)).table["user"].to_list() == [name]


def test_squid_counts_every_line_that_is_no_visit(read):
    lines = [
        "half a line from a rotation\n",
        squid("B.example:443"),
        squid(user="-", result="TCP_DENIED/407"),
        squid("error:invalid-request"),
        squid("/bare"),
        "\n",
        squid()[:50],
    ]
    visits = read("".join(lines))
    assert visits.table["host"].to_list() == ["b.example"]
    assert visits.summary.records == 6
    assert visits.summary.dropped == {
        "no_host": 1,
        "not_web": 1,
        "proxy_challenge": 1,
        "unreadable": 2,
    }


def test_a_year_past_9999_is_only_unreadable(read):
    assert read(squid(time="1711714996800.250") + squid()).summary.dropped == {"unreadable": 1}


def test_squid_with_blank_lines_anywhere(read):
    summary = read("\n" + squid() + "\n \n" + squid(user="u 2") + "\n\n").summary
    assert (summary.records, summary.users) == (2, 2)


def test_stray_bytes_do_not_stop_a_log(read):
    content = squid("http://a.example/caf\xe9").encode("latin-1") + b"\0\0\0\n" + squid().encode()
    assert read(content).summary.visits == 2


def test_zeek_follows_changes_of_fields_and_keeps_a_hash(read):
    http = zeek("ts id.orig_h host uri", "1714996800.5 10.0.0.1 A.example:8080 /a#b")
    ssl = zeek("ts server_name id.orig_h", "1714996801.0 b.example 10.0.0.2", "1714996802.0 - ::1")
    dns = zeek("ts id.orig_h query", "1714996803.0 10.0.0.3 c.example", "1714996803.0 ::1 (empty)")
    visits = read(http + ssl + dns)
    assert visits.table.select("user", "host", "path").rows() == [
        ("10.0.0.1", "a.example", "/a#b"),
        ("10.0.0.2", "b.example", None),
        ("10.0.0.3", "c.example", None),
    ]
    assert visits.summary.dropped == {"no_host": 2}


def test_zeek_rows_that_disagree_with_their_header_are_counted(read):
    rows = [
        "1714996800.0 ::1 a.example /",
        "1714996800.0 ::1 a.ex",
        "1714996800.0 ::1 x a.example /",
    ]
    summary = read(zeek("ts id.orig_h host uri", *rows)).summary
    assert (summary.visits, summary.dropped) == (1, {"unreadable": 2})


def test_zeek_takes_its_user_from_a_flag(read):
    log = zeek("ts id.orig_h host username", "1714996800.0 ::1 a.example u1")
    assert read(log).table["user"][0] == "::1"
    assert read(log, user_column="username").table["user"][0] == "u1"


@pytest.mark.parametrize("header", ["", "#separator \\x09\n#path\thttp\n"])
def test_zeek_without_fields_is_refused(read, header):
    with pytest.raises(InputError, match=r"given\.log is a Zeek log with no #fields"):
        read(header + "1714996800.000000\tCabc123\t10.0.0.1\ta.example\n")


@pytest.mark.parametrize("time", [1714996800.25, 1714996800250, "2024-05-06T12:00:00.250000Z"])
@pytest.mark.parametrize("key", ["host", "server_name", "query"])
def test_zeek_json_in_each_time_format(read, time, key):
    start = {"ts": time, "id.orig_h": "::1", "cipher": "x"}
    visits = read(f"{json.dumps(start)}\n{json.dumps(start | {key: 'a.example'})}\n")
    assert visits.table.select("time", "host").rows() == [
        (datetime(2024, 5, 6, 12, 0, 0, 250_000), "a.example")
    ]
    assert visits.summary.dropped == {"no_host": 1}


@pytest.mark.parametrize(
    ("start", "target", "row"),
    [
        ("10.0.0.1 - u1@a.example", "GET /A?token=1 HTTP/1.1", ("u1@a.example", "/a", "/A")),
        ("A.example:80 10.0.0.1 - -", "GET /x HTTP/1.1", ("10.0.0.1", "a.example", "/x")),
        ("a.example 10.0.0.1 - u 1", "-", ("u 1", "a.example", None)),
        ("10.0.0.1, 10.0.0.2 - -", "GET //x HTTP/1.1", ("10.0.0.1", "/x", "/x")),
        (r"::1 - corp\\u\xC3\xA9", "GET /x HTTP/1.1", ("corp\\ué", "/x", "/x")),
        ('::1 - ""', "GET /x HTTP/1.1", ("::1", "/x", "/x")),
        ("::1 - -", r"GET http://b.example/\"q HTTP/1.0", ("::1", "b.example", r"/\"q")),
    ],
)
def test_combined(read, start, target, row):
    table = read(f'{start} [06/May/2024:13:30:00 +0130] "{target}" - 5 "-" "Agent [1]"\n').table
    assert table.select("user", "host", "path").rows() == [row]
    assert table["time"][0] == datetime(2024, 5, 6, 12)


def test_a_refused_password_is_no_visit_by_the_name_that_was_typed(read):
    line = '10.0.0.9 - u1 [06/May/2024:13:30:00 +0000] "GET / HTTP/1.1" {} 5\n'
    assert read(line.format(401) + line.format(200)).table["user"].to_list() == ["10.0.0.9", "u1"]


def test_w3c_as_its_standard_spells_dates_and_times(read):
    log = "#Date: 12-Jan-1996 00:00:00\n#Fields: time cs-uri\n00:34:23.5 /a\n23:21 /b\n00:01 /c\n"
    times = read(log).table["time"].dt.to_string("%d %H:%M").to_list()
    assert times == ["12 00:34", "12 23:21", "13 00:01"]


def test_w3c_follows_changes_of_fields_and_is_in_utc(read):
    visits = read(
        "#Fields: date time c-ip cs-host cs-uri-stem\n2024-05-06 12:00:00 ::1 a.example /\n"
        "#Fields: cs-username date time cs-uri-stem\nu1 2024-05-06 13:00:00 /Mail\n"
        "#Fields: date-local time-local c-ip cs-uri\n2024-05-06\t16:00:00\t::2\thttp://b.example/\n",
        timezone="Europe/Paris",
    )
    assert visits.table["host"].to_list() == ["a.example", "b.example", "/mail"]
    assert visits.table["time"].dt.hour().to_list() == [14, 16, 15]


def test_w3c_with_no_dates_passes_midnight(read):
    times = ["23:59:58", "00:00:01", "23:59:59", "00:00:02", "15:00:00"]
    lines = "".join(f"{time} ::1 /\n" for time in times)
    table = read(f"#Date: 2024-05-06 23:00:00\n#Fields: time c-ip cs-uri-stem\n{lines}").table
    assert table["time"].dt.day().to_list() == [6, 6, 7, 7, 7]


def test_w3c_reports_a_cell_that_its_header_lacks(read):
    visits = read(
        "#Fields: date time c-ip cs-host sc-filter-result cs-categories\n"
        '2024-05-06 12:00:00 ::1 a.example "Agent 1.0" OBSERVED "News/Media;Sport"\n'
        "2024-05-06 12:00:00 ::1\n"
    )
    assert visits.table["category"].to_list() == ["News/Media;Sport"]
    assert visits.summary.dropped == {"unreadable": 1}
    assert any("more or fewer cells" in note for note in visits.summary.notes)


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_compressed_logs_are_read_whole_or_refused(read, pack):
    packed = pack(squid().encode() * 3) + pack(squid().encode() * 2)
    assert read(packed).summary.visits == 5
    with pytest.raises(InputError, match=r"given\.log is a truncated or damaged compressed file"):
        read(packed[:-9])


@pytest.mark.parametrize("pack", [gzip.compress, zstd.compress])
def test_a_bomb_is_refused(read, pack, monkeypatch):
    monkeypatch.setattr("nearveil.tables.packed.FREE_EXPANSION_BYTES", 1 << 20)
    with pytest.raises(InputError, match="decompression bomb"):
        read(pack(squid().encode() + b"\n" * (8 << 20)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0", "neither Unicode text nor"),
        (b"<html><body></body></html>", "is XML or a web page"),
        (b"PK\x03\x04", "unpack it"),
        (b"Dear diary\nit rained\n", "not a history or log"),
        (b'{"Browser History": [{"url": "https://a.ex', "truncated or damaged JSON"),
        (b"[" * 100_000, "damaged JSON"),
        (b"PAR1 cut", "truncated or damaged Parquet"),
        (b"#Software: IIS\n2024-05-06 12:00:00 /\n", "no #Fields"),
        (squid().encode() + b"x" * (5 << 20), "has a line of over"),
        (b"x" * (5 << 20), "has a line of over"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"given\.log.*{cause}"):
        read(content)


def test_a_folder_is_read_once_and_says_what_it_passed_over(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/access.log.1.gz").write_bytes(gzip.compress(squid(user="u2").encode()))
    (tmp_path / "access.log").write_text(squid())
    (tmp_path / "conn.log").write_text(zeek("ts id.orig_h proto", "1714996800.0 ::1 tcp"))
    (tmp_path / "software.log").write_text(zeek("ts host name", "1714996800.0 10.0.0.1 curl"))
    (tmp_path / "README").write_text("Logs of the proxy\n")
    (tmp_path / "state.json").write_text('{\n"a": "2024-05-06 12:00",\n"b": "2024-05-07 12:00"\n}')
    summary = read_visits([tmp_path, tmp_path / "access.log"], timezone="UTC").summary
    assert summary.visits == 2
    assert [note.split()[1].rstrip(":") for note in summary.notes] == [
        str(tmp_path / "README"),
        str(tmp_path / "conn.log"),
        str(tmp_path / "software.log"),
        str(tmp_path / "state.json"),
    ]
    assert "Logs of the proxy" not in summary.notes[0]
    with pytest.raises(InputError, match="README is not a history"):
        read_visits([tmp_path, tmp_path / "README"])


def test_a_long_log_streams_in_order_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", 20_000)
    path, reports = tmp_path / "access.log", []
    path.write_text("".join(squid(f"http://h{n}.example/", f"u{n % 7}") for n in range(2000)))
    stream = scan_visits(path, columns=["host"], progress=lambda *report: reports.append(report))
    batches = list(stream)
    assert max(batch.height for batch in batches) < 250
    assert [host for b in batches for host in b["host"]] == [f"h{n}.example" for n in range(2000)]
    assert (stream.summary.visits, stream.summary.users) == (2000, 7)
    assert reports == sorted(reports)
    assert reports[0][1] < reports[-1][1] == reports[-1][2] == path.stat().st_size
