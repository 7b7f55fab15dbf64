"""Fetch a stranger's URL without letting it reach the builder's own network.

A name is resolved here, its addresses are checked, and the connection goes to one of those very
addresses. So a name that resolves differently a second time gains nothing. Each redirect is
checked in the same way.
"""

import socket
import ssl
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http import HTTPStatus
from http.client import HTTPException
from ipaddress import IPv6Address, ip_address, ip_network
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError, SSLError
from urllib3.util import Url, parse_url

from nearveil import limits
from nearveil.catalog.pictures.choice import (
    PRIVATE,
    PROXY,
    PassingError,
    PictureError,
    Places,
    needing,
    within_limit,
)
from nearveil.catalog.pictures.deadline import CONNECTIONS, seconds_left, time_limit

AT_ONCE = 16

_REDIRECTS = 5
_FAILURES_IN_A_ROW = 2 * AT_ONCE
_CONNECT_SECONDS = 5
_PORTS = {"http": 80, "https": 443}
_HEADERS = {"User-Agent": "nearveil", "Accept": "image/webp,image/jpeg,image/png,image/*;q=0.5"}
# A kept connection may have been closed meanwhile, and a busy host may want a moment.
_RETRY = urllib3.Retry(
    total=2,
    connect=0,
    other=0,
    status_forcelist=[HTTPStatus.TOO_MANY_REQUESTS],
    backoff_factor=0.5,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_GLOBAL_UNICAST, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")


class Download(NamedTuple):
    content: bytes | None
    """The file's bytes, or None if the picture has not changed."""
    headers: Mapping[str, str]


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet. An IPv4 address inside IPv6 is checked too."""
    ip = ip_address(address)
    if not isinstance(ip, IPv6Address):
        # Older Pythons take most of this block for global.
        return ip.is_global and not ip.is_multicast and ip not in ip_network("192.0.0.0/24")
    if ip.ipv4_mapped or ip in _NAT64:
        return is_public(str(ip_address(ip.packed[-4:])))
    return ip in _GLOBAL_UNICAST and ip.is_global and not (ip.sixtofour or ip.teredo)


class Downloader:
    """Makes the downloads of one build or update. Any number of threads may share it."""

    def __init__(self, places: Places, seconds: float) -> None:
        self._places, self._end = places, time.monotonic() + seconds
        self._proxies, self._failures = getproxies(), Counter[str | None]()
        self._managers: dict[str | None, urllib3.PoolManager] = {}
        self._addresses_of = cache(_addresses_of)
        # Loading the certificates is slow, and a feed of local files needs none.
        self._tls_context, self._tls_lock = cache(ssl.create_default_context), Lock()

    def close(self) -> None:
        for manager in self._managers.values():
            manager.clear()

    def get(self, address: str, conditions: Mapping[str, str]) -> Download:
        """Download a picture. `conditions` are request headers such as If-None-Match."""
        for_one = min(limits.PICTURE_SECONDS, self._end - time.monotonic())
        if for_one <= 0:
            raise PassingError("not tried, since the time for downloads ran out")
        with self._explained(_parsed(address).host), time_limit(for_one):
            for _ in range(1 + _REDIRECTS):
                reply = self._request(_parsed(address), {**_HEADERS, **conditions})
                try:
                    if not (location := reply.get_redirect_location()):
                        return Download(_content(reply, bool(conditions)), reply.headers)
                    address = urljoin(address, location)
                finally:
                    reply.close()  # Whatever is unread stays so, since it may have no end.
                    reply.release_conn()
        raise PictureError(f"over {_REDIRECTS} redirects")

    @contextmanager
    def _explained(self, host: str | None) -> Iterator[None]:
        """Turn network failures into `PassingError`s, and skip a host that keeps failing."""
        if self._failures[host] >= _FAILURES_IN_A_ROW:
            raise PassingError("not tried, since its host kept failing")
        failures = 0
        try:
            yield
        except (OSError, HTTPError, HTTPException, ValueError) as error:
            failures = self._failures[host] + 1
            if isinstance(error, TimeoutError):
                raise PassingError(f"slower than {limits.PICTURE_SECONDS} seconds") from None
            if isinstance(getattr(error, "reason", error), SSLError):
                raise PassingError("a certificate or TLS connection that failed") from None
            raise PassingError("no valid answer from its host") from None
        finally:
            self._failures[host] = failures

    def _request(self, url: Url, headers: dict[str, str]) -> urllib3.BaseHTTPResponse:
        scheme, host = str(url.scheme), str(url.host).strip("[]")
        port, headers = url.port or _PORTS[scheme], headers | {"Host": str(url.netloc)}
        if proxy := self._proxy_for(scheme, host):
            pool = self._manager(proxy).connection_from_host(url.host, port, scheme)
            whole = f"http://{url.netloc}{url.request_uri}"
            return _send(pool, whole if scheme == "http" else url.request_uri, headers)
        addresses = self._addresses_of(host)
        if PRIVATE not in self._places and not all(map(is_public, addresses)):
            raise PictureError(f"at a private address, {needing(PRIVATE)}")
        tls: dict[str, Any] = {}
        if scheme == "https":
            with self._tls_lock:
                tls = {"server_hostname": host, "ssl_context": self._tls_context()}
        for address in addresses:
            pool = self._manager(None).connection_from_host(address, port, scheme, tls)
            try:
                return _send(pool, url.request_uri, headers)
            except HTTPError as error:
                if not isinstance(getattr(error, "reason", None), ConnectTimeoutError):
                    raise
        raise ConnectionError

    def _proxy_for(self, scheme: str, host: str) -> str | None:
        """Return the proxy to use, if any.

        The user must allow it, since it bypasses our checks.
        """
        proxy = self._proxies.get(scheme) or self._proxies.get("all")
        if not proxy or host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
            return None
        if PROXY not in self._places:
            raise PassingError(f"behind the environment's proxy, {needing(PROXY)}")
        return proxy if "://" in proxy else f"http://{proxy}"

    def _manager(self, proxy: str | None) -> urllib3.PoolManager:
        if proxy not in self._managers:
            sizes: dict[str, Any] = {"num_pools": 2 * AT_ONCE, "maxsize": AT_ONCE}
            if proxy:
                login = unquote(parse_url(proxy).auth or "") or None
                sizes["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login)
            made = urllib3.ProxyManager(proxy, **sizes) if proxy else urllib3.PoolManager(**sizes)
            self._managers.setdefault(proxy, made)
        return self._managers[proxy]


def _parsed(address: str) -> Url:
    try:
        url = parse_url(address)
    except LocationValueError:
        url = Url()
    if url.scheme not in _PORTS or not url.host:
        raise PictureError("not a URL of HTTP or HTTPS")
    return url


def _addresses_of(host: str) -> list[str]:
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [*dict.fromkeys(str(address[0]) for *_, address in found)]


def _send(
    pool: urllib3.HTTPConnectionPool, target: str, headers: Mapping[str, str]
) -> urllib3.BaseHTTPResponse:
    pool.ConnectionCls = CONNECTIONS[str(pool.scheme)]
    left = seconds_left()
    return pool.urlopen(
        "GET",
        target,
        headers=headers,
        retries=_RETRY,
        redirect=False,
        assert_same_host=False,
        timeout=urllib3.Timeout(connect=min(left, _CONNECT_SECONDS), read=left),
        preload_content=False,
    )


def _content(reply: urllib3.BaseHTTPResponse, is_conditional: bool) -> bytes | None:
    if reply.status == HTTPStatus.NOT_MODIFIED and is_conditional:
        reply.read(1)  # It has no body, and reading that keeps the connection.
        return None
    if reply.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        raise PictureError("not found on its host")
    if reply.status != HTTPStatus.OK:
        raise PassingError(f"HTTP status {reply.status}")
    if reply.headers.get("Content-Type", "").startswith("text/html"):
        raise PassingError("a web page instead of a picture")
    content = bytearray()
    for chunk in reply.stream(1 << 16):  # urllib3 inflates no more than it is asked for
        content += chunk
        if len(content) > limits.PICTURE_FILE_BYTES:
            break
    return within_limit(bytes(content))
