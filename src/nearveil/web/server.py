"""Running an application, in the foreground or beside other work."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from starlette.types import ASGIApp

from nearveil.errors import InputError
from nearveil.web.engine import Engine
from nearveil.web.metrics import Metrics
from nearveil.web.policy import DEFAULT_POLICY, Policy

_UNSENT_BYTES = 1 << 17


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
    """TLS 1.2 or later. The key may be in the certificate's file."""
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
