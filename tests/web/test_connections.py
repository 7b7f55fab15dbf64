"""Whose connections are whose: across forks, tasks and event loops, and when they close."""

import asyncio
import multiprocessing
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from nearveil import BrokerError, Client, InputError
from nearveil.client.http.async_transport import AsyncHttpTransport
from nearveil.client.http.cache import ManifestCache
from nearveil.client.http.transport import HttpTransport
from nearveil.search.wire.urls import parse_url


class Echo(socketserver.StreamRequestHandler):
    """Replies with the client's port and the request's body, once `before` has seen that body."""

    def handle(self):
        port = b"%d" % self.client_address[1]
        self.server.open.add(port)
        with suppress(OSError):
            while head := list(iter(lambda: self.rfile.readline().strip(), b"")):
                body = self.rfile.read(int(head[-1].split()[1]) if b"POST" in head[0] else 0)
                self.server.before(body)
                reply = port + b" " + body
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(reply) + reply
                )
        self.server.open.remove(port)


@pytest.fixture(params=["http", "https"])
def echo(request, stack, certify):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
    server.socket.listen(64)
    if request.param == "https":
        server.socket = certify("127.0.0.1").wrap_socket(server.socket, server_side=True)
    server.daemon_threads, server.open, server.before = True, set(), len
    server.url = f"{request.param}://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=stack.enter_context(server).serve_forever, args=[0.01]).start()
    stack.callback(server.shutdown)
    return server


def port_used(transport, body=b"query"):
    port, _, echoed = transport.exchange(body, len(body) + 6).partition(b" ")
    assert echoed == body
    return port


def in_four_forks(function, items):
    """As a user's `Pool(4)` does, the children reach `function` through memory they inherit."""

    def work(share):
        results.put([(item, function(item)) for item in share])

    context = multiprocessing.get_context("fork")
    results = context.Queue()
    children = [context.Process(target=work, args=[items[n::4]], daemon=True) for n in range(4)]
    for child in children:
        child.start()
    found = dict(pair for _ in children for pair in results.get(timeout=30))
    for child in children:
        child.join()
    return [found[item] for item in items]


def test_forks_neither_use_nor_disturb_their_parents_connection(echo):
    transport = HttpTransport(echo.url)
    parents = port_used(transport)
    ports = in_four_forks(lambda number: port_used(transport, b"%d" % number), range(40))
    assert parents not in ports
    in_four_forks(lambda _: transport.close(), range(4))
    assert port_used(transport) == parents


def test_a_client_that_has_searched_is_right_in_forks(start):
    transport, queries = HttpTransport(start().url), [[n == m for m in range(4)] for n in range(4)]
    client = Client(transport)
    client.search(queries[0])
    transport.manifest(fresh=True)  # leaves a connection open, whatever a search does
    found = in_four_forks(lambda n: client.search(queries[n // 4 % 4])[0].id, range(48))
    assert found == ["abcd"[n // 4 % 4] for n in range(48)]


def test_a_fork_cannot_hold_open_what_its_parent_hangs_up(echo, eventually, stack):
    transport, context = HttpTransport(echo.url), multiprocessing.get_context("fork")
    port_used(transport)
    child = context.Process(target=threading.Event().wait, args=[60])
    child.start()
    stack.callback(child.join)
    stack.callback(child.kill)
    transport.hang_up()
    eventually(lambda: not echo.open)


def test_hanging_up_closes_the_newest_connection_and_closing_all(echo, eventually):
    transport, together = HttpTransport(echo.url), threading.Barrier(3, timeout=20)
    echo.before = lambda _: together.wait()
    with ThreadPoolExecutor(3) as threads:
        ports = set(threads.map(port_used, [transport] * 3))
    echo.before = len
    newest = port_used(transport)
    transport.hang_up()
    eventually(lambda: echo.open == ports - {newest})
    transport.close()
    eventually(lambda: not echo.open)
    transport.hang_up()
    assert port_used(transport)


def test_connecting_again_reads_no_certificate_and_looks_up_no_name(connect, echo, monkeypatch):
    transport = connect(echo.url)
    first = port_used(transport, bytes(range(256)) * 4000)
    assert port_used(transport) == first
    transport.hang_up()
    monkeypatch.delattr(socket, "getaddrinfo")
    monkeypatch.delattr(ssl, "create_default_context")
    assert port_used(transport) != first


def test_a_broker_that_moved_is_looked_up_again(connect, start, monkeypatch, stack):
    resolve, live, dead = socket.getaddrinfo, start().port, stack.enter_context(socket.socket())
    dead.bind(("127.0.0.1", 0))
    ports = [dead.getsockname()[1]]

    def look_up(_host, _port, *rest):
        return [resolve("127.0.0.1", port, *rest)[0] for port in ports]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    transport = connect("http://broker.test")
    with pytest.raises(BrokerError, match="refused"):
        transport.manifest(fresh=True)
    ports.append(live)
    assert transport.manifest(fresh=True)


def test_tasks_share_a_transport_and_so_do_successive_loops(echo):
    transport, bodies = AsyncHttpTransport(echo.url), [b"%d" % n for n in range(8)]

    async def ask_all():
        replies = await asyncio.gather(*(transport.exchange(body, 20) for body in bodies))
        return [reply.split()[1] for reply in replies]

    assert [asyncio.run(ask_all()) for _ in range(2)] == [bodies] * 2


def test_a_request_cancelled_at_any_point_leaves_nothing_behind(echo, eventually):
    transport = AsyncHttpTransport(echo.url)

    async def cancel_later_and_later():
        for turns in range(20):
            task = asyncio.create_task(transport.exchange(b"cancelled", 20))
            for _ in range(turns):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or task.result().endswith(b"cancelled")
            assert (await transport.exchange(b"next", 20)).endswith(b"next")
            await transport.close()

    asyncio.run(cancel_later_and_later())
    eventually(lambda: not echo.open)


def test_what_may_block_is_done_off_the_loop(echo, monkeypatch):
    threads = {}

    def watch(owner, name):
        function = getattr(owner, name)

        def watched(*given, **named):
            threads.setdefault(name, []).append(threading.current_thread())
            return function(*given, **named)

        monkeypatch.setattr(owner, name, watched)

    for name in "load", "store":
        watch(ManifestCache, name)
    watch(socket, "getaddrinfo")
    watch(ssl, "create_default_context")
    monkeypatch.setattr("nearveil.client.http.cache.version_of", lambda _: "version")

    async def begin():
        transport = AsyncHttpTransport(echo.url)
        await asyncio.gather(*(transport.exchange(b"query", 20) for _ in range(8)))
        await transport.manifest(fresh=False)

    asyncio.run(begin())
    assert threading.current_thread() not in set().union(*threads.values())
    assert len(threads.pop("create_default_context", [])) == echo.url.startswith("https")
    assert len(threads) == 3


def test_certificates_that_cannot_be_read(connect, tmp_path):
    with pytest.raises(InputError, match="name a PEM file"):
        connect("https://127.0.0.1:1", ca_file=tmp_path / "absent.pem").manifest(fresh=True)


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("HTTPS://Shop.Test:443/a b/é%2F/", "https://shop.test:443/a%20b/%C3%A9%2F"),
        ("http://bücher.test", "http://xn--bcher-kva.test"),
        ("http://[::1]:81/", "http://[::1]:81"),
        ("http://faß.test", "None"),
        ("http://a b.test", "None"),
        ("http://a..test", "None"),
        ("http://a.test:65536", "None"),
        ("http://[::1", "None"),
        ("http://", "None"),
        ("//a.test", "None"),
    ],
)
def test_a_url_as_it_is_sent(given, sent):
    assert str(parse_url(given)) == sent
