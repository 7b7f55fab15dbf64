"""The slot's Python, outside a browser and on a clock that only the test moves."""

import json
from types import SimpleNamespace

import msgspec
import pytest

from nearveil.ads import browser
from nearveil.ads.profile import Profile


@pytest.mark.parametrize(
    ("timed_from", "worked", "asked_at"),
    [(None, 0.1, 100.1), (100, 0, 100.5), (100, 0.1, 100.5), (100, 0.4, 100.5), (100, 0.7, 101)],
)
def test_a_refill_that_the_broker_could_time_waits_for_a_beat(
    timed_from, worked, asked_at, monkeypatch
):
    def call(*_):
        asked.append(sum(spans))
        return 503, "", None

    spans, asked = [100, worked], []
    clock = SimpleNamespace(time=lambda: sum(spans), sleep=spans.append)
    monkeypatch.setattr(browser, "time", clock)
    broker = SimpleNamespace(url="https://ads.example", storedManifest=lambda: None, call=call)
    order = browser.Order(Profile().to_bytes(), 4, None, None, "", timed_from)
    answer = json.loads(browser.refill(msgspec.json.encode(order).decode(), broker))
    assert asked == [pytest.approx(asked_at)] == [answer["ended"]]
