"""Origins, tokens, TLS, rates and metrics."""

import re

import pytest
import trustme
from click.testing import CliRunner
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.routing import Mount

from nearveil import Broker, BrokerError, Client, InputError
from nearveil.cli import main
from nearveil.client.http.transport import HttpTransport
from nearveil.web.app import create_app
from nearveil.web.gate import Rates, as_browsers_write
from nearveil.web.peers import Addresses
from nearveil.web.policy import Policy
from nearveil.web.server import load_tls, serving
from nearveil.web.tokens import parse_tokens

FIRST, SECOND = "first-0123456789abcdef", "second-0123456789abcdef"
TWO_REQUESTS = {"rate": 0.01, "burst_seconds": 200}


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


def test_only_listed_and_loopback_pages_may_search(start, query):
    site = start(origins=["HTTPS://News.example:443/"])
    asking = {"Access-Control-Request-Method": "POST"}
    asking |= {"Access-Control-Request-Headers": "authorization, content-type"}
    for origin in "https://news.example", "http://localhost:3000", "http://[::1]:81":
        preflight = site.get("/v1/query", asking | {"Origin": origin}, "OPTIONS")
        assert (preflight.status, preflight.headers["Access-Control-Max-Age"]) == (200, "86400")
        assert site.post(query, {"Origin": origin}).headers["Access-Control-Allow-Origin"] == origin
    for origin in "http://news.example", "http://localhost.example", "http://127.0.0.1.x", "null":
        assert site.get("/v1/query", asking | {"Origin": origin}, "OPTIONS").status == 400
        refusal = site.post(query, {"Origin": origin})
        assert (refusal.status, refusal.headers.get("Access-Control-Allow-Origin")) == (403, None)
    own_page = {"Origin": "https://shop.example", "Sec-Fetch-Site": "same-origin"}
    assert site.post(query, own_page).status == 200


def test_a_page_can_read_a_refusal(start):
    site = start(origins=["*"], trusted_proxies=["127.0.0.1"], **TWO_REQUESTS)
    for status in 400, 400, 429:
        reply = site.post(b"x", {"Origin": "https://any.example"})
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, "*")
    assert reply.headers["Access-Control-Expose-Headers"] == "Retry-After"
    assert 50 < int(reply.headers["Retry-After"]) <= 100


@pytest.mark.parametrize("origin", ["news.example", "https://*.example", "https://a.example/page"])
def test_an_origin_that_would_never_match_is_refused(origin):
    with pytest.raises(InputError, match="an origin is"):
        as_browsers_write(origin)


def test_tokens_guard_all_but_the_health_check(start, monkeypatch):
    site = start(tokens=[FIRST, SECOND])
    assert site.get("/healthz").status == 200
    for path in "/v1/manifest", "/metrics":
        assert site.get(path).headers["WWW-Authenticate"] == "Bearer"
        for wrong in f"Bearer {FIRST}x", f"Basic {FIRST}", "Bearer ", "Bearer é":
            assert site.get(path, {"Authorization": wrong}).status == 401
        assert site.get(path, {"Authorization": f"bearer {FIRST}"}).status == 200
    with pytest.raises(BrokerError, match="set NEARVEIL_TOKEN"):
        Client(site.url).search([0, 1, 0, 0])
    monkeypatch.setenv("NEARVEIL_TOKEN", SECOND + "\n")
    assert Client(site.url).search([0, 1, 0, 0])[0].id == "b"
    with pytest.raises(BrokerError, match="refused the token") as error:
        Client(HttpTransport(site.url, token=FIRST + "x")).search([0, 1, 0, 0])
    assert FIRST not in str(error.value)


def test_a_token_file_as_people_write_it():
    text = f"# shops\r\n {FIRST}  # one\r\n\r\n{SECOND}, {FIRST}"
    assert parse_tokens(text, "tokens") == [FIRST, SECOND, FIRST]


@pytest.mark.parametrize(
    ("listed", "message"), [("", "holds no token"), (f"{FIRST}\nhunter2", "line 2")]
)
def test_bad_tokens_never_leave_a_broker_open(listed, message):
    result = CliRunner().invoke(main, ["serve", "any.nv"], env={"NEARVEIL_TOKENS": listed})
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert "hunter2" not in result.stderr


def test_tls(start, tmp_path, monkeypatch):
    authority, ours, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "broker.pem"
    authority.cert_pem.write_to_path(ours)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    site = start(tls=load_tls(pem, None), patience_seconds=1)
    silent = site.connect()
    assert Client(HttpTransport(site.url, ca_file=ours)).search([0, 1, 0, 0])[0].id == "b"
    with pytest.raises(BrokerError, match="not trusted"):
        Client(site.url).search([0, 1, 0, 0])
    monkeypatch.setenv("SSL_CERT_FILE", str(ours))
    assert Client(site.url).search([0, 1, 0, 0])[0].id == "b"
    with pytest.raises(BrokerError, match="mismatch"):
        Client(site.url.replace("127.0.0.1", "localhost")).search([0, 1, 0, 0])
    assert silent.recv(1) == b""
    with pytest.raises(InputError, match="private key"):
        load_tls(ours, None)


def test_direct_loopback_has_no_rate_and_an_unnamed_proxy_has_one(start, caplog):
    site = start(**TWO_REQUESTS)
    assert [site.get("/v1/manifest").status for _ in range(4)] == [200] * 4
    claims = [{"X-Forwarded-For": f"192.0.2.{number}"} for number in range(3)]
    assert [site.get("/v1/manifest", claim).status for claim in claims] == [200, 200, 429]
    assert site.get("/v1/manifest", {"Host": "broker.example"}).status == 429
    assert site.status(site.connect(b"GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n")) == 429
    assert caplog.text.count("--trusted-proxy") == 1


def test_rates_are_by_token_and_guesses_count_by_address(start):
    site = start(tokens=[FIRST, SECOND], trusted_proxies=["127.0.0.1"], **TWO_REQUESTS)

    def statuses(token, *hosts):
        headers = [bearing(token) | {"X-Forwarded-For": f"192.0.2.{host}"} for host in hosts]
        return [site.get("/v1/manifest", each).status for each in headers]

    assert statuses(FIRST, 1, 2, 3) == [200, 200, 429]
    assert statuses("guess", 1, 1, 1, 2) == [401, 401, 429, 401]
    assert statuses(SECOND, 1) == [200]


@pytest.mark.parametrize(
    ("peer", "forwarded", "counted_as"),
    [
        ("192.0.2.1", ["192.0.2.2"], "192.0.2.1"),
        ("10.0.0.1", ["192.0.2.9, 192.0.2.2"], "192.0.2.2"),
        ("10.0.0.1", ["192.0.2.9", "192.0.2.2:5000, 10.0.0.7"], "192.0.2.2"),
        ("10.0.0.1", ["192.0.2.9, unknown"], "10.0.0.1"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("::ffff:10.0.0.1", ["::ffff:192.0.2.2"], "192.0.2.2"),
        ("10.0.0.1", ["[2001:db8:0:1:aaaa::1]:443"], "2001:db8:0:1::"),
    ],
)
def test_whose_request_it_is(peer, forwarded, counted_as):
    def client(addresses, peer, forwarded=()):
        headers = Headers(raw=[(b"x-forwarded-for", hop.encode()) for hop in forwarded])
        return addresses.client({"client": (peer, 1)}, headers)

    found = client(Addresses(["10.0.0.0/8"]), peer, forwarded)
    assert found == client(Addresses([]), counted_as)
    for other in "192.0.2.9", "2001:db8:0:2::":
        assert found != client(Addresses([]), other)


def test_the_bucket_allows_the_burst_and_then_the_rate():
    rates = Rates(per_second=4, burst_seconds=5, clients=3)
    allowed = [now for now in range(6400) if not rates.delay(b"a", now / 64)]
    assert len(allowed) == 20 + 399
    delay = rates.delay(b"a", 99.9)
    assert (rates.delay(b"a", 99.9 + delay / 2) > 0, rates.delay(b"a", 100)) == (True, 0)
    for other in b"b", b"c", b"d":
        rates.delay(other, 100)
    assert rates.delay(b"a", 100) == 0, "a full table forgets"


def test_a_client_waits_as_told(start):
    site = start(trusted_proxies=["127.0.0.1"], rate=2, burst_seconds=1)
    transport = HttpTransport(site.url)
    assert len({transport.manifest(fresh=True) for _ in range(3)}) == 1


def test_metrics_hold_nothing_that_a_client_chose(start, query):
    site = start(trusted_proxies=["127.0.0.1"])
    site.get("/marker?marker", {"X-Forwarded-For": "192.0.2.77", "User-Agent": "marker"})
    site.get("/v1/query", method="PURGE")
    site.post(query)
    assert not re.search(r"marker|PURGE|192\.0\.2", site.get("/metrics").data.decode())
    assert site.metric("nearveil_requests_total", path="other", status="404") == 1
    assert site.metric("nearveil_requests_total", path="/v1/query") == 2
    assert site.metric("nearveil_query_seconds_count") == 1


def test_the_application_can_be_mounted(tiny_index):
    app = Starlette(routes=[Mount("/ads", create_app(Broker(tiny_index), Policy(tokens=[FIRST])))])
    with serving(app) as url:
        assert Client(HttpTransport(url + "/ads", token=FIRST)).search([0, 1, 0, 0])[0].id == "b"
