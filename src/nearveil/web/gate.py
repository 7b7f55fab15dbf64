"""Admitting requests by rate, origin and token, before any of the body is read."""

import time
from collections import Counter
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from nearveil.web import HEALTH_PATH
from nearveil.web.addresses import Addresses
from nearveil.web.origins import Origins
from nearveil.web.policy import Policy
from nearveil.web.rates import Rates
from nearveil.web.refusal import Refusal
from nearveil.web.tokens import Tokens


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
            is_health_check = scope["path"].removeprefix(scope.get("root_path", "")) == HEALTH_PATH
            if self._tokens and not bearer and not is_health_check:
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
