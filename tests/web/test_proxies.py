"""The client behind a forward proxy. Every name is made up, and every socket is on loopback."""

import asyncio
import socket
import threading
import traceback
from base64 import b64encode
from contextlib import suppress

import pytest

from nearveil import BrokerError, Client, InputError
from nearveil.client.http.proxies import proxy_for
from nearveil.search.wire.urls import parse_url

TOKEN = "0123456789abcdef"
USER, BASIC = "ann:hunter2%40%2F", b64encode(b"ann:hunter2@/")


class Proxy:
    """Passes everything to one local port, whatever host is asked for, and keeps what it hears."""

    def __init__(self, port, refusal):
        self.heard, self._port, self._refusal = b"", port, refusal

    async def serve(self, reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heard += head
            if self._refusal:
                writer.write(b"HTTP/1.1 %d No\r\n\r\n" % self._refusal + head[-120:])
                await writer.drain()
            else:
                await self._join(head, reader, writer)
        writer.close()

    async def _join(self, head, reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", self._port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            requests.write(head)
        await asyncio.gather(self._copy(reader, requests), self._copy(replies, writer))

    async def _copy(self, reader, writer):
        try:
            while data := await reader.read(1 << 16):
                self.heard += data
                writer.write(data)
        finally:
            writer.close()


@pytest.fixture
def proxy(stack):
    def start(port=None, refusal=None, tls=None):
        proxy, runner, stop = Proxy(port, refusal), asyncio.Runner(), asyncio.Event()
        server = runner.run(asyncio.start_server(proxy.serve, "127.0.0.1", 0, ssl=tls))
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        thread = threading.Thread(target=runner.run, args=[stop.wait()])
        thread.start()
        for step in runner.close, server.close, thread.join:
            stack.callback(step)
        stack.callback(runner.get_loop().call_soon_threadsafe, stop.set)
        return proxy

    return start


@pytest.fixture(autouse=True)
def no_name_is_looked_up(monkeypatch):
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest, **named):
        assert host == "127.0.0.1", "the client went round its proxy"
        return resolve(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_goes_through_a_tunnel(connect, start, proxy, certify, monkeypatch, scheme):
    site = start(tls=certify("broker.test"), tokens=[TOKEN])
    way = proxy(site.port, tls=certify("127.0.0.1") if scheme == "https" else None)
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{USER}@{way.address}")
    assert Client(connect("https://broker.test", token=TOKEN)).search([0, 1, 0, 0])[0].id == "b"
    assert way.heard.startswith(b"CONNECT broker.test:443 HTTP/1.1\r\nHost: broker.test:443\r\n")
    assert b"Proxy-Authorization: Basic " + BASIC + b"\r\n" in way.heard
    assert TOKEN.encode() not in way.heard


def test_a_tunnel_must_end_at_the_named_broker(connect, start, proxy, certify, monkeypatch):
    way = proxy(start(tls=certify("127.0.0.1")).port)
    monkeypatch.setenv("HTTPS_PROXY", way.address)
    with pytest.raises(BrokerError, match=r"https://broker\.test is not trusted.*mismatch"):
        connect("https://broker.test").manifest(fresh=True)


def test_a_proxys_own_certificate_is_checked(connect, proxy, certify, monkeypatch):
    way = proxy(tls=certify("broker.test"))
    monkeypatch.setenv("HTTPS_PROXY", f"https://{USER}@{way.address}")
    with pytest.raises(BrokerError, match=f"https://{way.address} is not trusted"):
        connect("https://broker.test").manifest(fresh=True)
    assert way.heard == b""


def test_http_is_forwarded_without_a_token(connect, start, proxy, monkeypatch):
    way = proxy(start().port)
    monkeypatch.setenv("all_proxy", f"{USER}@{way.address}")
    monkeypatch.setenv("NEARVEIL_TOKEN", TOKEN)
    assert Client(connect("http://broker.test:81")).search([0, 1, 0, 0])[0].id == "b"
    assert way.heard.startswith(b"GET http://broker.test:81/v1/manifest HTTP/1.1\r\n")
    assert way.heard.count(BASIC) == way.heard.count(b"Host: broker.test:81\r\n") > 1
    assert TOKEN.encode() not in way.heard


def test_loopback_is_reached_directly(connect, start, proxy, monkeypatch):
    site, way = start(tokens=[TOKEN]), proxy(refusal=403)
    monkeypatch.setenv("HTTP_PROXY", way.address)
    assert connect(site.url, token=TOKEN).manifest(fresh=True)
    assert way.heard == b""


def printed(error):
    return "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("status", "message"), [(407, "407.*user and password"), (502, "502")])
def test_a_proxys_refusal_shows_no_password(connect, proxy, monkeypatch, scheme, status, message):
    way = proxy(refusal=status)
    monkeypatch.setenv("ALL_PROXY", f"http://{USER}@{way.address}")
    with pytest.raises(BrokerError, match=message) as error:
        connect(f"{scheme}://broker.test").manifest(fresh=True)
    assert f"the proxy at http://{way.address}" in str(error.value)
    assert "hunter2" not in printed(error) and BASIC.decode() not in printed(error)


@pytest.mark.parametrize(("listens", "cause"), [(False, "refused"), (True, "timed out")])
def test_a_dead_proxy_is_not_gone_round(connect, monkeypatch, listens, cause):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listens:
            dead.listen()
        monkeypatch.setenv("HTTPS_PROXY", f"http://{USER}@127.0.0.1:{dead.getsockname()[1]}")
        with pytest.raises(BrokerError, match=f"through the proxy.*{cause}") as error:
            connect("https://broker.test", 0.2 if listens else 10).manifest(fresh=True)
    assert "hunter2" not in printed(error)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("socks5://ann:hunter2@proxy.test:1080", "SOCKS"),
        ("socks5h://proxy.test", "SOCKS"),
        ("http://ann:hunter2/x@proxy.test", "percent-encoded"),
        ("http://hunter2:12#x@proxy.test", "percent-encoded"),
        ("http://ann:[hunter2]@", "not a proxy's URL"),
    ],
)
def test_an_unusable_proxy_is_refused_at_once(connect, monkeypatch, url, message):
    monkeypatch.setenv("ALL_PROXY", url)
    with pytest.raises(InputError, match=f"ALL_PROXY.*{message}") as error:
        connect("https://broker.test")
    assert "hunter2" not in printed(error)


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"HTTP_PROXY": "a.test"}, "None"),
        ({"HTTPS_PROXY": "a.test", "https_proxy": "b.test:3128"}, "http://b.test:3128"),
        ({"HTTPS_PROXY": "http://a.test/", "ALL_PROXY": "socks5://b.test"}, "http://a.test"),
        ({"HTTPS_PROXY": "", "ALL_PROXY": "https://b.test"}, "https://b.test"),
        ({"ALL_PROXY": "socks5://b.test", "no_proxy": "broker.test"}, "None"),
    ],
)
def test_which_variable_wins(monkeypatch, variables, chosen):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert str(proxy_for(parse_url("https://broker.test"))) == chosen


@pytest.mark.parametrize(
    ("host", "exempting", "not_exempting"),
    [
        ("a.shop.test", ["*", "x, *", "x, SHOP.test", ".shop.test"], ["", "hop.test", "a.shop"]),
        ("shop.test", ["shop.test:443"], ["shop.test:80", "a.shop.test", "192.0.2.0/24"]),
        ("192.0.2.1", ["*", "192.0.2.1:443", "x,192.0.2.0/24"], ["2.1", "192.0.2.1:80", "::/0"]),
        ("[2001:db8::1]", ["2001:db8::1", "[2001:db8::1]:443", "2001:db8::/32"], ["2001:db8::2"]),
    ],
)
def test_no_proxy(monkeypatch, host, exempting, not_exempting):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    for entries in exempting + not_exempting:
        monkeypatch.setenv("NO_PROXY", entries)
        assert (proxy_for(parse_url(f"https://{host}")) is None) == (entries in exempting), entries
