"""Admitting requests by rate, origin and token, before any of the body is read."""

import time
from collections import Counter
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from nearveil.web import HEALTH_PATH, METRICS_PATH
from nearveil.web.addresses import Addresses, is_direct_loopback
from nearveil.web.origins import Origins
from nearveil.web.policy import Policy
from nearveil.web.rates import Rates
from nearveil.web.refusal import Refusal
from nearveil.web.tokens import Tokens


class MetricsGate:
    """The metrics show when other clients search, and their k, so they are never public.

    Their own route calls this, so that no spelling of the path can pass it by.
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

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        bearer = self._tokens and self._tokens.bearer(headers.get("authorization", ""))
        address = self._addresses.client(scope, headers) if self._rates else None
        client = None if address is None else bearer or address
        self._unfinished[client] += 1
        try:
            self._count(client)
            if not self._origins.admits(headers):
                raise Refusal(
                    HTTPStatus.FORBIDDEN,
                    "this site's pages may not use the broker; see `nearveil serve --allow-origin`",
                )
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            if self._tokens and not bearer and path not in (HEALTH_PATH, METRICS_PATH):
                raise Refusal(HTTPStatus.UNAUTHORIZED, "this broker needs a valid bearer token")
            await self._app(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)
        finally:
            self._unfinished[client] -= 1
            if not self._unfinished[client]:
                del self._unfinished[client]

    def _count(self, client: bytes | None) -> None:
        if client is None or self._rates is None:
            return
        if self._unfinished[client] > self._policy.at_once:
            reason = f"a client may make {self._policy.at_once} requests at a time"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, retry_after=1)
        if delay := self._rates.delay(client, time.monotonic()):
            reason = f"a client may make {self._policy.rate:g} requests a second"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, retry_after=delay)
