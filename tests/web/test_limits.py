"""Each stated limit, reached over a real socket."""

import http.client
import select
import socket
from contextlib import suppress

import pytest

from nearveil import Broker, Client
from nearveil.errors import UnavailableError
from nearveil.search.wire import messages
from nearveil.web.app import Application

GET = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /v1/query HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def post(body, length=None):
    return POST + b"Content-Length: %d\r\n\r\n" % (length or len(body)) + body


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_bad_http_is_refused_quietly(start, caplog):
    site = start()
    cases = [
        (GET + b"Cookie: " + b"x" * 15_000 + b"\r\n\r\n", 200),
        (GET + b"Cookie: " + b"x" * 17_000 + b"\r\n\r\n", 431),
        (GET + b"Cookie: " + b"x" * 17_000, 431),
        (GET + b"a:\r\n" * 600, 431),
        (b"GET /" + b"x" * 17_000, 431),
        (b"\r\n" * 9_000, 431),
        (CHUNKED + b"0\r\n" + b"a: b\r\n" * 600, 431),
        (CHUNKED + b"-1\r\n", 400),
        (b"\x16\x03\x01 not HTTP", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
        (post(b"", 10**15), 413),
    ]
    assert [site.status(site.connect(data)) for data, _ in cases] == [due for _, due in cases]
    assert caplog.records == []


def test_silent_and_slow_senders_are_dropped(start):
    site = start(patience_seconds=0.3, idle_seconds=0.6)
    silent, stalled = site.connect(), site.connect(post(bytes(10_000), 10_001))
    idle, refused = site.connect(GET + b"\r\n"), site.connect(post(b"", 10**15))
    assert (site.status(idle), site.status(refused)) == (200, 413)
    idle.sendall(b"\r\n")  # a blank line is no request, and earns no time
    for start_of_request in GET + b"a: ", post(b"", 10_000):
        dripping = site.connect(start_of_request)
        for _ in range(200):
            if select.select([dripping], [], [], 0.05)[0]:
                break
            dripping.sendall(b"x")
        else:
            pytest.fail("a drip kept the connection open")
        assert site.status(dripping) == 408
    assert (site.status(silent), site.status(stalled)) == (408, 408)
    assert all(map(is_closed, (silent, stalled, idle, refused)))
    assert site.metric("nearveil_buffered_bytes") == 0


def test_a_slow_answer_is_not_the_senders_fault(start, paused, query):
    site = start(paused, patience_seconds=0.3)
    waiting = site.connect(post(query))
    assert site.status(site.connect()) == 408
    paused.resume.set()
    assert site.status(waiting) == 200


def test_a_reader_that_stalls_is_dropped(start, tiny_index, eventually):
    broker = Broker(tiny_index)
    broker.manifest = lambda: bytes(30_000_000)
    site = start(broker, patience_seconds=0.2)
    reader = site.connect(b"GET /v1/manifest HTTP/1.1\r\nHost: localhost\r\n\r\n")
    eventually(lambda: site.metric("nearveil_dropped_connections_total", reason="slow_reader"))
    assert sum(map(len, iter(lambda: reader.recv(1 << 20), b""))) < 10_000_000


def test_a_reader_that_leaves_fills_no_log(start, tiny_index, eventually, caplog):
    broker = Broker(tiny_index)
    site = start(broker)
    reader = site.connect()
    broker.manifest = lambda: reader.close() or bytes(3_000_000)
    reader.sendall(b"GET /v1/manifest HTTP/1.1\r\nHost: localhost\r\n\r\n")
    eventually(lambda: site.metric("nearveil_requests_total", path="/v1/manifest"))
    assert caplog.records == []


def test_k_past_the_limit(start, tiny_index):
    site, size = start(), tiny_index.manifest.products()["fetch"][0].request_size
    for k, statuses in (128, [200]), (129, [400, 413]):
        request = messages.Request(tiny_index.version, "fetch", memoryview(bytes(size(k))))
        assert site.post(messages.encode(request)).status in statuses


def test_pipelined_requests_are_not_queued(start):
    site = start()
    replies = site.connect((GET + b"\r\n") * 100).makefile("rb").read()
    assert (replies.count(b"200 OK"), b"connection: close" in replies) == (1, True)


def test_a_page_can_read_a_crowded_brokers_refusal(start):
    site = start(connections=1)
    first, _ = site.connect(), site.connect()
    reply = first.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 503")
    assert b"access-control-allow-origin: *\r\n" in reply


def test_one_address_cannot_take_every_connection(start):
    site = start(connections=5)
    neighbour = site.connect(GET, source="127.0.0.2")
    crowd = [site.connect() for _ in range(12)]
    assert [site.status(connection) for connection in crowd[:8]] == [503] * 8
    neighbour.sendall(b"\r\n")
    assert site.status(neighbour) == 200
    assert Client(site.url).search([0, 1, 0, 0])[0].id == "b"
    assert site.metric("nearveil_connections") <= 5


def test_a_full_queue_refuses_before_the_body(start, paused, query, eventually):
    site = start(paused, queue=3)
    slow = site.connect(post(query)[:-1])
    queued = [site.connect(post(query)) for _ in range(3)]
    eventually(lambda: site.metric("nearveil_queued") == 3)
    assert site.status(site.connect(post(b"", len(query)))) == 503
    slow.sendall(query[-1:])
    assert site.status(slow) == 503
    assert site.post(query).headers["Retry-After"] == "1"
    with pytest.raises(UnavailableError, match="queue is full"):
        Client(site.url, timeout=1).search([0, 1, 0, 0])
    paused.resume.set()
    assert [site.status(connection) for connection in queued] == [200] * 3


TOKEN = "sixteen-letters-or-more"
BEARER = f"Authorization: Bearer {TOKEN}\r\n".encode()


@pytest.mark.parametrize("origins", [["https://news.example"], ["*"]])
def test_an_early_refusal_is_the_one_that_the_application_would_send(
    start, paused, query, eventually, monkeypatch, origins
):
    def refusals():
        site = start(paused, queue=1, tokens=[TOKEN], origins=origins, rate=0.01, burst_seconds=250)
        site.connect(post(query).replace(POST, POST + BEARER))
        eventually(lambda: b"nearveil_queued 1" in scrape(site))
        pages = b"Origin: https://news.example\r\n", b"Origin: https://other.example\r\n"
        heads = [BEARER, b"", *(BEARER + page for page in pages), BEARER + b"Connection: close\r\n"]
        requests = [post(b"x").replace(POST, POST + head) for head in heads]
        requests.append(post(b"", 10**15).replace(POST, POST + BEARER))
        requests += [post(b"x").replace(POST, POST + b"Via: proxy\r\n" + pages[0])] * 3
        replies = [reply_to(site.connect(request)) for request in requests]
        return replies, {line for line in scrape(site).splitlines() if b'"/v1/query"' in line}

    def scrape(site):
        text = site.get("/metrics", {"Authorization": f"Bearer {TOKEN}"}).data
        return b"\n".join(line for line in text.splitlines() if b"_created" not in line)

    def reply_to(connection):
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            del response.headers["date"]
            headers, body = dict(response.headers.items()), response.read()
            return response.status, bool(headers.pop("retry-after", None)), headers, body

    calls, call = [], Application.__call__

    async def counted(self, scope, *rest):
        calls.append(scope["method"])
        await call(self, scope, *rest)

    monkeypatch.setattr(Application, "__call__", counted)
    early = refusals()
    assert calls.count("POST") == 1
    monkeypatch.delattr(Application, "early_reply")
    assert early == refusals()
    assert {401, 413, 429, 503} <= {status for status, *_ in early[0]}
    paused.resume.set()


def test_a_refused_connection_stays_in_step(start, paused, query, eventually):
    site = start(paused, queue=1)
    queued = site.connect(post(query))
    eventually(lambda: site.metric("nearveil_queued") == 1)
    pipeline = site.connect(post(b"x") * 100).makefile("rb").read()
    assert (pipeline.count(b"HTTP/1.1 503"), b"connection: close" in pipeline) == (1, True)
    refused = site.connect(post(query)[:-1000])
    assert site.status(refused) == 503
    refused.sendall(query[-1000:] + post(query))
    assert site.status(refused) == 503
    paused.resume.set()
    assert site.status(queued) == 200
    refused.sendall(post(query))
    assert site.status(refused) == 200


def test_one_client_cannot_fill_the_queue(start, paused, query, eventually):
    site = start(paused, at_once=2, trusted_proxies=["127.0.0.2"])
    first = [site.connect(post(query), source="127.0.0.2") for _ in range(2)]
    eventually(lambda: site.metric("nearveil_queued") == 2)
    assert site.status(site.connect(post(query), source="127.0.0.2")) == 429
    paused.resume.set()
    assert [site.status(connection) for connection in first] == [200] * 2
    assert site.status(site.connect(post(query), source="127.0.0.2")) == 200


def test_unfinished_bodies_share_a_bounded_memory(start, query, eventually):
    site = start(buffer_bytes=len(query) * 3 // 2)
    unfinished = site.connect(post(query)[:-1])
    eventually(lambda: site.metric("nearveil_buffered_bytes") == len(query) - 1)
    assert site.post(query).status == 503
    unfinished.close()
    eventually(lambda: site.metric("nearveil_buffered_bytes") == 0)
    assert site.post(query).status == 200


def test_a_stop_with_a_request_half_sent_is_quiet(start, stack, query, eventually, caplog):
    site = start()
    unfinished = socket.create_connection(("127.0.0.1", site.port), 20)
    with unfinished:
        unfinished.sendall(post(query)[:-1])
        eventually(lambda: site.metric("nearveil_buffered_bytes"))
        stack.close()
        assert (is_closed(unfinished), caplog.records) == (True, [])


def test_a_broker_that_is_not_ready_says_so(start, tiny_index, query):
    class Recovering(Broker):
        ready = False

        def answer(self, request):
            raise UnavailableError("a part of the index is being loaded again")

    site = start(Recovering(tiny_index))
    for reply in site.get("/healthz"), site.post(query):
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
