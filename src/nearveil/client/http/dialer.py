"""Opens connections to one broker, directly or through a proxy."""

import os
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import Any

from nearveil.client.http.link import Link
from nearveil.client.http.proxies import proxy_for, proxy_headers
from nearveil.client.http.streams import Stream, TlsStream
from nearveil.client.http.waits import Blocking, Connect, IoSteps, seconds_until
from nearveil.errors import BrokerError, InputError
from nearveil.search.wire.urls import Url

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # OpenSSL reads SSL_CERT_FILE itself
_LOOKUP_SECONDS = 60
_loading = threading.Lock()


class Dialer:
    """Opens connections. It caches certificates and addresses, since every search may need one.

    No TLS session is resumed, since its ticket would tell the broker which searches go together.
    """

    def __init__(self, broker: Url, ca_file: str | os.PathLike[str] | None) -> None:
        self._broker, self._ca_file, self.proxy = broker, ca_file, proxy_for(broker)
        self._peer = self.proxy or broker
        self._needs_tls = "https" in (broker.scheme, self._peer.scheme)
        self._tls: ssl.SSLContext | None = None
        self._addresses: list[Any] = []
        self._answered: Any = None
        self._lookup_due = 0.0

    def load_certificates(self) -> None:
        """Read the certificates from disk. If nobody calls this, the first connection does."""
        if self._needs_tls:
            self._tls = _context(self._ca_file)

    def open(self, deadline: float) -> IoSteps[Link]:
        if self._needs_tls and not self._tls:
            yield Blocking(self._load_certificates_once, seconds_until(deadline))
        stream = yield from self._connect(deadline)
        with ExitStack() as unless_open:
            unless_open.callback(stream.close)
            if self._peer.scheme == "https":
                stream = yield from self._secure(stream, self._peer, deadline)
            if self.proxy and self._broker.scheme == "https":
                target = f"{self._broker.host}:{self._broker.port}"
                status = yield from Link(stream).tunnel(target, proxy_headers(self.proxy), deadline)
                if status // 100 != 2:
                    raise self.proxy_refusal(status)
                stream = yield from self._secure(stream, self._broker, deadline)
            unless_open.pop_all()
        return Link(stream)

    def proxy_refusal(self, status: int) -> BrokerError:
        """Return an error that does not quote the proxy's page, which may hold credentials."""
        fix = "check the broker's URL, and that the proxy allows it"
        if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            fix = "give the right user and password in its URL, as in http://user:password@host"
        return BrokerError(
            f"the proxy at {self.proxy} answered with status {status} for {self._broker}; {fix}"
        )

    def _load_certificates_once(self) -> None:
        with _loading:  # an event loop's first searches all come here together
            if not self._tls:
                self.load_certificates()

    def _secure(self, stream: Stream, peer: Url, deadline: float) -> IoSteps[Stream]:
        assert self._tls
        secured = TlsStream(stream, self._tls, peer.name)
        try:
            yield from secured.shake_hands(deadline)
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"the certificate of {peer} is not trusted ({error.verify_message}); "
                "if its authority is your own, name that certificate in SSL_CERT_FILE"
            ) from None
        return secured

    def _connect(self, deadline: float) -> IoSteps[Stream]:
        """Try each of the peer's addresses in the time left, first the one that last worked."""
        if monotonic() >= self._lookup_due:
            peer = self._peer
            look_up = partial(socket.getaddrinfo, peer.name, peer.port, 0, socket.SOCK_STREAM)
            self._addresses = yield Blocking(look_up, seconds_until(deadline))
            self._lookup_due = monotonic() + _LOOKUP_SECONDS
        *others, last = sorted(self._addresses, key=lambda entry: entry != self._answered)
        for entry in others:
            with suppress(OSError):
                return (yield from self._connect_to(entry, seconds_until(deadline) / 3))
        return (yield from self._connect_to(last, seconds_until(deadline)))

    def _connect_to(self, entry: Any, seconds: float) -> IoSteps[Stream]:
        family, kind, protocol, _, address = entry
        connecting = socket.socket(family, kind, protocol)
        try:
            connecting.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield Connect(connecting, address, seconds)
        except BaseException:
            connecting.close()
            self._lookup_due = 0.0  # the peer may have moved
            raise
        self._answered = entry
        return Stream(connecting)


def _context(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    if not ca_file and not os.environ.get("SSL_CERT_FILE"):
        ca_file = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise InputError(f"{ca_file} cannot be read as certificates; name a PEM file") from None
