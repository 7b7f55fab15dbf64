"""A broker, a stand-in for the ledger that keeps what it is sent, and relays between them."""

import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import msgspec
import pytest
import urllib3
from starlette.requests import Request
from starlette.responses import Response

from nearveil import Broker, Index, Relay, create_app
from nearveil.ads.reporting import Notice
from nearveil.counting.relay import app, errands
from nearveil.counting.sealing import Opener, new_key, public_key
from nearveil.web.server import serving


class RecordingLedger:
    token = "a-publishers-token"

    def __init__(self):
        self.private, self.pacing, self.posted = new_key(), {}, []
        self.is_down = False
        self.status_for = lambda batch: 200

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        if self.is_down:
            response = Response(status_code=502)
        elif request.headers.get("authorization") != f"Bearer {self.token}":
            response = Response(status_code=401)
        elif request.method == "GET":
            notice = Notice(public_key(self.private), ["f" * 32], self.pacing)
            response = Response(msgspec.json.encode(notice))
        else:
            self.posted.append(batch := msgspec.msgpack.decode(await request.body()))
            response = Response(status_code=self.status_for(batch))
        await response(scope, receive, send)

    @property
    def reports(self):
        """Those of each batch once, as the ledger counts them. A resent batch must be the same."""
        batches = {}
        for batch in list(self.posted):
            assert batches.setdefault(batch["id"], batch) == batch
        return [report for batch in batches.values() for report in batch["reports"]]

    def open(self, reports):
        return [Opener(self.private).open(report) for report in reports]


@pytest.fixture(scope="package")
def shops():
    """Three versions of one shop."""
    titles = ["Waterproof walking boots", "Strong flour for baking bread", "A digital camera"]
    rows = [
        {"id": name, "title": title, "campaign": name}
        for name, title in zip(["boots", "flour", "camera"], titles, strict=True)
    ]
    return [Index.build(kept) for kept in (rows, rows[:2], rows[1:])]


@pytest.fixture
def network(shops, tmp_path, monkeypatch):
    monkeypatch.delenv("NEARVEIL_TOKEN", raising=False)
    monkeypatch.setattr(errands, "ROUND_SECONDS", 0.02)
    monkeypatch.setattr(errands, "NOTICE_SECONDS", 0.02)
    monkeypatch.setattr(app, "_REREAD_SECONDS", 0.02)
    with ExitStack() as stack, urllib3.PoolManager(maxsize=8, retries=False, timeout=20) as http:
        broker, ledger, told = Broker(shops[0]), RecordingLedger(), []
        settings = {
            "broker": stack.enter_context(serving(create_app(broker))),
            "ledger": stack.enter_context(serving(ledger)),
            "token": ledger.token,
            "store": tmp_path / "relay.db",
            "batch": 4,
            "tell": told.append,
        }

        def relay(**changes):
            return stack.enter_context(closing(Relay(**settings | changes)))

        def serve(application):
            return stack.enter_context(serving(application))

        def until(condition):
            deadline = time.monotonic() + 30
            while not condition():
                assert time.monotonic() < deadline, told
                time.sleep(0.01)

        yield SimpleNamespace(
            broker=broker,
            ledger=ledger,
            told=told,
            settings=settings,
            http=http,
            relay=relay,
            serve=serve,
            until=until,
        )
