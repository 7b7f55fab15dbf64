import base64
import os
import random
import re
import sqlite3
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime

import msgspec
import pytest
import urllib3
from click.testing import CliRunner
from starlette.applications import Starlette
from starlette.routing import Mount

from nearveil import Broker, InputError, Policy, UnavailableError
from nearveil.ads.reporting import REPORT_BYTES, Notice
from nearveil.cli import main
from nearveil.counting.relay.store import Store, StoreFullError
from nearveil.counting.relay.vouching import Vouched
from nearveil.counting.sealing import new_key, public_key

SITE = "https://news.example"


def made_up(count):
    """The relay cannot tell these from sealed reports."""
    return [os.urandom(REPORT_BYTES) for _ in range(count)]


def post(network, url, *reports, **headers):
    return network.http.request(
        "POST", f"{url}/v1/reports", body=b"".join(reports), headers=headers
    )


def notice(network, url):
    return network.http.request("GET", f"{url}/v1/notice").json()


def arguments(network, tmp_path, token=None):
    (tmp_path / "token").write_text(f"{token or network.ledger.token}\r\n", "utf-8-sig")
    named = [f"--{name}={network.settings[name]}" for name in ("broker", "ledger", "store")]
    return ["relay", *named, f"--token-file={tmp_path / 'token'}", "--port=0"]


def test_the_stores_bytes_do_not_depend_on_the_order_of_arrival(tmp_path):
    reports, contents = made_up(50), set()  # more than a page
    for seed in range(2):
        (folder := tmp_path / str(seed)).mkdir()
        store = Store(folder / "relay.db", 100, 10**6)
        for report in random.Random(seed).sample(reports, len(reports)):
            store.add([report])
        contents.add(tuple((path.name, path.read_bytes()) for path in sorted(folder.iterdir())))
    assert len(contents) == 1
    assert min(reports) in store.path.read_bytes()
    assert store.path.stat().st_mode & 0o077 == 0


def test_a_batch_is_full_and_shuffled_and_leaves_no_trace(tmp_path):
    store, reports = Store(tmp_path / "relay.db", 100, 10**6), made_up(100)
    store.add(reports[:99])
    assert store.batch_after(0) is None
    store.add(reports[99:])
    number, message = store.batch_after(0)
    batch = msgspec.msgpack.decode(message)
    assert sorted(batch["reports"]) == sorted(reports)
    assert batch["reports"] not in (reports, sorted(reports), list(set(reports)))
    assert batch["day"] == datetime.now(UTC).date().isoformat()
    store.remove_batch(number)
    left = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not any(report[:32] in left or report[-32:] in left for report in reports)


def test_a_report_sent_twice_is_stored_once(tmp_path):
    store, (a, b, c, d) = Store(tmp_path / "relay.db", 2, 10**6), made_up(4)
    for group in [a, a], [a], [b], [a, b, c], [c, d]:
        store.add(group)
    batches = [msgspec.msgpack.decode(store.batch_after(n)[1])["reports"] for n in (0, 1)]
    assert ([*map(set, batches)], store.batch_after(2)) == ([{a, b}, {c, d}], None)


def test_a_worker_knows_what_another_has_batched_and_notices_a_store_that_is_gone(tmp_path):
    (one, other), (a, b, c) = (Store(tmp_path / "relay.db", 2, 10**6) for _ in "12"), made_up(3)
    for store, group in (one, [a]), (other, [b]), (one, [a, b, c]):
        store.add(group)
    assert other.batch_after(0) and not other.batch_after(1)
    one.path.unlink()
    with pytest.raises(UnavailableError):
        one.add(made_up(1))


def test_a_full_store_refuses_until_a_batch_has_gone(tmp_path):
    store = Store(tmp_path / "relay.db", 100, 100_000)
    with pytest.raises(StoreFullError):
        for _ in range(12):
            store.add(made_up(100))
    assert store.path.stat().st_size < 130_000
    for number in 1, 2, 3:
        store.remove_batch(number)
    store.add(made_up(1))


def test_another_programs_file_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE totals (n)")
    (tmp_path / "notes.txt").write_text("Not a database.\n" * 50)
    for name in "other.db", "notes.txt":
        before = (tmp_path / name).read_bytes()
        with pytest.raises(InputError, match="relay"):
            Store(tmp_path / name, 2, 10**6)
        assert (tmp_path / name).read_bytes() == before


def test_mounted_workers_share_a_store_and_every_answer_can_be_read_by_the_page(network):
    def worker():
        relay = network.relay(policy=Policy(origins=[SITE]))
        return network.serve(Starlette(routes=[Mount("/ads/relay", relay)])) + "/ads/relay"

    urls, reports = [worker(), worker()], made_up(42)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda r: post(network, urls[r[0] % 2], r, Origin=SITE), reports))
    assert {reply.status for reply in replies} == {204}
    network.until(lambda: len(network.ledger.reports) == 40)
    assert {len(batch["reports"]) for batch in network.ledger.posted} == {4}
    assert len(set(network.ledger.reports) & set(reports)) == 40
    network.until(lambda: len({str(notice(network, url)) for url in urls}) == 1)

    refusals = [post(network, urls[0], body, Origin=SITE) for body in (b"", b"x", bytes(97 * 129))]
    refusals.append(network.http.request("GET", f"{urls[0]}/v1/reports", headers={"Origin": SITE}))
    assert [reply.status for reply in refusals] == [400, 400, 413, 404]
    assert {r.headers["access-control-allow-origin"] for r in replies + refusals} == {SITE}
    assert post(network, urls[0], *made_up(1), Origin="https://other.example").status == 403


def test_a_mounted_relay_answers_behind_a_proxy_that_strips_a_prefix(network):
    site = Starlette(routes=[Mount("/relay", network.relay())])

    async def with_root_path(scope, receive, send):  # as FastAPI(root_path="/api") does
        await site(scope | {"root_path": "/api"}, receive, send)

    assert post(network, network.serve(with_root_path) + "/relay", *made_up(1)).status == 204


def test_each_address_is_limited(network):
    policy = Policy(rate=0.01, burst_seconds=200, trusted_proxies=["127.0.0.1"])
    url = network.serve(network.relay(policy=policy))
    senders = [{"X-Forwarded-For": f"192.0.2.{last}"} for last in (1, 1, 1, 2)]
    assert [post(network, url, *made_up(1), **s).status for s in senders] == [204, 204, 429, 204]


def test_a_full_store_is_a_clear_refusal(network):
    network.ledger.is_down = True
    url = network.serve(network.relay(batch=128, store_megabytes=0.06))
    *_, last = replies = [post(network, url, *made_up(128)) for _ in range(6)]
    assert (last.status, last.headers["retry-after"]) == (503, "60")
    assert b"store is full" in last.data
    network.ledger.is_down = False
    accepted = sum(reply.status == 204 for reply in replies)
    network.until(lambda: len(network.ledger.reports) == 128 * accepted > 0)


def test_a_refused_batch_is_kept_and_holds_up_no_other(network):
    ledger, (first, *others) = network.ledger, made_up(3)
    ledger.status_for = lambda batch: 400 if batch["reports"] == [first] else 200
    url = network.serve(network.relay(batch=1))
    for report in first, *others:
        post(network, url, report)
    network.until(lambda: len(ledger.reports) == 3 and len(ledger.posted) > 4)
    ledger.status_for = lambda batch: 200
    network.until(lambda: network.told[-1] == "The relay can use the ledger again.")


def test_it_lists_what_it_has_hashed_and_keeps_the_notice_through_an_outage(network, shops):
    network.ledger.pacing = {"code": 0.5}
    url = network.serve(relay := network.relay())
    key = base64.b64encode(public_key(network.ledger.private)).decode()
    wanted = {"key": key, "versions": [shops[0].version], "pacing": {"code": 0.5}, "lifts": {}}
    assert notice(network, url) == wanted
    relay.close()
    network.ledger.is_down = True
    (relay := network.relay()).start()
    url = network.serve(relay)
    assert notice(network, url) == wanted
    assert "cannot use the ledger" in network.told[-1]
    network.broker.switch(shops[1])
    both = [shops[1].version, shops[0].version]
    network.until(lambda: notice(network, url)["versions"] == both)


def test_a_version_that_the_broker_only_announces_is_not_listed(network, shops, monkeypatch):
    monkeypatch.setattr(network.broker, "manifest", Broker(shops[1]).manifest)
    assert notice(network, network.serve(network.relay()))["versions"] == [shops[1].version]


def test_versions_come_at_a_bounded_rate_and_old_ones_lapse():
    vouched, listed_at = Vouched(Notice(bytes(32))), []
    for second in range(1_000_000, 1_000_000 + 7200):
        if not vouched.delay(second, 12):
            vouched = vouched.with_version(f"v{second}", second, 12)
            listed_at.append(second)
        assert len(vouched.notice(second).versions) <= 3
    assert len(listed_at) == 12 + 23
    last = listed_at[-1]
    assert vouched.versions(last + 59) == [f"v{last}", f"v{listed_at[-2]}"]
    assert vouched.versions(last + 60) == [f"v{last}"]


def test_a_restart_does_not_renew_the_allowance_of_versions(network, shops):
    with closing(network.relay(versions_per_hour=1)) as relay:
        relay.start()
    network.broker.switch(shops[1])
    (relay := network.relay(versions_per_hour=1)).start()
    assert "--versions-per-hour" in network.told[0]
    assert notice(network, network.serve(relay))["versions"] == [shops[0].version]


def test_a_new_key_is_refused_until_the_publisher_names_it(network):
    url = network.serve(relay := network.relay(batch=1))
    pinned = notice(network, url)["key"]
    network.ledger.private = new_key()
    network.until(lambda: network.told)
    new = public_key(network.ledger.private)
    assert new.hex() in network.told[0]
    assert (post(network, url, *made_up(1)).status, notice(network, url)["key"]) == (204, pinned)
    relay.close()
    with pytest.raises(InputError, match="--ledger-key"):
        network.relay().start()
    assert network.ledger.posted == []
    network.relay(ledger_key=new.hex()).start()
    network.until(lambda: base64.b64decode(notice(network, url)["key"]) == new)


def test_the_publisher_sees_the_backlog(network, tmp_path):
    network.ledger.is_down = True
    url = network.serve(network.relay())
    post(network, url, *made_up(11))
    status = CliRunner().invoke(main, ["relay", "--status", str(network.settings["store"])])
    assert status.stdout.splitlines() == [
        "Reports waiting for a full batch: 3 of 4",
        "Full batches waiting for the ledger: 2",
    ]
    missing = CliRunner().invoke(main, ["relay", "--status", str(tmp_path / "typo.db")])
    assert "there is no file" in missing.stderr and not (tmp_path / "typo.db").exists()


def test_a_wrong_token_ends_the_command_in_one_line(network, tmp_path):
    result = CliRunner().invoke(main, arguments(network, tmp_path, token="x" * 20))
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "ledger" in result.stderr and "refused the token" in result.stderr
    assert "x" * 20 not in result.stderr


def test_kills_and_lost_answers_lose_no_accepted_report_and_count_none_twice(network, tmp_path):
    command = [sys.executable, "-m", "nearveil", *arguments(network, tmp_path), "--batch=5"]
    ledger, accepted, chance = network.ledger, [], random.Random(0)

    def send_until_it_dies(url):
        with suppress(urllib3.exceptions.HTTPError):
            while post(network, url, report := os.urandom(REPORT_BYTES)).status == 204:
                accepted.append(report)

    def life(until):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as relay:
            try:
                line = next(line for line in relay.stderr if line.startswith("Relaying"))
                until(re.search(r"http\S+", line)[0], relay)
            finally:
                relay.kill()

    def busy(url, relay):
        wanted = len(accepted) + chance.randrange(20, 60)
        for _ in range(4):
            senders.append(threading.Thread(target=send_until_it_dies, args=[url]))
            senders[-1].start()
        network.until(lambda: len(accepted) > wanted)

    def killed_as_the_ledger_counts(url, relay):
        ledger.status_for = lambda batch: relay.kill() or 200
        relay.wait(30)
        ledger.status_for = lambda batch: 200

    def draining(url, relay):
        for sender in senders:
            sender.join()
        post(network, url, *made_up(4))
        while not set(accepted) <= set(ledger.reports):  # the last few wait among the fillers
            post(network, url, *made_up(100))
            count = len(ledger.reports)
            network.until(lambda: len(ledger.reports) >= count + 100)  # noqa: B023

    senders, ledger.is_down = [], True
    life(busy)
    ledger.is_down = False
    life(
        lambda url, relay: (
            post(network, url, *made_up(5)),
            killed_as_the_ledger_counts(url, relay),
        )
    )
    life(draining)
    assert max(Counter(batch["id"] for batch in ledger.posted).values()) > 1
    counted = Counter(ledger.reports)
    assert {counted[report] for report in accepted} == {1} == set(counted.values())
