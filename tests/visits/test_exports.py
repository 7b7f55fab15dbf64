"""Small exports in the shapes of other tools, through the command. Most hold the same visits."""

import csv
from pathlib import Path

import pytest
from click.testing import CliRunner

from nearveil.cli import main

EXPORTS = Path(__file__).parent / "exports"
NAMES = "ann", "bob"
EMAILS = "ann@corp.example", "bob@corp.example"
ADDRESSES = "10.0.0.1", "10.0.0.2"
IN_UTC, AS_WRITTEN = "10", "09"
"""The hour in Paris of a visit that was logged at nine."""


@pytest.fixture
def run(tmp_path):
    def run(command):
        name, *flags = command.split()
        out = tmp_path / "visits.csv"
        given = [str(EXPORTS / name), "--timezone", "Europe/Paris", "--out", str(out), *flags]
        result = CliRunner().invoke(main, ["visits", *given])
        if not out.exists():
            return result, None
        with out.open(encoding="utf-8-sig", newline="") as file:
            return result, list(csv.DictReader(file))

    return run


@pytest.mark.parametrize(
    ("command", "users", "hour", "told"),
    [
        ("splunk_export_host_is_proxy.csv", NAMES, IN_UTC, "url from 'url'"),
        ("splunk_export_host_is_proxy.csv --url-column url", NAMES, IN_UTC, "time from '_time'"),
        ("takeout_my_activity.json", None, IN_UTC, "url from 'titleUrl'"),
        ("takeout_my_activity.json --url-column titleUrl", None, IN_UTC, "no column of users"),
        ("cloudflare_gateway_http_account_and_email.jsonl", EMAILS, IN_UTC, "user from 'Email'"),
        ("user_name_in_two_cases.csv", NAMES, AS_WRITTEN, "'Ann' is 'ann'"),
        ("safari_sql_dump_2001_epoch.csv", None, IN_UTC, "seconds from 2001"),
        ("zscaler_flat_with_zone_field.jsonl", EMAILS, IN_UTC, "zone from 'tz'"),
        ("safari_export_visit_counts.json", None, IN_UTC, "only the last visit to each page"),
        ("elastic_ecs_nested.jsonl", NAMES, IN_UTC, "user from 'user.name'"),
        ("nirsoft_two_people.csv", NAMES, AS_WRITTEN, "1 (subframe)"),
        ("nirsoft_windows_1252.csv --encoding cp1252", NAMES, AS_WRITTEN, "'User Profile'"),
        ("zscaler_nss_nested.jsonl", EMAILS, IN_UTC, "zone from 'event.tz'"),
        (
            "zscaler_nss_nested.jsonl --time-column event.time --url-column event.url",
            EMAILS,
            IN_UTC,
            "url from 'event.url'",
        ),
        ("suricata_eve.json", ADDRESSES, IN_UTC, "client from 'src_ip'"),
        ("suricata_eve.json --host-column http.hostname", ADDRESSES, IN_UTC, "or 'tls.sni'"),
        ("kibana_csv_export.csv --url-column url.full", NAMES, AS_WRITTEN, "'@timestamp'"),
        ("squid_native_through_syslog.log", NAMES, IN_UTC, "Visits"),
        ("fortigate_key_value.log", NAMES, IN_UTC, "category from 'catdesc'"),
        ("pihole_dnsmasq.log --year 2024", ADDRESSES, AS_WRITTEN, "3 (other event)"),
        ("pihole_ftl.db", ADDRESSES, IN_UTC, "the table 'queries'"),
        ("umbrella_dns_no_header.csv", NAMES, IN_UTC, "no header"),
        (
            "umbrella_dns_no_header.csv --column-names utc,user,,,,,,,host",
            NAMES,
            IN_UTC,
            "host from 'host'",
        ),
    ],
)
def test_an_export_gives_the_three_visits(run, command, users, hour, told):
    result, rows = run(command)
    ann, bob = users or [command.partition(".")[0]] * 2
    assert [(row["user"], row["time"][:19], row["host"]) for row in rows] == [
        (ann, f"2024-01-15T{hour}:00:01", "news.example"),
        (bob, f"2024-01-15T{hour}:05:00", "shop.example"),
        (ann, f"2024-01-15T{hour}:10:00", "mail.example"),
    ]
    assert [row["path"] or None for row in rows] in (
        ["/world", "/cart", "/inbox"],
        ["/world", None, None] if "suricata" in command else [None] * 3,
    )
    assert told in result.output


def test_a_chosen_user_keeps_both_spellings(run):
    assert len(run("user_name_in_two_cases.csv --user ann")[1]) == 2


def test_squids_odd_targets(run):
    result, rows = run("squid_odd_targets.log")
    assert [row["host"] for row in rows] == ["news.example"]
    assert "1 (not web)" in result.stdout


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("pihole_dnsmasq.log", "--year"),
        ("takeout_my_activity.html", "as JSON"),
        ("nirsoft_windows_1252.csv", "--encoding"),
    ],
)
def test_a_refusal_names_the_fix(run, name, advice):
    result, rows = run(name)
    assert (result.exit_code, rows) == (2, None)
    assert advice in result.stderr
