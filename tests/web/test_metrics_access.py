"""One client cannot watch the others."""

import asyncio

import pytest

from nearveil import Broker, Client
from nearveil.web.app import create_app
from nearveil.web.policy import Policy

SEARCHER, SCRAPER = "searcher-0123456789abcdef", "scraper-0123456789abcdef"
PROXIED = {"X-Forwarded-For": "192.0.2.1"}


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("settings", [{}, {"rate": 0}, {"trusted_proxies": ["127.0.0.1"]}])
def test_without_tokens_only_direct_loopback_clients_get_metrics(settings, start):
    site = start(origins=["*"], **settings)
    assert site.get("/metrics").status == 200
    for headers in (
        PROXIED,
        {"X-Forwarded-For": "127.0.0.1"},
        {"X-Forwarded-Host": "broker.example"},
        {"CF-Connecting-IP": "192.0.2.1"},
        {"Host": "broker.example"},
        {"Origin": "https://news.example"},
        {"Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "same-origin"},
        PROXIED | bearing(SCRAPER),
    ):
        assert site.get("/metrics", headers).status == 403
    assert site.get("/metrics%0A", PROXIED).status in (403, 404)
    assert site.status(site.connect(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")) == 403


@pytest.mark.parametrize(
    ("peer", "status"),
    [(("::1", 1), 200), (("::ffff:127.0.0.1", 1), 200), (("192.0.2.1", 1), 403), (None, 403)],
    ids=["IPv6", "mapped", "remote", "Unix socket"],
)
def test_the_peer_decides_and_not_the_host_header(peer, status, tiny_index):
    scope = {"type": "http", "http_version": "1.1", "method": "GET", "path": "/metrics"}
    scope |= {"client": peer, "headers": [(b"host", b"localhost")]}
    sent = asyncio.Queue()
    asyncio.run(create_app(Broker(tiny_index), Policy(rate=0))(scope, None, sent.put))
    assert sent.get_nowait()["status"] == status


def test_a_metrics_token_lets_a_public_broker_be_scraped(launch, tiny_index, tmp_path):
    tiny_index.save(tmp_path / "tiny.nv")
    (tmp_path / "scrapers").write_text(SCRAPER + "\n")
    site = launch(tmp_path / "tiny.nv", "--metrics-token-file", tmp_path / "scrapers")
    assert Client(site.url).search([0, 1, 0, 0])[0].id == "b"
    assert b"nearveil_vectors_total" in site.get("/metrics", PROXIED | bearing(SCRAPER)).data
    assert site.get("/metrics").status == 401, "a tunnel's clients look like this one"


def test_each_kind_of_token_serves_its_own_purpose(start):
    site = start(tokens=[SEARCHER], metrics_tokens=[SCRAPER])
    for path, right, wrong in ("/metrics", SCRAPER, SEARCHER), ("/v1/manifest", SEARCHER, SCRAPER):
        assert [site.get(path, bearing(token)).status for token in (right, wrong)] == [200, 401]


def test_no_public_reply_changes_when_others_search(start, query):
    site = start(trusted_proxies=["127.0.0.1"])

    def replies():
        paths = "/healthz", "/metrics", "/nothing", "/v1/query"
        found = [*(site.get(path, PROXIED) for path in paths), site.post(b"x", PROXIED)]
        return [(r.status, r.data, {**r.headers, "date": None}) for r in found]

    before = replies()
    assert site.post(query).status == 200
    assert replies() == before
