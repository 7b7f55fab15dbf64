"""Builds a client's HTTP requests, retries them, and turns bad statuses into errors.

Nothing here does I/O. It yields the steps in `waits.py`, and a transport carries them out.
"""

import os
import random
import re
import weakref
from collections import deque
from contextlib import suppress
from functools import lru_cache, partial
from http import HTTPStatus
from time import monotonic

import h11

from nearveil import limits
from nearveil.client.http.cache import ManifestCache
from nearveil.client.http.dialer import Dialer
from nearveil.client.http.link import CutShort, Link, Response
from nearveil.client.http.proxies import proxy_headers
from nearveil.client.http.waits import Blocking, IoSteps, Pause
from nearveil.errors import BrokerError, InputError
from nearveil.search.wire.http import (
    BROKER,
    BUSY,
    DEFAULT_PORTS,
    LOOPBACK,
    MANIFEST_PATH,
    MEDIA_TYPE,
    QUERY_PATH,
    Party,
    check_length,
    checked_token,
    refusal,
)
from nearveil.search.wire.urls import Url, parse_url

_LONGEST_TIMEOUT = 86_400


class TokenRefusedError(BrokerError):
    """The server answered, and does not accept the token. Waiting will not help."""


class Calls:
    """Makes the requests to one server, and keeps its connections open.

    It sends no cookies, follows no redirects and decompresses nothing.
    It repeats a request only when the broker asks it to wait, or once if the connection closes.
    Neither depends on the query, and the same ciphertext sent twice reveals nothing more.
    """

    def __init__(
        self,
        url: str,
        timeout: float,
        token: str | None,
        ca_file: str | os.PathLike[str] | None,
        cache: bool,
        party: Party = BROKER,
    ) -> None:
        if not 0 < timeout <= _LONGEST_TIMEOUT:
            raise InputError(
                f"the timeout is {timeout}; give a number of seconds, above 0 and up to a day"
            )
        self._url = broker = server_url(url, party)
        self._party = party
        self._timeout, self._prefix = timeout, broker.path
        self._headers = {"Host": broker.authority, "Accept-Encoding": "identity"}
        self._private = is_private(broker)
        if token and not self._private:
            raise InputError(
                f"a token would travel in the clear; use the {party.name}'s https:// URL"
            )
        if party == BROKER:  # the variable holds the broker's token, which no one else may see
            token = token or os.environ.get("NEARVEIL_TOKEN")
        if self._private and token:
            self._headers["Authorization"] = f"Bearer {checked_token(token)}"
        self.dialer = Dialer(broker, ca_file)
        self._forwarder = self.dialer.proxy if broker.scheme == "http" else None
        if self._forwarder:  # with no tunnel, each request tells the proxy where it is going
            self._prefix = str(broker)
            self._headers |= proxy_headers(self._forwarder)
        self._cache = ManifestCache(str(broker)) if cache else None
        self._idle: deque[Link] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def manifest(self, fresh: bool) -> IoSteps[bytes]:
        if self._cache and not fresh and (stored := (yield Blocking(self._cache.load))):
            return stored
        manifest = yield from self.call(MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        if self._cache:
            yield Blocking(partial(self._cache.store, manifest))
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> IoSteps[bytes]:
        return self.call(QUERY_PATH, request, reply_limit)

    def hang_up(self) -> None:
        if link := _take_newest(self._idle):
            link.stream.close()

    def close(self) -> None:
        _close_all(self._idle)

    def call(self, path: str, body: bytes | None, limit: int) -> IoSteps[bytes]:
        """POST the body, or GETs the path if it is None. Return up to `limit` bytes of reply."""
        length = None if body is None else len(body)
        request = _request(self._prefix + path, tuple(self._headers.items()), length)
        deadline = monotonic() + self._timeout
        while True:
            reply = yield from self._attempt(request, body or b"", limit, deadline)
            if (pause := _pause(reply)) is None or monotonic() + pause >= deadline:
                break
            yield Pause(pause)
        if reply.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
            raise self._refusal(path, reply)
        check_length(len(reply.content), limit, self._party)
        return reply.content

    def _attempt(
        self, request: h11.Request, body: bytes, limit: int, deadline: float
    ) -> IoSteps[Response]:
        def call(link: Link | None) -> IoSteps[Response]:
            link = link or (yield from self.dialer.open(deadline))
            reply = yield from link.call(request, body, limit, deadline)
            if link.reusable:
                self._idle.append(link)
            return reply

        try:
            # A kept connection may have been closed, or a proxy may lose its replica mid-reply.
            with suppress(CutShort):
                reply = yield from call(_take_newest(self._idle))
                if reply.status != HTTPStatus.REQUEST_TIMEOUT:
                    return reply
            return (yield from call(None))
        except (OSError, h11.RemoteProtocolError) as error:
            way, check = "", "the URL"
            if self.dialer.proxy:
                way, check = f" through the proxy at {self.dialer.proxy}", "the proxy and the URL"
            raise BrokerError(
                f"no answer from the {self._party.name} at {self._url}{way} ({_cause(error)}); "
                f"check {check}, and that `{self._party.command}` is running"
            ) from None

    def _refusal(self, path: str, reply: Response) -> Exception:
        if reply.status == HTTPStatus.UNAUTHORIZED and "Authorization" in self._headers:
            return TokenRefusedError(
                f"{self._url} refused the token (401); ask its operator for one"
            )
        if reply.status == HTTPStatus.UNAUTHORIZED and self._party == BROKER:
            fix = "set NEARVEIL_TOKEN" + ("" if self._private else " and use its https:// URL")
            return BrokerError(f"{self._url} needs a token (401); {fix}")
        if self._forwarder and reply.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            return self.dialer.proxy_refusal(reply.status)
        detail = f" through the proxy at {self._forwarder}" if self._forwarder else ""
        if "Proxy-Authorization" not in self._headers:  # a proxy's error page may repeat it
            detail += f" ({reply.content.decode(errors='replace')!r})"
        return refusal(str(self._url), path, reply.status, detail, self._party)


@lru_cache(16)  # h11 takes a while to check a request's head, and a client's heads recur
def _request(target: str, headers: tuple[tuple[str, str], ...], length: int | None) -> h11.Request:
    if length is None:
        return h11.Request(method="GET", target=target, headers=[*headers])
    content = ("Content-Type", MEDIA_TYPE), ("Content-Length", str(length))
    return h11.Request(method="POST", target=target, headers=[*headers, *content])


def _pause(reply: Response) -> float | None:
    """Return the wait that a busy broker asks for, plus jitter to spread its clients out."""
    seconds = reply.headers.get(b"retry-after", b"")
    if reply.status in BUSY and re.fullmatch(rb"\d{1,6}", seconds):
        return int(seconds) + random.SystemRandom().uniform(0.05, 0.3)
    return None


def _cause(error: OSError | h11.RemoteProtocolError) -> str:
    if isinstance(error, h11.RemoteProtocolError):
        return "its reply is not HTTP, or has too long a header"
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ConnectionError) and error.errno:  # asyncio's own words give no cause
        return os.strerror(error.errno)
    return error.strerror or str(error)


def server_url(text: str, party: Party) -> Url:
    url = parse_url(text)
    if not url or url.scheme not in DEFAULT_PORTS:
        raise InputError(
            f"a {party.name}'s URL looks like http://127.0.0.1:8400 or https://host/path"
        )
    if url.credentials or url.has_query_or_fragment:
        raise InputError(
            f"a {party.name}'s URL takes no user, password, query or fragment; remove it"
        )
    return url


def is_private(url: Url) -> bool:
    """Return whether traffic to this server is safe from the network: https, or loopback."""
    return url.scheme == "https" or bool(re.fullmatch(LOOPBACK, url.host))


def _take_newest(idle: deque[Link]) -> Link | None:
    """Pop the newest idle connection. Any that a fork inherited are dropped as unsafe to share."""
    with suppress(IndexError):  # checking first would race with other threads
        while (link := idle.pop()).stream.inherited:
            link.stream.close()
        return link
    return None


def _close_all(idle: deque[Link]) -> None:
    while link := _take_newest(idle):
        link.stream.close()
