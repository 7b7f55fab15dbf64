"""Brokers that are down or that cheat, and a publisher's mistakes."""

import numpy as np
import pytest
from starlette.requests import Request
from starlette.responses import Response

from nearveil import page_tag
from nearveil.search.wire import messages
from nearveil.web.app import create_app
from nearveil.web.policy import Policy

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = [
    pytest.mark.xdist_group("browser"),
    pytest.mark.parametrize("browser_name", ["chromium"], indirect=True, scope="package"),
]


async def hanging(scope, receive, send):
    while (await receive())["type"] != "http.disconnect":
        pass


def answering(body, status=200, media_type=None):
    return Response(body, status, {"Access-Control-Allow-Origin": "*"}, media_type)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        (None, "no answer from the broker"),
        (hanging, "no answer from the broker"),
        (Response(b"not for this origin"), "--allow-origin"),
        (Response(b"<html>", media_type="text/html"), "answers with a web page"),
        (answering(b"", 503), "status 503; try again later"),
        (answering(b"<html>", media_type="text/html"), "answered with a web page"),
        (answering(b"junk"), "malformed"),
    ],
    ids=[
        "refused",
        "hanging",
        "no CORS",
        "a web page with no CORS",
        "503",
        "a web page",
        "not a broker",
    ],
)
def test_a_broker_that_is_down_leaves_the_page_whole(web, reader, trouble, message):
    web.other.app = trouble
    down = web.slot(f"{web.other_url}/down" if trouble else web.closed_url, timeout=1)
    button = "<button onclick=\"this.textContent = 'Pressed'\">Press</button>"
    others = [web.slot()] * (trouble is hanging)  # only a broker that hangs could hold one up
    titles = reader.show("".join([f"<h1>The story</h1>{down}{button}", *others]))
    reader.tab.get_by_role("button", name="Press").click()
    assert reader.tab.inner_text("body").split() == ["The", "story", "House", "ad", "Pressed"]
    assert len(titles) == len(others)
    assert any(message in warning for warning in reader.warnings)


@pytest.mark.parametrize(
    ("length", "state"),
    [(1, "ready"), (9, "failed")],
    ids=["damaged records are not reacted to", "long replies are refused"],
)
def test_a_cheating_broker(web, reader, length, state):
    async def cheating(scope, receive, send):
        if body := await Request(scope, receive).body():
            reply = messages.decode(web.honest.answer(body), messages.Reply)
            if messages.decode(body, messages.Request).step == "fetch":
                reply = messages.Reply(reply.answers, memoryview(bytes(len(reply.body) * length)))
        content = messages.encode(reply) if body else web.honest.manifest()
        await answering(content)(scope, receive, send)

    web.other.app = cheating
    assert reader.show(web.slot(f"{web.other_url}/cheating")) == []
    assert reader.tab.get_attribute("nearveil-slot", "state") == state
    assert reader.tab.get_by_text("House ad").is_visible() == (state == "failed")
    assert ("longer than" in " ".join(reader.warnings)) == (state == "failed")


def test_a_record_that_would_overflow_the_stack_is_not_reacted_to(web, reader, monkeypatch):
    text, nested = "x" * 9_000, b"[0," + b"[" * 9_000 + b"]" * 9_001 + b"\n"
    with monkeypatch.context() as patch:
        patch.setattr("nearveil.search.indexing.packing.json_lines", lambda *_: [nested])
        web.offer([{"title": "tent", "note": text}])
    titles = reader.show(web.slot(web.other_url) + web.slot())
    assert len(titles) == 1  # the second slot's request still goes
    assert reader.tab.locator('nearveil-slot[state="ready"]').count() == 2


def test_mistakes_in_a_page_are_named_in_the_console(web, reader):
    web.other.app = create_app(web.honest, Policy(tokens=("0123456789abcdef",)))
    mistakes = {
        web.slot(web.url): "could read the profile",
        web.slot("ads.example"): "needs an address",
        web.slot(k="three"): 'k="three" is not a whole number',
        web.slot(where="colour=red"): "--filter colour",
        web.slot(where="category=cameras; category!=cameras"): "no ad passes where=",
        web.slot(web.other_url): "wants a token",
        web.slot(relay=web.broker_url): "a relay on the broker's origin",
        web.slot(relay="/nowhere"): "no notice from the relay",
        '<meta name="nearveil-page" content="?">': "tag is damaged",
    }
    assert len(reader.show("".join(mistakes) + web.slot())) == 1
    assert [text for text in mistakes.values() if text not in " ".join(reader.warnings)] == []


def test_an_index_that_no_page_can_match_is_named_after_the_usual_requests(web, reader):
    web.offer(np.eye(4, dtype=np.float32))
    tag = page_tag("A camera and a lens").replace('data-encoder="', 'data-encoder="00')
    assert reader.show(tag + web.slot(web.other_url) + web.slot()) == []
    expect(reader.tab.locator('nearveil-slot[state="failed"]')).to_have_count(2)
    assert "was not built from text" in " ".join(reader.warnings)
    assert "come from different encoders" in " ".join(reader.warnings)
    assert len(web.broker.ciphertexts()) == 2

    assert len(reader.show(web.slot())) == 1  # with no tag, only the profile can tell
    assert "the ads are picked at random, since" in " ".join(reader.warnings)
    assert len(web.broker.ciphertexts()) == 4


def test_a_mended_policy_reaches_a_reader_whose_worker_is_running(
    web, browser, reader_in, monkeypatch
):
    with browser.new_context() as context:
        reader = reader_in(context)
        with monkeypatch.context() as patch:
            patch.setattr("nearveil.demo.web._POLICY", b"script-src 'self'")
            assert reader.visit("/") == []  # this tab stays open, and so holds on to the worker
            assert "add 'wasm-unsafe-eval'" in " ".join(reader.warnings)
        reader.tab.wait_for_timeout(1_000)
        assert len(reader_in(context).visit("/")) == 3
