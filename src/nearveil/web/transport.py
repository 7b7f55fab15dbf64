"""A client's way to a broker over HTTP."""

import os
import random
import re
import ssl
import weakref
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from time import monotonic, sleep

import h11
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from nearveil import limits
from nearveil.errors import (
    BrokerError,
    InputError,
    MessageError,
    StaleManifestError,
    UnavailableError,
)
from nearveil.web import DEFAULT_PORTS, LOOPBACK, MANIFEST_PATH, MEDIA_TYPE, QUERY_PATH, tokens
from nearveil.web.cache import ManifestCache
from nearveil.web.link import CutShort, Link, Reply

_BUSY = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE)
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # OpenSSL reads SSL_CERT_FILE itself
_LONGEST_TIMEOUT = 86_400


class HttpTransport:
    """Keeps its connections open, sends no cookie, follows no redirect and inflates nothing.

    It repeats a request only when the broker asks it to wait, or once if the connection closes.
    Neither depends on the query, and the same ciphertext sent twice reveals nothing more.

    Args:
        timeout: The seconds that one request may take in all, waits included.
        token: A bearer token; NEARVEIL_TOKEN by default.
        ca_file: The certificates to trust in place of the system's, as PEM.
        cache: Whether to keep the manifest on disk.
    """

    def __init__(
        self,
        url: str,
        timeout: float = 30.0,
        *,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        cache: bool = True,
    ) -> None:
        if not 0 < timeout <= _LONGEST_TIMEOUT:
            raise InputError(f"the timeout is {timeout}; give seconds, above 0 and up to a day")
        parts = _parse(url)
        self._url, self._prefix = parts.url.rstrip("/"), (parts.path or "").rstrip("/")
        self._host = str(parts.host).strip("[]")
        self._port, self._timeout = parts.port or DEFAULT_PORTS[str(parts.scheme)], timeout
        self._tls = _tls(ca_file) if parts.scheme == "https" else None
        self._headers = {"Host": str(parts.netloc), "Accept-Encoding": "identity"}
        self._private = bool(self._tls or re.fullmatch(LOOPBACK, str(parts.host)))
        if token and not self._private:
            raise InputError("a token would travel in the clear; use the broker's https:// URL")
        if self._private and (token := token or os.environ.get("NEARVEIL_TOKEN")):
            self._headers["Authorization"] = f"Bearer {tokens.checked(token)}"
        self._cache = ManifestCache(self._url) if cache else None
        self._idle: deque[Link] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def manifest(self, fresh: bool) -> bytes:
        if self._cache and not fresh and (stored := self._cache.load()):
            return stored
        manifest = self._call(MANIFEST_PATH, None, limits.MANIFEST_BYTES)
        if self._cache:
            self._cache.store(manifest)
        return manifest

    def exchange(self, request: bytes, reply_limit: int) -> bytes:
        return self._call(QUERY_PATH, request, reply_limit)

    def _call(self, path: str, body: bytes | None, limit: int) -> bytes:
        method, headers = "GET", self._headers
        if body is not None:
            method = "POST"
            headers = headers | {"Content-Type": MEDIA_TYPE, "Content-Length": str(len(body))}
        request = h11.Request(method=method, target=self._prefix + path, headers=[*headers.items()])
        deadline = monotonic() + self._timeout
        while True:
            reply = self._attempt(request, body or b"", limit, deadline)
            if (pause := _pause(reply)) is None or monotonic() + pause >= deadline:
                break
            sleep(pause)
        if reply.status != HTTPStatus.OK:
            raise self._refusal(path, reply)
        if len(reply.content) > limit:
            raise MessageError(f"the broker's reply is longer than the {limit:,} bytes expected")
        return reply.content

    def _attempt(self, request: h11.Request, body: bytes, limit: int, deadline: float) -> Reply:
        def call(link: Link | None) -> Reply:
            link = link or Link(self._host, self._port, self._tls, deadline)
            reply = link.call(request, body, limit, deadline)
            if link.reusable:
                self._idle.append(link)
            return reply

        try:
            # A kept connection may have been closed, or a proxy may lose its replica mid-reply.
            with suppress(CutShort):
                if (reply := call(self._kept())).status != HTTPStatus.REQUEST_TIMEOUT:
                    return reply
            return call(None)
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"the certificate of {self._url} is not trusted ({error.verify_message}); "
                "if its authority is your own, name that certificate in SSL_CERT_FILE"
            ) from None
        except (OSError, h11.RemoteProtocolError) as error:
            cause = "its reply is not HTTP, or has too long a header"
            if isinstance(error, OSError):
                cause = error.strerror or str(error)
            raise BrokerError(
                f"no answer from the broker at {self._url} ({cause}); "
                "check the URL, and that `nearveil serve` is running"
            ) from None

    def _kept(self) -> Link | None:
        with suppress(IndexError):  # checking first would race with other threads
            return self._idle.pop()
        return None

    def _refusal(self, path: str, reply: Reply) -> Exception:
        if reply.status == HTTPStatus.CONFLICT:
            return StaleManifestError("the broker's index keeps changing; try again shortly")
        if reply.status == HTTPStatus.UNAUTHORIZED:
            if "Authorization" in self._headers:
                return BrokerError(f"{self._url} refused the token (401); ask its operator for one")
            fix = "set NEARVEIL_TOKEN" + ("" if self._private else " and use its https:// URL")
            return BrokerError(f"{self._url} needs a token (401); {fix}")
        reason = reply.content.decode(errors="replace")
        told = f"{self._url}{path} answered with status {reply.status} ({reason!r})"
        if reply.status in _BUSY:
            return UnavailableError(f"{told}; try again later")
        hint = "" if path == QUERY_PATH else "; check that the URL is a nearveil broker's"
        return BrokerError(told + hint)


def _pause(reply: Reply) -> float | None:
    """The wait that a busy broker asks for, spread so that its clients do not return together."""
    seconds = reply.headers.get(b"retry-after", b"")
    if reply.status in _BUSY and re.fullmatch(rb"\d{1,6}", seconds):
        return int(seconds) + random.SystemRandom().uniform(0.05, 0.3)
    return None


def _parse(url: str) -> Url:
    try:
        parts = parse_url(url)
        (parts.host or "").encode("idna")
    except (LocationParseError, UnicodeError):
        parts = Url()
    if parts.scheme not in DEFAULT_PORTS or not parts.host:
        raise InputError("a broker's URL looks like http://127.0.0.1:8400 or https://host/path")
    if parts.auth or parts.query or parts.fragment:
        raise InputError("a broker's URL takes no user, password, query or fragment; remove it")
    return parts


def _tls(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    if not ca_file and not os.environ.get("SSL_CERT_FILE"):
        ca_file = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError:
        raise InputError(f"{ca_file} cannot be read as certificates; name a PEM file") from None


def _close_all(links: deque[Link]) -> None:
    for link in links:
        link.close()
