"""The ledger as its operator and a relay meet it."""

import csv
import json
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
import urllib3
from click.testing import CliRunner

from nearveil import Index
from nearveil.ads.reporting import NOTICE_PATH, Event, Kind, Notice
from nearveil.cli import main
from nearveil.counting.ledger.app import create_app
from nearveil.counting.ledger.following import following
from nearveil.counting.ledger.index_file import read_prices
from nearveil.counting.ledger.statement import Line, sums
from nearveil.counting.sealing import seal
from nearveil.counting.wire import BATCH_BYTES, BATCHES_PATH, Batch
from nearveil.web.server import serving

ADS = [
    {"id": "boots", "campaign": "=1+1", "cpc": "$0.37", "end_date": "2999-01-01"},
    {"id": "tent", "campaign": "Camping", "cpm": "$2.51", "end_date": "2999-01-01"},
    {"id": "stove", "campaign": "Camping", "cpm": "$3.10", "end_date": None},
]


def ledger(*arguments, status=0):
    result = CliRunner().invoke(main, ["ledger", *arguments, "--ledger", "ads.db"])
    assert result.exit_code == status, f"{result.output}{result.exception!r}"
    return result.stdout if status == 0 else result.stderr


def lines(*arguments):
    printed = ledger(*arguments, "--json").splitlines()
    return [json.loads(line, parse_float=Decimal) for line in printed]


class Relay:
    def __init__(self, url, token):
        self.url, self.token, self.key = url, token, None

    def call(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}"}
        with urllib3.PoolManager(retries=False, timeout=30) as pool:
            return pool.request("POST" if body else "GET", self.url + path, body, headers=headers)

    def notice(self):
        return msgspec.json.decode(self.call(NOTICE_PATH).data, type=Notice)

    def batch(self, version, events, day=None):
        self.key, today = self.key or self.notice().key, datetime.now(UTC).date().isoformat()
        reports = [seal(self.key, Event.new(version, ad, kind)) for ad, kind in events]
        return msgspec.msgpack.encode(Batch(os.urandom(16), day or today, reports))

    def send(self, *given, **named):
        return self.call(BATCHES_PATH, self.batch(*given, **named)).status


@pytest.fixture(scope="module")
def ads():
    vectors = [[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0]]
    more = {"advertiser": "Acme", "cpc": None, "cpm": None}
    return Index.build([more | ad | {"vector": v} for ad, v in zip(ADS, vectors, strict=True)])


@pytest.fixture
def token(ads, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ads.save("ads.nv")
    return ledger("add-publisher", "news.example").strip()


@pytest.fixture
def relay(token):
    told = []
    with (
        following(Path("ads.nv"), Path("ads.db"), told.append) as follower,
        serving(create_app(follower)) as url,
    ):
        relay = Relay(url, token)
        relay.told = told
        yield relay


def test_from_reports_to_an_invoice_in_every_form(relay, ads):
    events = [("boots", Kind.IMPRESSION)] * 4 + [("boots", Kind.CLICK), ("tent", Kind.IMPRESSION)]
    assert relay.send(ads.version, [*events, (None, Kind.BLANK)]) == 200
    figures = {
        "impressions": 5,
        "clicks": 1,
        "click_rate": Decimal("0.2"),
        "spend": Decimal("0.37251"),
        "unbilled": 0,
    }
    assert lines("report", "--by", "publisher") == [
        {"publisher": "news.example", **figures, "currency": "USD"}
    ]
    shown = ledger("report", "--by", "campaign", "--csv", "a.csv", "--report", "a.html")
    assert "Total 5 1 20.00% 0.37251" in " ".join(shown.split())
    assert "news.example 6 1 0 0 0" in " ".join(shown.split())
    assert "The amount due from Acme is 0.37 USD, rounded down." in shown
    assert lines("report", "--by", "advertiser")[0]["due"] == Decimal("0.37")
    bids = [(line["bid_type"], line["bid"]) for line in lines("report")]
    assert bids == [("cpc", Decimal("0.37")), ("cpm", Decimal("2.51"))]
    rows = csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines())
    assert {r["campaign"]: r["spend"] for r in rows} == {"'=1+1": "0.37", "Camping": "0.00251"}
    assert "0.37251 USD" in Path("a.html").read_text()
    nothing = "--until", "2020-01-01", "--csv", "a.csv", "--report", "a.html"
    for said in ledger("report", *nothing), Path("a.html").read_text():
        assert "No ad was counted" in said and "only the days up to 1 January 2020" in said
    assert Path("a.csv").read_text("utf-8-sig").startswith('"ad","title"')


def test_it_follows_the_index_and_each_version_pays_its_own_bid(relay, ads):
    raised = ads.updated(patch=[{"id": "boots", "cpc": "$0.38"}])
    raised.save("ads.nv")
    assert relay.notice().versions == [raised.version, ads.version]
    Path("ads.nv").write_bytes(b"half a copy")
    for index in ads, raised:
        assert relay.send(index.version, [("boots", Kind.CLICK)]) == 200
    assert [line["spend"] for line in lines("report")] == [Decimal("0.38"), Decimal("0.37")]
    assert relay.told[-1].startswith(f"Still pricing by version {raised.version[:8]}")


def test_the_catalogues_spent_lessens_the_budget_and_a_paused_ad_is_never_billed(relay, ads):
    changed = ads.updated(
        patch=[{"id": "boots", "budget": 100, "spent": 99.5}, {"id": "tent", "status": "paused"}]
    )
    changed.save("ads.nv")
    events = [("boots", Kind.CLICK)] * 2 + [("tent", Kind.IMPRESSION)]
    assert relay.send(changed.version, events) == 200
    assert [(line["ad"], line["spend"]) for line in lines("report")] == [("boots", 0.5)]
    assert lines("publishers")[0]["unknown"] == 1


def test_a_campaign_ends_when_its_last_ad_does(token, ads):
    prices = read_prices(Path("ads.nv"))
    assert (prices.version, prices.deals) == (ads.version, ads.deals())
    end = datetime(2999, 1, 2, tzinfo=UTC).timestamp()
    assert prices.ends == {ads.deals()[0].campaign_code: end}


def test_tokens_are_revoked_and_renewed_at_once_and_nothing_secret_is_readable(relay):
    old = relay.token
    ledger("revoke", "news.example")
    assert lines("publishers")[0]["revoked"]
    assert relay.call(NOTICE_PATH).status == relay.call(BATCHES_PATH, b"x").status == 401
    new = ledger("renew", "news.example").strip()
    assert [Relay(relay.url, t).call(NOTICE_PATH).status for t in (old, new, "")] == [401, 200, 401]
    files = [*Path().glob("ads.db*")]
    assert len(files) == 3 and {path.stat().st_mode & 0o777 for path in files} == {0o600}
    stored = subprocess.check_output(["cat", *files])  # closing them here would drop SQLite's locks
    assert new.encode() not in stored and bytes.fromhex(new) not in stored


def test_what_is_not_a_batch_is_refused(relay, ads):
    good = relay.batch(ads.version, [("boots", Kind.CLICK)])
    for body in b"junk", good[:-1], relay.batch(ads.version, [], day="2025-02-30"):
        assert relay.call(BATCHES_PATH, body).status == 400
    headers = {"Authorization": f"Bearer {relay.token}", "Content-Length": str(BATCH_BYTES + 1)}
    assert urllib3.request("POST", relay.url + BATCHES_PATH, headers=headers).status == 413
    assert lines("report") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add-publisher", "NEWS.example"], "already has"),
        (["add-publisher", "a\nb"], "printable"),
        (["renew", "nobody"], "no publisher 'nobody'"),
        (["report", "--advertiser", "nobody"], "no advertiser 'nobody'"),
        (["report", "--since", "2025-02-02", "--until", "2025-02-01"], "swap them"),
        (["report", "--csv", "ads.db"], "end its name with .csv"),
        (["serve", "missing.nv"], "nearveil build"),
    ],
)
def test_mistakes_are_explained(token, arguments, message):
    assert message in ledger(*arguments, status=2)


@contextmanager
def launched():
    command = [sys.executable, "-m", "nearveil", "ledger", "serve", "ads.nv", "--ledger", "ads.db"]
    with ExitStack() as stack:
        process = subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        yield process, process.stderr.readline().split()[-1]


def test_an_empty_report_says_that_relays_wait_for_a_full_batch(relay, ads):
    assert "No batch has come yet from news.example" in ledger("report")
    assert relay.send(ads.version, [(None, Kind.BLANK)]) == 200
    assert "No batch" not in ledger("report")


def test_kill_9_loses_no_accepted_report_and_counts_none_twice(ads, tmp_path, monkeypatch):
    """A batch that got no answer may have been counted, but only whole."""
    rng, sent, unanswered = random.Random(0), Counter(), []
    kinds = [(ad["id"], kind) for ad in ADS for kind in (Kind.IMPRESSION, Kind.CLICK)]
    accepted, token = 0, None
    monkeypatch.chdir(tmp_path)
    ads.save("ads.nv")
    for _ in range(int(os.environ.get("NEARVEIL_KILLS", 2))):
        with launched() as (process, url):
            key = process.stderr.readline().split()[-1]
            if not token:
                assert "ads.db has no publishers" in process.stderr.readline()
                token = ledger("add-publisher", "news.example").strip()
            relay = Relay(url, token)
            assert relay.notice().key.hex() == key
            while len(unanswered) < 60:
                sent.update(events := rng.choices(kinds, k=20))
                unanswered.append(relay.batch(ads.version, events))
            threading.Timer(rng.uniform(0.01, 0.12), process.kill).start()
            try:
                while unanswered:
                    assert relay.call(BATCHES_PATH, unanswered[0]).status == 200
                    unanswered.pop(0)
                    accepted += 20
            except urllib3.exceptions.HTTPError:
                pass
            assert process.wait() == -9
        assert lines("publishers")[0]["counted"] in (accepted, accepted + 20)
    with launched() as (process, url):
        assert all(Relay(url, token).call(BATCHES_PATH, body).status == 200 for body in unanswered)
        process.terminate()
        assert process.wait() == 0
    found = {line["ad"]: line for line in lines("report")}
    for ad in ADS:
        shown, clicked = sent[ad["id"], Kind.IMPRESSION], sent[ad["id"], Kind.CLICK]
        owed = (
            Decimal(ad.get("cpc", "$0")[1:]) * clicked
            + Decimal(ad.get("cpm", "$0")[1:]) * shown / 1000
        )
        line = found[ad["id"]]
        assert (line["impressions"], line["clicks"], line["spend"]) == (shown, clicked, owed)
    assert lines("publishers")[0]["repeated"] == 0


def test_a_total_due_of_nothing_keeps_its_cents():
    line = Line(1, 0, Decimal("0.004"), Decimal(0), "EUR", due=Decimal("0.00"))
    assert str(sums([line, line])[0].due) == "0.00"
