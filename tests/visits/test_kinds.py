"""The same three visits, in other files of each kind that the reader mends."""

import io
import json
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import polars as pl
import pytest
import xlsxwriter

from nearveil import InputError, read_visits

VISITS = [
    ("ann", "10.0.0.1", datetime(2024, 1, 15, 9, 0, 1), "news.example"),
    ("bob", "10.0.0.2", datetime(2024, 1, 15, 9, 5), "shop.example"),
    ("ann", "10.0.0.1", datetime(2024, 1, 15, 9, 10), "mail.example"),
]


def lines(template, header=None):
    """Fill $-names in for each visit. Times are UTC, but for $tokyo."""
    filled = [] if header is None else [header]
    for number, (user, ip, time, host) in enumerate(VISITS):
        values = {
            "user": user,
            "ip": ip,
            "host": host,
            "iso": f"{time:%FT%TZ}",
            "wall": f"{time:%F %T}",
            "tokyo": f"{time + timedelta(hours=9):%F %T}",
            "bsd": f"{time:%b %d %T}",
            "clock": f"{time:%T}",
            "unix": str((time - datetime(1970, 1, 1)) // timedelta(seconds=1)),
            "n": str(number),
        }
        line = template
        for name, value in values.items():
            line = line.replace(f"${name}", value)
        filled.append(line)
    return "\n".join(filled) + "\n"


def records(template):
    return [json.loads(line) for line in lines(template).splitlines()]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "given"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_visits(path, **{"timezone": "UTC"} | options)

    return read


def check(visits):
    by_name = [(user, time, host) for user, _, time, host in VISITS]
    by_address = [(ip, time, host) for _, ip, time, host in VISITS]
    table = visits.table.sort("time").with_columns(pl.col("user").str.strip_suffix("@corp.example"))
    is_addressed = any(
        "each client address is treated as a user" in note for note in visits.summary.notes
    )
    assert table.select("user", "time", "host").rows() == (by_address if is_addressed else by_name)


SQUID = "$unix.000     70 $ip TCP_MISS/200 206 GET http://$host/ $user HIER_DIRECT/192.0.2.1 -"
APACHE = '$host:443 $ip - $user [15/Jan/2024:$clock +0000] "GET / HTTP/1.1" 200 5 "-" "a b=1"'
NESTED = '{"ts": "$iso", "user": {"name": "$user"}, "url": {"full": "https://$host/"}}'
PAIRS = 'time=$iso user=$user url="https://$host/" action=allow'

KINDS = {
    "a collector's host beside dest": lines(
        "$iso,web01.corp.example,$user,$host", "_time,host,user,dest"
    ),
    "two proxies": lines("$iso,proxy$n.corp.example,$user,$host/a", "time,host,user,uri"),
    "two proxies and a site": lines("$iso,fw-$n,$user,$host,/a", "time,host,user,site,uri_path"),
    "a Windows domain": lines("$iso,corp.example,$user,$host", "time,domain,user,dest_host"),
    "a tenant and a login": lines("$iso,t1,$user,$host", "time,account_id,UserPrincipalName,fqdn"),
    "emails under any name": lines("$iso,t1,$user@corp.example,$host", "time,account,Actor,site"),
    "a login and its email": lines("$iso,$user,$user@x.example,$host", "time,user,email,host"),
    "a user by another name": lines("$iso,$ip,$user,$host", "time,ip,Authenticated User,host"),
    "Palo Alto's export": lines(
        "1,2020/01/01 00:00:00,$wall,$ip,192.0.2.1,$user,,$host/",
        "Domain,Receive Time,Generate Time,Source address,Destination address,Source User,"
        "Destination User,URL/Filename",
    ),
    "pairs inside a table": lines("$iso\t$user\t$host\ta=1 b=2 c=3", "time\tuser\thost\tmessage"),
    "a referrer": lines("$iso,$user,http://r.example/,http://$host/", "ts,user,referer,target"),
    "names in another language": lines("$wall;$user;https://$host/", "Zeit;Login;Adresse"),
    "a time that is a duration": lines("12,$iso,$user,$host", "time,Logged,user,host"),
    "a page that looks like a host": lines("$iso,$user,$host,index.html", "time,user,host,url"),
    "a client with its port": lines("$iso,$ip:5000$n,$host", "time,src,domain"),
    "a zone's name": lines("$tokyo,Asia/Tokyo,$user,$host", "time,Time Zone,user,host"),
    "a zone's offset": lines("$tokyo,GMT+09:00,$user,$host", "time,tz,user,host"),
    "an offset outranks the zone": lines("$iso,+0900,$user,$host", "time,tz,user,host"),
    "a mail filter's wrapper": lines(
        "$iso,$user,https://eur01.safelinks.protection.outlook.com/?url=https%3A%2F%2F"
        "l.facebook.com%2Fl.php%3Fu%3Dhttps%253A%252F%252F$host%252F&data=05",
        "time,user,url",
    ),
    "Elasticsearch's answer": json.dumps(
        {"took": 3, "hits": {"total": {"value": 3}, "hits": records(f'{{"_source": {NESTED}}}')}}
    ),
    "Elasticsearch's fields": lines(
        '{"fields": {"@timestamp": ["$iso"], "user.name": ["$user"], "url.domain": ["$host"]}}'
    ),
    "Splunk's JSON": lines(
        '{"preview": false, "result": {"_time": "$iso", "host": "idx.corp.example", '
        '"user": "$user", "url": "$host:443"}}'
    ),
    "ECS with both ends": lines(
        '{"@timestamp": "$iso", "agent": {"hostname": "a.corp.example"}, "destination": '
        '{"ip": "192.0.2.1", "domain": "$host"}, "source": {"ip": "$ip", "domain": "pc.example"}}'
    ),
    "nested and dotted at once": lines(NESTED).replace(
        '"user": {"name": "bob"}', '"user.name": "bob"'
    ),
    "Suricata's lists": lines(
        '{"timestamp": "$iso", "src_ip": "$ip", "dns": {"queries": [{"rrname": "$host", '
        '"rrtype": "A"}]}}'
    ),
    "Caddy": lines(
        '{"ts": $unix.0, "request": {"remote_ip": "$ip", "host": "$host", "uri": "/a", '
        '"headers": {"User-Agent": ["x"]}}, "user_id": "$user", "status": 200}'
    ),
    "AdGuard Home": lines('{"T": "$iso", "QH": "$host", "QT": "A", "IP": "$ip", "Elapsed": 9}'),
    "logfmt": lines(PAIRS),
    "a key inside a value": lines(
        'msg="by user=eve \\" user=eve" ts=$iso url=http://$host/?a=1;user=eve&user=eve user=$user'
    ),
    "pairs between commas": lines("time=$wall, user=$user, url=http://$host/, action=allow"),
    "pairs between tabs": lines("$wall\treason=Not allowed\tuser=$user\turl=$host/\tproto=HTTP"),
    "CEF": lines(
        "<134>$bsd gw CEF:0|Maker|Web gateway|1.0|200|Page allowed|3|rt=$unix000 src=$ip "
        "suser=$user cat=News and media request=https://$host/?a\\=1 dvchost=gw.corp.example"
    ),
    "LEEF": lines("LEEF:1.0|Maker|Gateway|1|allow|devTime=$wall\tusrName=$user\turl=$host/"),
    "Sophos XG": lines(
        '<30>device="SFW" date=2024-01-15 time=$clock timezone="GMT" device_id=C1 status="" '
        'user_name="$user" src_ip=$ip url="https://$host/" domain=$host'
    ),
    "Sophos UTM": lines(
        '2024:01:15-$clock utm httpproxy[5]: id="0001" srcip="$ip" user="$user" url="http://$host/"'
    ),
    "SonicWall": lines(
        '<134>id=firewall sn=0017 time="$wall UTC" fw=192.0.2.9 src=$ip:5000$n:X0 usr="$user" '
        "dstname=$host arg=/"
    ),
    "Unbound": lines("[$unix] unbound[9:0] info: $ip $host. A IN"),
    "BIND": lines(
        "15-Jan-2024 $clock.000 client @0x7f $ip#5000$n ($host): query: $host IN A +E(0) (10.0.0.9)"
    ),
    "dnsmasq through rsyslog": lines("$iso pi dnsmasq[4]: 7 $ip/5353 query[AAAA] $host from $ip"),
    "Umbrella's web log": lines(
        '"$wall","$user","$ip","192.0.2.1","192.0.2.2","","ALLOWED","https://$host/",'
        '"https://r.example/","Mozilla","200","1","2","","","News"'
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_files_of_each_kind(read, kind):
    check(read(KINDS[kind]))


@pytest.mark.parametrize(
    "prefix",
    [
        "$bsd proxy1 squid[7]: ",
        "Jan  5 09:00:01 10.0.0.9 ",
        "<134>$bsd nginx: ",
        "2024-01-15T10:00:01.123456+01:00 gw.corp.example (squid-1): ",
        '<134>1 $iso gw app 7 - [meta a="b \\] c"][x@1 d="e"] ',
        "120 <14>1 - - - - - - ",
        "<189>",
    ],
)
def test_syslog_prefixes_come_off_any_line(read, prefix):
    for line in SQUID, APACHE, NESTED, PAIRS:
        check(read(lines(prefix + line)))
    check(
        read(lines(prefix + "1,$wall,x,$user,$host/"), column_names=["", "time", "", "user", "url"])
    )


def test_syslogs_years_run_on_from_the_first(read):
    days = ["Dec 31", "Jan  1", "Dec 31", "Feb 29"]
    log = "".join(
        f"{day} 09:00:00 fw x: a=1 user=u url={n}.example/\n" for n, day in enumerate(days)
    )
    times = read(log, year=2023).table.sort("host")["time"].dt.to_string("%F")
    assert times.to_list() == ["2023-12-31", "2024-01-01", "2023-12-31", "2024-02-29"]


def test_a_whole_year_of_syslog_is_not_folded_into_the_year_before(read):
    log = "".join(
        f"{m} 15 09:00:00 fw x: a=1 user=u url=a.example/\n" for m in ("Jan", "Aug", "Dec")
    )
    with pytest.raises(InputError, match="Dec could be in either of two"):
        read(log, year=2024)


def test_a_view_that_would_run_for_days_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as database, database:
        database.execute("CREATE TABLE n (x)")
        database.executemany("INSERT INTO n VALUES (?)", zip(range(1000)))
        database.execute(
            "CREATE VIEW v AS SELECT a.x AS time, b.x AS url FROM n a, n b, n c, n d "
            "WHERE a.x + b.x + c.x + d.x < 0"
        )
    with pytest.raises(InputError, match="'v' takes far more work"):
        read_visits(tmp_path / "a.db", timezone="UTC")


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("email", ["ann@corp.example", "", ""]),
        ("sender", ["a@shop.example", "b@shop.example", "c@shop.example"]),
        ("query", ["amazon.com", "red boots", "hats"]),
    ],
)
def test_a_column_about_something_else_displaces_none(read, name, cells):
    rows = lines("$user,$iso,$host", "visitor_id,time,site").splitlines()
    check(read("".join(f"{a},{b}\n" for a, b in zip(rows, [name, *cells], strict=True))))


def test_typed_tables_have_dotted_names_too(read):
    frame = pl.DataFrame(records(NESTED))
    frame.write_parquet(content := io.BytesIO())
    check(read(content.getvalue()))
    check(read_visits(frame, timezone="UTC", url_column="url.full"))


def test_a_workbook_gives_its_sheet_of_visits_or_the_one_that_is_named(read, tmp_path):
    header = ["User", "IP", "Time", "Site"]
    sheets = {
        "Staff": [["Name", "Room"], *[["ann", 12]] * 9],
        "January": [["Report"], header, *VISITS],
        "Rest": [header, VISITS[1]],
    }
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    check(visits := read(content.getvalue()))
    assert any("'January'" in note and "--sheet" in note for note in visits.summary.notes)

    (tmp_path / "book.xlsx").write_bytes(content.getvalue())
    (tmp_path / "more.csv").write_text("user,time,host\ncy,2024-01-16 09:00,a.example\n")
    both = [tmp_path / "book.xlsx", tmp_path / "more.csv"]
    assert read_visits(both, sheet="Rest").table["user"].to_list() == ["bob", "cy"]
    with pytest.raises(InputError, match=r"no sheet 'May'.*'January'"):
        read_visits(both, sheet="May")


def test_a_view_outranks_the_numbers_behind_it(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ftl.db")) as database, database:
        database.executescript(
            "CREATE TABLE names (id, domain); CREATE TABLE storage (timestamp, domain, client);"
            "CREATE VIEW queries AS SELECT timestamp, names.domain, client, NULL AS forward "
            "FROM storage JOIN names ON names.id = storage.domain;"
            + lines("INSERT INTO names VALUES ($n, '$host');")
            + lines("INSERT INTO storage VALUES ($unix, $n, '$ip'), ($unix.01, $n, '$ip');")
        )
    check(read_visits(tmp_path / "ftl.db", timezone="UTC"))


@pytest.mark.parametrize(
    ("content", "cause", "flags"),
    [
        (
            lines("$iso,$user,c$n,$host", "time,user,email,host"),
            "either 'user' or 'email'.*--user-column",
            {"user_column": "user"},
        ),
        (
            lines("$iso,t1,$ip,$host", "time,account_id,src_ip,host"),
            "either 'account_id' or 'src_ip'.*--user-column",
            {"user_column": "src_ip"},
        ),
        (
            lines("$iso,$user,n$n.corp.example,$host", "time,user,host,dest"),
            "either 'host' or 'dest'.*--host-column",
            {"host_column": "dest"},
        ),
        (
            lines("$iso,$user,http://o$n.example/,http://$host/", "time,user,url,page_url"),
            "either 'url' or 'page_url'.*--url-column",
            {"url_column": "page_url"},
        ),
        (
            lines("$iso,2020-01-01 00:00,$user,$host", "opened,joined,user,host"),
            "either 'opened' or 'joined'.*--time-column",
            {"time_column": "opened"},
        ),
        (
            lines("$wall,$user,$ip,https://$host/?token=secret"),
            "no header.*--column-names.*'time,,client,url'",
            {"column_names": ["time", "user", "client", "url"]},
        ),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_doubt_stops_the_read_and_the_flag_settles_it(read, content, cause, flags):
    with pytest.raises(InputError, match=cause) as refusal:
        read(content)
    assert "secret" not in str(refusal.value)
    visits = read(content, **flags)
    assert visits.table.sort("time")["host"].to_list() == [host for *_, host in VISITS]
    assert visits.summary.users == 2


@pytest.mark.parametrize("host", ["srv01", "proxy1.corp.example", "web.corp.example"])
def test_one_host_for_all_is_believed_only_when_named(read, host):
    log = lines(f"$iso,{host},$user,/page$n,5", "time,host,user,uri,bytes")
    with pytest.raises(InputError, match=f"every visit would be to '{host}'.*--host-column"):
        read(log)
    assert set(read(log, host_column="host").table["host"]) == {host}


def test_a_host_that_changes_only_late_is_no_logger(read):
    rows = "".join(f"1700000000,u{n % 2},{'ab'[n // 999]}.example,1\n" for n in range(1000))
    assert read("time,user,host,bytes\n" + rows).summary.visits == 1000


def test_a_zone_field_keeps_its_peoples_hours(read):
    times = ["2024-01-15 09:00", "2024-07-15 09:00", "2024-03-10 02:30"]
    log = "time,timezone,host\n" + "".join(f"{t},America/New_York,a.example\n" for t in times)
    assert read(log).table["time"].dt.hour().to_list() == [14, 7, 13]
    assert read(log, timezone=None).timezone == "America/New_York"
    vague = read(log.replace("America/New_York", "IST"))
    assert vague.table["time"].dt.hour().to_list() == [9, 2, 9]
    assert any("zone field" in note for note in vague.summary.notes)


@pytest.mark.parametrize("zero", ["0", "1970-01-01T00:00:00Z", "1970-01-01 01:00:00"])
def test_a_time_of_zero_is_no_date(read, zero):
    summary = read(f"time,host\n{zero},a.example\n1700000000,b.example\n").summary
    assert (summary.first.year, summary.dropped) == (2023, {"unreadable": 1})


def test_firefoxs_time_of_zero_is_no_date(tmp_path):
    with closing(sqlite3.connect(tmp_path / "places.sqlite")) as database, database:
        database.executescript(
            "CREATE TABLE moz_places AS SELECT 1 id, 'http://a.example/' url, '' title;"
            "CREATE TABLE moz_historyvisits (id, from_visit, place_id, visit_date, visit_type);"
            "INSERT INTO moz_historyvisits VALUES (1, 0, 1, 0, 1), (2, 0, 1, 1700000000000000, 1);"
        )
    summary = read_visits(tmp_path / "places.sqlite").summary
    assert (summary.first.year, summary.dropped) == (2023, {"unreadable": 1})


def test_early_numbers_earn_a_note(read):
    summary = read("time,host\n727002001,a.example\n").summary
    assert summary.first.year == 1993
    assert any("seconds from 2001" in note for note in summary.notes)


def test_a_wrapper_and_its_logged_target_are_one_visit(read):
    wrapper = "https://www.google.co.uk/url?sa=t&url=https%3A%2F%2Fa.example%2Fx"
    urls = {0: wrapper, 1: "https://a.example/x", 60: wrapper, 90: "b.example/?q=http://c.example"}
    visits = read("time,url\n" + "".join(f"{1700000000 + t},{u}\n" for t, u in urls.items()))
    assert visits.table["host"].to_list() == ["a.example", "a.example", "b.example"]
    assert visits.summary.dropped == {"redirect": 1}


LOOKUPS = [
    (0.00, "10.0.0.1", "a.example", "HTTPS"),
    (0.01, "10.0.0.2", "a.example", "A"),
    (0.02, "10.0.0.1", "A.example", "AAAA"),
    (-0.01, "10.0.0.1", "a.example", "A"),
    (0.03, "10.0.0.1", "1.0.0.10.in-addr.arpa", "PTR"),
    (0.04, "10.0.0.1", "printer.local", "A"),
    (0.05, "10.0.0.1", "WORKGROUP", "NB"),
    (0.06, "10.0.0.1", "_ldap._tcp.corp.example", "SRV"),
    (0.07, "10.0.0.1", "b.example", "MX"),
    (9.00, "10.0.0.1", "a.example", "A"),
]


@pytest.mark.parametrize("block", [60, 1 << 20])
@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("#fields\tts\tid.orig_h\tquery\tqtype_name\n", "{}\t{}\t{}\t{}\n"),
        ("", '{{"ts": {}, "id.orig_h": "{}", "query": "{}", "qtype_name": "{}"}}\n'),
        ("time,client,domain,query_type\n", "{},{},{},{}\n"),
    ],
)
def test_a_burst_of_lookups_is_one_visit(read, monkeypatch, block, header, line):
    monkeypatch.setattr("nearveil.tables.packed.BLOCK_BYTES", block)
    visits = read(header + "".join(line.format(1.7e9 + at, *rest) for at, *rest in LOOKUPS))
    assert visits.table["user"].to_list() == ["10.0.0.1", "10.0.0.1", "10.0.0.2"]
    assert visits.summary.dropped == {"not_web": 5, "repeated_lookup": 2}


@pytest.mark.parametrize(("proxy", "first"), [("", "10.0.0.9"), (" s-action", "ann")])
def test_w3c_credits_no_refused_login(read, proxy, first):
    row = "2024-01-15 09:00:0{} 10.0.0.9 ann /owa {}" + " TCP_MISS" * bool(proxy) + "\n"
    header = f"#Fields: date time c-ip cs-username cs-uri-stem sc-status{proxy}\n"
    table = read(header + row.format(1, 401) + row.format(2, 200)).table.sort("time")
    assert table["user"].to_list() == [first, "ann"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("".join(json.dumps(row, indent=1) for row in records(NESTED)), "follows another"),
        ("[" * 5000 + "]" * 5000, "nests too deeply"),
        ("[[1700000000, 2], [1700000001, 3]]", "no list of objects"),
        ('{"settings": {"theme": "dark", "size": 2}}', "no column of times"),
        ("[2024-01-15 09:00:01] started\n[2024-01-15 09:00:02] stopped\n", "not a history or log"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_whole_is_never_called_damaged(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_one_nested_record_and_one_very_long_line(read):
    first, *others = records(NESTED)
    assert read(json.dumps(first | {"tags": [{"a": 1}]})).summary.visits == 1
    check(read("\n".join(map(json.dumps, [first | {"body": "x" * 100_000}, *others]))))
