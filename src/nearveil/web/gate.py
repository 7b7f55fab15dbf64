"""Admitting requests by rate, origin and token, before any of the body is read."""

import math
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from nearveil.errors import InputError
from nearveil.search.wire.http import DEFAULT_PORTS, HEALTH_PATH, LOOPBACK, METRICS_PATH
from nearveil.search.wire.urls import parse_url
from nearveil.web.peers import Addresses, is_direct_loopback
from nearveil.web.policy import Policy
from nearveil.web.tokens import Tokens

_LOOPBACK = rf"https?://({LOOPBACK}|[a-z0-9.-]+\.localhost)(:\d+)?"
_PREFLIGHT_SECONDS = 86_400


class HttpAnswer(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Refusal(Exception):
    """An HTTP error. Any handler may raise it, and the gate sends it as one line of text."""

    def __init__(self, status: int, reason: str, *, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.status, self.retry_after = status, retry_after

    def reply(self) -> HttpAnswer:
        body = str(self).encode()
        headers = [
            (b"content-type", b"text/plain; charset=utf-8"),
            (b"content-length", b"%d" % len(body)),
            (b"cache-control", b"no-store"),
            (b"x-content-type-options", b"nosniff"),
        ]
        if self.retry_after:
            headers.append((b"retry-after", b"%d" % math.ceil(self.retry_after)))
        if self.status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        return HttpAnswer(int(self.status), headers, body)


class Rates:
    """Limits each client's requests a second.

    Memory is bounded: with more than `clients` clients, the least recently seen one is forgotten.
    """

    def __init__(self, per_second: float, burst_seconds: float, clients: int = 100_000) -> None:
        self._interval, self._clients = 1 / per_second, clients
        self._credit = max(burst_seconds - self._interval, 0)
        self._empty_at: OrderedDict[bytes, float] = OrderedDict()

    def delay(self, client: bytes, now: float) -> float:
        """Count a request and return 0, or return the seconds until one would be allowed."""
        empty_at = max(self._empty_at.pop(client, now), now)
        delay = max(empty_at - now - self._credit, 0)
        self._empty_at[client] = empty_at if delay else empty_at + self._interval
        if len(self._empty_at) > self._clients:
            self._empty_at.popitem(last=False)
        return delay

    def is_spent(self, client: bytes, now: float) -> bool:
        """Return whether the client's next request would be delayed, without counting a request."""
        return self._empty_at.get(client, now) - now > self._credit


class Origins(CORSMiddleware):
    """Lets pages of the listed origins, and of loopback, read every reply, refusals included."""

    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        super().__init__(
            app,
            allow_origins={as_browsers_write(origin) for origin in origins},
            allow_origin_regex=_LOOPBACK,
            allow_methods=("GET", "POST"),
            allow_headers=("Authorization",),
            expose_headers=("Retry-After",),
            max_age=_PREFLIGHT_SECONDS,
        )

    def reply_headers(self, origin: str | None) -> list[tuple[bytes, bytes]]:
        """Return the CORS headers for a reply that is sent without passing through this layer."""
        added = {"Vary": "Origin"}
        if origin is not None:
            added |= self.simple_headers
            if not self.allow_all_origins and self.is_allowed_origin(origin):
                added["Access-Control-Allow-Origin"] = origin
        return [(name.lower().encode(), value.encode("latin-1")) for name, value in added.items()]

    def admits(self, headers: Headers) -> bool:
        """Whether the request's origin may use the server.

        CORS only hides the reply from a page. The page could still post a form, so the server must
        refuse the request itself.
        """
        origin = headers.get("origin")
        return (
            origin is None
            or self.is_allowed_origin(origin)
            or headers.get("sec-fetch-site") == "same-origin"
        )


def as_browsers_write(origin: str) -> str:
    """Return an origin in lower case, without a default port or a trailing slash."""
    if origin == "*":
        return origin
    url = parse_url(origin)
    if not url or url.credentials or url.path or url.has_query_or_fragment:
        raise InputError(
            "an origin is a scheme, a host and perhaps a port, as in https://news.example; "
            "give each in full, or * for any"
        )
    usual = url.given_port == DEFAULT_PORTS.get(url.scheme)
    return f"{url.scheme}://{url.host if usual else url.authority}"


class MetricsGate:
    """Decides who may read the metrics, which show when other clients search, and their k.

    The metrics' own route calls this, so that no other spelling of the path can bypass it.
    """

    def __init__(self, policy: Policy) -> None:
        tokens = policy.metrics_tokens or policy.tokens
        self._tokens = Tokens(tokens) if tokens else None

    def admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self._tokens:
            if not self._tokens.bearer(headers.get("authorization", "")):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "the metrics need a valid bearer token")
            return
        # A browser on this machine connects from loopback for whichever site it shows.
        is_page = "origin" in headers or headers.get("sec-fetch-site", "none") != "none"
        if is_page or not is_direct_loopback(scope, headers):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                "the metrics are only for direct clients on the broker's machine; "
                "see `nearveil serve --metrics-token-file`",
            )


class Gate:
    def __init__(self, app: ASGIApp, policy: Policy) -> None:
        self._app, self._policy = app, policy
        self._origins = Origins(self._admit, policy.origins)
        self._tokens = Tokens(policy.tokens) if policy.tokens else None
        self._addresses = Addresses(policy.trusted_proxies)
        self._rates = Rates(policy.rate, policy.burst_seconds) if policy.rate else None
        self._unfinished: Counter[bytes | None] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Refusals pass back through the origins' layer, so that a page can read them.
        await (self._origins if scope["type"] == "http" else self._app)(scope, receive, send)

    def early_reply(self, scope: Scope, from_below: Refusal | None = None) -> HttpAnswer | None:
        """Return the refusal that a request gets from its headers alone, or None.

        It is refused if its client is over the rate limit, or if the application has refused it
        with `from_below`. A refused request counts against the rate here. Any other is counted when
        it runs.
        """
        headers = Headers(scope=scope)
        bearer, client = self._identify(scope, headers)
        now = time.monotonic()
        if not from_below and not self._is_limited(client, now):
            return None
        refusal = self._refusal(scope, headers, bearer, client, now) or from_below
        assert refusal
        reply = refusal.reply()
        reply.headers.extend(self._origins.reply_headers(headers.get("origin")))
        return reply

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        bearer, client = self._identify(scope, headers)
        if refusal := self._refusal(scope, headers, bearer, client, time.monotonic()):
            await _send(send, refusal.reply())
            return
        self._unfinished[client] += 1
        try:
            await self._app(scope, receive, send)
        except Refusal as refusal:
            await _send(send, refusal.reply())
        finally:
            self._unfinished[client] -= 1
            if not self._unfinished[client]:
                del self._unfinished[client]

    def _identify(self, scope: Scope, headers: Headers) -> tuple[bool, bytes | None]:
        """Return whether the request has a valid token, and the client whose rate it uses."""
        bearer = self._tokens and self._tokens.bearer(headers.get("authorization", ""))
        address = self._addresses.client(scope, headers) if self._rates else None
        return bool(bearer), None if address is None else bearer or address

    def _is_limited(self, client: bytes | None, now: float) -> bool:
        if client is None or self._rates is None:
            return False
        is_crowding = self._unfinished[client] >= self._policy.at_once
        return is_crowding or self._rates.is_spent(client, now)

    def _refusal(
        self, scope: Scope, headers: Headers, bearer: bool, client: bytes | None, now: float
    ) -> Refusal | None:
        """Count a request against its client's rate, and return its refusal if it has one."""
        if client is not None and self._rates is not None:
            if self._unfinished[client] >= self._policy.at_once:
                reason = f"a client may make {self._policy.at_once} requests at a time"
                return Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, retry_after=1)
            if delay := self._rates.delay(client, now):
                reason = f"a client may make {self._policy.rate:g} requests a second"
                return Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, retry_after=delay)
        if not self._origins.admits(headers):
            return Refusal(
                HTTPStatus.FORBIDDEN,
                "this site's pages may not use this server; start it with --allow-origin",
            )
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if self._tokens and not bearer and path not in (HEALTH_PATH, METRICS_PATH):
            return Refusal(HTTPStatus.UNAUTHORIZED, "this broker needs a valid bearer token")
        return None


async def _send(send: Send, reply: HttpAnswer) -> None:
    await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
    await send({"type": "http.response.body", "body": reply.body})
