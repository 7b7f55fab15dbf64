import logging
import socket

import msgspec
import pytest
import urllib3
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, StreamingResponse
from starlette.routing import Route

from nearveil import Broker, BrokerError, Client, InputError, MessageError
from nearveil.web.app import create_app
from nearveil.web.server import serving


class Front:
    """One address whose application can be swapped, with a list of the paths asked for."""

    def __init__(self, app):
        self.app, self.paths = app, []

    async def __call__(self, scope, receive, send):
        self.paths.append(scope["path"])
        await self.app(scope, receive, send)


@pytest.fixture
def front(index):
    front = Front(create_app(Broker(index)))
    with serving(front) as front.url:
        yield front


def test_a_cached_manifest_leaves_two_round_trips(front, index, vectors, cache_folder):
    assert Client(front.url).search(vectors[5], 3)[0].id == 5
    assert [path.stem for path in cache_folder.rglob("*.manifest")] == [index.version]
    front.paths.clear()
    client = Client(front.url + "/")
    assert client.search(vectors[6], 3)[0].id == 6
    assert front.paths == ["/v1/query"] * 2
    assert 0 < client.traffic.sent + client.traffic.received - index.bytes_per_search(3) < 300


def test_a_damaged_cache_is_fetched_again(front, vectors, cache_folder):
    Client(front.url).search(vectors[5])
    (path,) = cache_folder.rglob("*.manifest")
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert Client(front.url).search(vectors[5])[0].id == 5


def test_a_cache_that_cannot_be_written_is_no_error(front, vectors, cache_folder):
    cache_folder.write_text("a file in the folder's place")
    assert Client(front.url).search(vectors[5])[0].id == 5


def test_clients_follow_the_broker_to_another_index(front, tiny_index, vectors, cache_folder):
    Client(front.url).search(vectors[5])
    front.app = create_app(Broker(tiny_index))
    client = Client(front.url)
    assert client.search([0, 0, 1, 0])[0].id == "c"
    assert len(list(cache_folder.rglob("*.manifest"))) == 1
    front.app = create_app(Broker(type(tiny_index).build([[0, 0, 1, 0]], ids=["new"])))
    assert client.search([0, 0, 1, 0])[0].id == "new"


def test_bad_requests_get_a_status_and_the_broker_stays_up(front, index, vectors, caplog):
    def message(**changes):
        body = bytes(index.manifest.route.product.request_size(1))
        fields = {"protocol": 2, "index": index.version, "step": "rank", "body": body}
        return msgspec.msgpack.encode(fields | changes)

    too_long = bytes(Broker(index).request_limit + 1)
    cases = [
        (message(), 200),
        (b"", 400),
        (b"\x81\xa1x" + b"\x91" * 100_000, 400),
        (message()[:-1], 400),
        (message(body=b"short"), 400),
        (message(body=b""), 400),
        (message(step="drop"), 400),
        (message(protocol=1), 400),
        (message(index="another"), 409),
        (too_long, 413),
        (iter([too_long]), 413),
    ]
    with caplog.at_level(logging.WARNING), urllib3.PoolManager(retries=False) as pool:
        for body, status in cases:
            assert pool.request("POST", front.url + "/v1/query", body=body).status == status
        assert pool.request("GET", front.url + "/v1/query").status == 405
        assert pool.request("GET", front.url + "/healthz").json()["status"] == "ok"
    assert Client(front.url).search(vectors[5])[0].id == 5
    assert caplog.records == []


def test_a_broker_that_is_down(vectors):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(BrokerError, match=r"refused.*nearveil serve"):
            Client(f"http://127.0.0.1:{unused.getsockname()[1]}").search(vectors[0])


def test_a_broker_that_never_answers(vectors):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(BrokerError, match="timed"),
    ):
        Client(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.2).search(vectors[0])


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        (lambda: StreamingResponse(iter([bytes(1 << 16)] * 200)), MessageError, "longer than"),
        (lambda: RedirectResponse("/elsewhere"), BrokerError, "status 307"),
    ],
)
def test_a_client_neither_reads_on_nor_follows(front, vectors, response, error, message):
    client = Client(front.url)
    client.search(vectors[0])
    front.app = Starlette(routes=[Route("/v1/query", lambda _: response(), methods=["POST"])])
    with pytest.raises(error, match=message):
        client.search(vectors[0])
    assert "/elsewhere" not in front.paths


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8400", "ftp://127.0.0.1", "http://me:hunter2@127.0.0.1"]
)
def test_a_url_that_cannot_be_a_brokers(url):
    with pytest.raises(InputError) as error:
        Client(url)
    assert "hunter2" not in str(error.value)
