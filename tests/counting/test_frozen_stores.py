"""The ledger and relay files of format 1 must always open whole. Never regenerate them.

The ledger counted these reports, with a private key that was made only for this test:

- 3 March 2025, from `news`: 10 impressions and 3 clicks of `boots` at 0.40 a click, 6 impressions
  of ad 7 at 2.50 a thousand, a repeat, two blanks and a forgery.
- 4 March, from `blog`, which was then revoked: 6 clicks of `boots` at 0.50, an impression of
  `free`, and 4 impressions of ad 7 from a version that it has not loaded.

The campaign of `boots` has a budget of 5, of which 1 was spent elsewhere. The relay holds a batch
of four, with 3 impressions of ad 7 and a report that the ledger has had. Three more are waiting.
"""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest

from nearveil import InputError
from nearveil.ads.reporting import Notice
from nearveil.catalog.deals import Deal
from nearveil.counting.ledger.ledger import Ledger
from nearveil.counting.ledger.prices import PriceList
from nearveil.counting.ledger.publishers import bearer_of
from nearveil.counting.ledger.statement import Selection, Statement
from nearveil.counting.ledger.store import Store as LedgerStore
from nearveil.counting.relay.store import Store as RelayStore
from nearveil.counting.wire import Batch

NOW = datetime(2025, 3, 4, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def frozen(tmp_path):
    return shutil.copytree(Path(__file__).with_name("frozen"), tmp_path / "frozen")


@pytest.fixture
def ledger(frozen):
    with LedgerStore(frozen / "ledger-1.db", create=True) as store:
        yield Ledger(store, lambda: NOW)


def figures(ledger, by):
    with ledger.store.reading() as db:
        return [tuple(line.as_dict().values()) for line in Statement(db, Selection()).lines(by)]


def outcomes(ledger):
    with ledger.store.reading() as db:
        publishers = Statement(db, Selection()).publishers()
    return {own.pop("publisher"): {k: v for k, v in own.items() if v} for own in publishers}


def test_the_ledger_gives_its_recorded_totals(ledger):
    boots = "boots", "About boots", "Acme", "Spring", "cpc"
    assert figures(ledger, "ad") == [
        (*boots, "0.50", 0, 6, None, "2.80", "0.20", "USD"),
        (*boots, "0.40", 10, 3, 0.3, "1.20", "0.00", "USD"),
        (7, "About 7", "Bolt", "Café", "cpm", "2.50", 6, 0, 0, "0.015", "0.00", "USD"),
        ("free", "About free", "Acme", None, None, None, 1, 0, 0, "0.00", "0.00", "USD"),
    ]
    assert figures(ledger, "day") == [
        ("2025-03-03", 16, 3, 3 / 16, "1.215", "0.00", "USD"),
        ("2025-03-04", 1, 6, 6, "2.80", "0.20", "USD"),
    ]
    assert outcomes(ledger) == {
        "news": {"last_batch": "2025-03-03", "counted": 19, "repeated": 1, "blank": 2, "forged": 1},
        "blog": {
            "last_batch": "2025-03-04",
            "revoked": 1,
            "counted": 7,
            "unknown": 4,
            "waiting": 4,
        },
    }
    notice = ledger.notice()
    assert (notice.versions, notice.pacing["acme/spring"]) == (["2" * 32, "1" * 32], 0)


def test_the_ledger_bills_the_reports_that_waited_for_their_version(ledger):
    terms = dict.fromkeys(["title", "campaign", "campaign_code", "budget", "daily_budget"])
    ad = Deal(id=7, advertiser="Cog", bid_type="cpm", bid=Decimal(5), currency="USD", **terms)
    ledger.load(PriceList("3" * 32, [ad]))
    assert ("Cog", 4, 0, 0, "0.02", "0.00", "0.02", "USD") in figures(ledger, "advertiser")


def test_the_relay_keeps_its_notice_and_delivers_its_reports_to_the_ledger(frozen, ledger):
    path = frozen / "relay-1.db"
    backlog = RelayStore(path, create=False).backlog()
    assert (len(backlog.waiting), backlog.batch, backlog.full_batches) == (3, 4, 1)
    with closing(RelayStore(path, 3)) as relay:
        versions, pacing = ["2" * 32, "1" * 32], {"acme/spring": 0}
        assert relay.vouched().notice(NOW) == Notice(ledger.key, versions, pacing, {9: 2})
        relay.add(msgspec.msgpack.decode(relay.batch_after(0)[1], type=Batch).reports)  # repeats
        assert relay.backlog() == ([], 3, 2)
        for number in 0, 1:
            batch = msgspec.msgpack.decode(relay.batch_after(number)[1], type=Batch)
            ledger.count(bearer_of(ledger.store, "the-frozen-ledgers-token"), batch)
    assert ("Bolt", 12, 0, 0, "0.03", "0.00", "0.03", "USD") in figures(ledger, "advertiser")
    assert outcomes(ledger)["news"]["repeated"] == 2


@pytest.mark.parametrize(("name", "opener"), [("ledger", LedgerStore), ("relay", RelayStore)])
def test_a_later_format_is_refused_and_left_alone(frozen, name, opener):
    path = frozen / f"{name}-1.db"
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(InputError, match=r"format 2, .* format 1; upgrade nearveil"):
        opener(path, create=True)
    assert path.read_bytes() == before
