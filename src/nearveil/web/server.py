"""Runs an application on uvicorn, limits its connections, and lets searches finish at shutdown."""

import asyncio
import signal
import socket
import ssl
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from nearveil.errors import InputError
from nearveil.web.connection import Connection
from nearveil.web.metrics import Metrics
from nearveil.web.peers import network_of, parse_address
from nearveil.web.policy import DEFAULT_POLICY, Policy

_QUIET_SECONDS = 1
_DRAIN_SECONDS = 4
_LAST_REQUEST_SECONDS = 5
_NO_DESCRIPTORS_SECONDS = 0.001
_ACCEPTS_IN_A_ROW = 64

_UNSENT_BYTES = 1 << 17


class Engine(uvicorn.Server):
    """A uvicorn server that accepts connections itself, so that it can count and time them.

    uvicorn does not see a connection until its TLS handshake has ended.
    """

    def __init__(
        self,
        app: ASGIApp,
        policy: Policy,
        tls: ssl.SSLContext | None,
        metrics: Metrics | None,
        ready: Callable[[], None] = lambda: None,
    ) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            log_level="error",  # any client can cause its warnings
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
        )
        super().__init__(config)
        self._policy, self._tls, self._metrics, self._ready = policy, tls, metrics, ready
        self._networks: dict[Connection, bytes | None] = {}
        self._opening: set[asyncio.Task[None]] = set()
        if metrics:
            metrics.connections.set_function(lambda: len(self._networks))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        assert sockets
        self._listener = sockets[0]
        self._accepting = asyncio.create_task(self._accept())
        self._ready()

    async def on_tick(self, counter: int) -> bool:
        now = monotonic()
        for connection in list(self._networks):
            connection.check(now)
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Start a clean shutdown, or skip its waits at a second Ctrl-C.

        uvicorn's own handler raises the signal again at the end, which would lose the exit status
        0.
        """
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        # A search is several requests on one connection, so open connections are served a while.
        await self._wait_while(self._is_busy, _DRAIN_SECONDS)
        for connection in list(self._networks):
            if connection.in_use:
                connection.shutdown()
            else:
                connection.drop(None)
        await self._wait_while(lambda: bool(self._networks), _LAST_REQUEST_SECONDS)
        for connection in list(self._networks):
            connection.drop(None)
        # These end by themselves once dropped. Cancelling them would print their tracebacks.
        if tasks := self.server_state.tasks | self._opening:
            await asyncio.wait(tasks, timeout=_LAST_REQUEST_SECONDS)

    async def _wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        end = monotonic() + seconds
        while condition() and monotonic() < end and not self.force_exit:
            await asyncio.sleep(0.05)

    def _is_busy(self) -> bool:
        quiet_since = monotonic() - _QUIET_SECONDS
        return any(each.answering or each.active_at > quiet_since for each in self._networks)

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            for _ in range(_ACCEPTS_IN_A_ROW):
                try:
                    accepted, (host, *_) = await loop.sock_accept(self._listener)
                except OSError:  # out of file descriptors, most likely
                    self._make_room()
                    await asyncio.sleep(_NO_DESCRIPTORS_SECONDS)
                    break
                connection = Connection(self, self._policy, accepted, self._tls, self._closed)
                address = parse_address(host)
                self._networks[connection] = network_of(address) if address else None
                self._opening.add(opening := loop.create_task(connection.open()))
                opening.add_done_callback(self._opening.discard)
                if len(self._networks) > self._policy.connections:
                    self._make_room()
            await asyncio.sleep(0)  # An accept that finds a client waiting does not yield.

    def _make_room(self) -> None:
        """Find the address with the most connections, and close the one that has been idle longest.

        Refusing the newcomer instead would let one client lock out the rest by staying silent.
        """
        held = Counter(self._networks.values())
        if waiting := [each for each in self._networks if not each.answering]:
            longest_idle = min(
                waiting, key=lambda each: (-held[self._networks[each]], each.active_at)
            )
            longest_idle.drop("crowded")

    def _closed(self, connection: Connection, reason: str | None) -> None:
        if connection in self._networks:
            del self._networks[connection]
            if reason and self._metrics:
                self._metrics.dropped.labels(reason).inc()


def serve(
    app: ASGIApp,
    host: str,
    port: int,
    ready: Callable[[str], None],
    policy: Policy = DEFAULT_POLICY,
    tls: ssl.SSLContext | None = None,
    metrics: Metrics | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM. `ready` is given the URL once connections are accepted."""
    with _listen(host, port) as listener:
        Engine(app, policy, tls, metrics, lambda: ready(_url(listener, tls))).run([listener])


@contextmanager
def serving(
    app: ASGIApp,
    policy: Policy = DEFAULT_POLICY,
    tls: ssl.SSLContext | None = None,
    metrics: Metrics | None = None,
) -> Iterator[str]:
    """Serve on a free loopback port from another thread, and yield the URL."""
    with _listen("127.0.0.1", 0) as listener:
        engine = Engine(app, policy, tls, metrics)
        thread = threading.Thread(target=engine.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield _url(listener, tls)
        finally:
            engine.should_exit = engine.force_exit = True
            thread.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port}: {error.strerror}; try another --port"
        ) from None
    listener.setblocking(False)
    # Connections inherit these. Without the first, a short reply waits 40 ms for an
    # acknowledgement. Without the second, the kernel holds megabytes for each slow reader.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return listener


def load_tls(certificate: Path, key: Path | None) -> ssl.SSLContext:
    """Return a context for TLS 1.2 or later. The key may be in the certificate's file."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # never prompt
    except OSError:
        raise InputError(
            f"{certificate} and its key cannot be used for TLS; give a certificate chain and the "
            "matching private key, as PEM and with no passphrase"
        ) from None
    return context


def _url(listener: socket.socket, tls: ssl.SSLContext | None) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
