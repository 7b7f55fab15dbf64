"""Logs whose users or sites are easily mistaken."""

import json
from datetime import datetime

import polars as pl
import pytest

from nearveil import InputError, read_visits
from nearveil.visits import write_visits

TIME = "2024-03-15T10:00:00Z"
SITES = ["https://a.example/x", "https://b.example/y"]
ADDRESSES = ["10.0.0.1", "10.0.0.2"]
NAMES = ["ann", "bob"]
PUBLIC = ["151.101.0.1", "151.101.0.2"]


def read(**columns):
    site = {} if {"url", "RemoteUrl", "cs-host"} & {*columns} else {"url": SITES}
    return read_visits(pl.DataFrame({"time": TIME, **site, **columns}), timezone="UTC").table


@pytest.mark.parametrize(
    ("columns", "users"),
    [
        ({"RemoteUrl": SITES, "RemoteIP": PUBLIC, "LocalIP": ADDRESSES}, ADDRESSES),
        ({"RemoteUrl": SITES, "RemoteIP": PUBLIC, "InitiatingProcessAccountName": NAMES}, NAMES),
        ({"remote_ip": PUBLIC, "local_ip": "10.0.0.9"}, PUBLIC),
        ({"ip": PUBLIC[0], "sAMAccountName": NAMES}, NAMES),
        ({"client_ip": PUBLIC[0], "device_name": NAMES}, NAMES),
        ({"client_ip": PUBLIC[0], "device_local_ip": ADDRESSES}, ADDRESSES),
        ({"client_ip": PUBLIC, "device_name": "edge"}, PUBLIC),
        ({"client_ip": ADDRESSES[0], "device_name": ["east", "west"]}, ADDRESSES[:1] * 2),
        ({"src": ADDRESSES, "user": ["unknown", "N/A"]}, ADDRESSES),
        ({"src": ADDRESSES, "user": ["(null)", "Na"]}, [ADDRESSES[0], "Na"]),
        ({"user": ["ann", "Unknown"], "email": [None, "bob"]}, NAMES),
        ({"ip": ADDRESSES, "remote_user": "ceo", "status": [401, 200]}, [ADDRESSES[0], "ceo"]),
        ({"ip": ADDRESSES, "cs-username": NAMES, "status": 401, "s-action": "TCP_MISS"}, NAMES),
    ],
)
def test_the_user(columns, users):
    assert read(**columns)["user"].to_list() == users


def test_either_end_could_be_the_client():
    with pytest.raises(InputError, match="either 'remote_ip' or 'local_ip'"):
        read(url=SITES * 2, remote_ip=PUBLIC * 2, local_ip=sorted(ADDRESSES * 2))


def test_a_saved_name_is_never_a_placeholder(tmp_path):
    (tmp_path / "unknown.csv").write_text(f"time,url\n{TIME},{SITES[0]}\n")
    write_visits([read_visits(tmp_path / "unknown.csv").table], "UTC", tmp_path / "saved.csv")
    assert read_visits(tmp_path / "saved.csv").table["user"].to_list() == ["unknown"]


def test_a_table_with_the_names_of_w3c_keeps_its_paths():
    table = read(**{"cs-host": ["a.example", "b.example"], "cs-uri-stem": ["/x", "/y"]})
    assert table["path"].to_list() == ["/x", "/y"]


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("https://urldefense.com/v3/__https://a.example/x__;!!abc$", "/x"),
        ("https://urldefense.com/v3/__https:/a.example/x__y*secret__;Iw!!abc$", "/x__y"),
        ("https://urldefense.us/v3/__https://a.example/c**Ax__;Kys!!abc$", "/c++x"),
        ("https://urldefense.proofpoint.com/v2/url?u=https-3A__a.example_x-2Dy&d=D", "/x-y"),
        ("https://linkprotect.cudasvc.com/url?a=https%3a%2f%2fa.example%2fx&c=E", "/x"),
    ],
)
def test_a_mail_filters_link_is_a_visit_to_its_target(url, path):
    assert read(url=[url]).select("host", "path").rows() == [("a.example", path)]


SQUID = "1710496800.000 12 10.0.0.1 TCP_MISS/200 9 GET http://a.example/x - HIER_DIRECT/1.2.3.4 -"
COMBINED = '10.0.0.1 - - [15/Mar/2024:10:00:00 +0000] "GET http://a.example/x HTTP/1.1" 200 9'
CELLS = [TIME, "10.0.0.1", SITES[0]]


@pytest.mark.parametrize(
    "text",
    [
        f"<134>1 1710496800.0 MX urls src=10.0.0.1:5 dst=1.2.3.4:443 mac=A request: GET {SITES[0]}",
        f'<134>1 {TIME} gw CP 1 - [time:"1710496800"; src:"10.0.0.1"; resource:"{SITES[0]}"]',
        f"time,src,query\n{TIME},10.0.0.1,(1)a(7)example(0)",
        json.dumps({"log": SQUID + "\n", "time": TIME}),
        json.dumps({"result": {"_raw": COMBINED, "_time": TIME, "host": "web.corp.example"}}),
        f"time,message\n{TIME},Mar 15 10:00:00 proxy squid[1]: {SQUID}",
        json.dumps({"columns": ["time", "ip", "url"], "data": [CELLS]}),
        json.dumps(
            {"tables": [{"columns": [{"name": n} for n in ("time", "ip", "url")], "rows": [CELLS]}]}
        ),
    ],
)
def test_other_shapes_of_one_visit(tmp_path, text):
    (tmp_path / "log").write_text(text + "\n")
    table = read_visits(tmp_path / "log", timezone="UTC").table
    assert table.select("user", "time", "host").rows() == [
        ("10.0.0.1", datetime(2024, 3, 15, 10), "a.example")
    ]


def test_every_record_around_a_line_is_counted():
    summary = read_visits(pl.DataFrame({"log": [SQUID, None, "", "starting"]})).summary
    assert (summary.visits, summary.dropped) == (1, {"unreadable": 3})


def test_other_lines_in_a_column_are_named_as_the_cause():
    with pytest.raises(InputError, match="whole lines of a log in its column '_raw'"):
        read_visits(pl.DataFrame({"_time": [TIME], "_raw": [f"a=1 b=2 c=3 url={SITES[0]}"]}))
