import asyncio
import http.client
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
import trustme
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from nearveil import Broker, Client
from nearveil.client.http.async_transport import AsyncHttpTransport
from nearveil.client.http.transport import HttpTransport
from nearveil.web.app import create_app
from nearveil.web.metrics import Metrics
from nearveil.web.policy import Policy
from nearveil.web.server import serving


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in ("NEARVEIL_TOKEN", "NEARVEIL_TOKENS", "NEARVEIL_METRICS_TOKENS", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


class Awaited:
    """The asyncio transport behind the blocking one's methods."""

    def __init__(self, transport, runner):
        self._transport, self._runner = transport, runner

    def __getattr__(self, name):
        method = getattr(self._transport, name)
        return lambda *given, **named: self._runner.run(method(*given, **named))


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, stack):
    """Makes a transport, of each kind in turn."""
    if request.param == "blocking":
        return HttpTransport
    runner = stack.enter_context(asyncio.Runner())
    return lambda *given, **named: Awaited(AsyncHttpTransport(*given, **named), runner)


class Site:
    """A running broker, as its clients see it."""

    def __init__(self, url, stack):
        self.url, self.port, self._stack = url, urllib3.util.parse_url(url).port, stack

    def get(self, path, headers=None, method="GET", body=None):
        with urllib3.PoolManager(retries=False, timeout=20) as pool:
            return pool.request(method, self.url + path, headers=headers, body=body)

    def post(self, body, headers=None):
        return self.get("/v1/query", headers, "POST", body)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(x.value for x in samples if x.name == name and x.labels | labels == x.labels)

    def connect(self, data=b"", source="127.0.0.1"):
        address = ("127.0.0.1", self.port)
        connection = self._stack.enter_context(socket.create_connection(address, 20, (source, 0)))
        connection.sendall(data)
        return connection

    @staticmethod
    def status(connection):
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            response.read()
            return response.status


class PausedBroker(Broker):
    """Holds each request until `resume` is set."""

    def __init__(self, index):
        super().__init__(index)
        self.resume = threading.Event()

    def answer(self, request):
        self.resume.wait(20)
        return super().answer(request)


@pytest.fixture
def paused(tiny_index):
    return PausedBroker(tiny_index)


@pytest.fixture
def start(tiny_index, stack):
    """Serves in this process, under a policy given by keywords."""

    def start(broker=None, tls=None, **settings):
        broker, policy = broker or Broker(tiny_index), Policy(**settings)
        metrics = Metrics(broker)
        app = create_app(broker, policy, metrics)
        return Site(stack.enter_context(serving(app, policy, tls, metrics)), stack)

    return start


@pytest.fixture
def certify(tmp_path, monkeypatch):
    """Makes a server's TLS context for some names, under an authority that clients trust."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    def certify(*names):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(*names).configure_cert(context)
        return context

    return certify


@pytest.fixture
def launch(stack):
    """Runs `nearveil serve`."""

    def launch(*arguments, **variables):
        command = [sys.executable, "-m", "nearveil", "serve", "--port", "0", *map(str, arguments)]
        process = stack.enter_context(
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables)
        )
        stack.callback(process.kill)
        site = Site(process.stderr.readline().split()[-1], stack)
        site.process = process
        return site

    return launch


class Relay:
    """A transport that calls `before` with each request."""

    def __init__(self, transport, before):
        self.manifest, self._exchange, self._before = transport.manifest, transport.exchange, before

    def exchange(self, request, reply_limit):
        self._before(request)
        return self._exchange(request, reply_limit)


@pytest.fixture(scope="session")
def relay():
    return Relay


@pytest.fixture(scope="session")
def query(tiny_index):
    """A valid request to the tiny index."""
    requests = []
    Client(Relay(Broker(tiny_index), requests.append)).search([1, 0, 0, 0])
    return requests[0]


@pytest.fixture(scope="session")
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)

    return wait
