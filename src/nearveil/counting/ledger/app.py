"""The ledger as an ASGI application. Only publishers' relays talk to it, each with its token."""

from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from nearveil.ads.reporting import NOTICE_PATH
from nearveil.counting.ledger.following import Follower
from nearveil.counting.ledger.publishers import bearer_of
from nearveil.counting.wire import BATCH_BYTES, BATCHES_PATH, Batch
from nearveil.errors import MessageError, NearveilError
from nearveil.search.wire.http import HEALTH_PATH
from nearveil.web.bodies import read_body
from nearveil.web.gate import Gate, Refusal
from nearveil.web.policy import DEFAULT_POLICY, Policy

_Result = TypeVar("_Result")
_RETRY_SECONDS = 5
_BATCHES_AT_ONCE = 4
"""The most batches that one publisher may send at a time. This bounds its use of memory."""


def create_app(follower: Follower, policy: Policy = DEFAULT_POLICY) -> ASGIApp:
    """Return the ASGI application that serves the ledger of `follower`."""
    ledger, arriving = follower.ledger, list[int]()

    async def off_the_loop(work: Callable[[], _Result]) -> _Result:
        try:
            return await run_in_threadpool(work)
        except (MessageError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"not a batch: {error!s:.200}") from None
        except NearveilError as error:
            follower.tell(f"A request failed, and the relay will try again: {error}")
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE,
                "the ledger cannot use its file just now",
                retry_after=_RETRY_SECONDS,
            ) from None

    async def publisher_of(request: Request) -> int:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        publisher = await off_the_loop(lambda: bearer_of(ledger.store, token.strip()))
        if publisher is None or scheme.lower() != "bearer":
            raise Refusal(HTTPStatus.UNAUTHORIZED, "this ledger needs a publisher's bearer token")
        return publisher

    async def batches(request: Request) -> Response:
        publisher = await publisher_of(request)
        if arriving.count(publisher) >= _BATCHES_AT_ONCE:
            reason = f"a publisher may send {_BATCHES_AT_ONCE} batches at a time"
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, reason, retry_after=1)
        arriving.append(publisher)
        try:
            body = await read_body(request, BATCH_BYTES)
            await off_the_loop(lambda: count(publisher, body))
        finally:
            arriving.remove(publisher)
        return Response()

    def count(publisher: int, body: bytes) -> None:
        batch = msgspec.msgpack.decode(body, type=Batch)
        follower.catch_up()
        ledger.count(publisher, batch)

    async def notice(request: Request) -> Response:
        await publisher_of(request)
        await off_the_loop(follower.catch_up)
        text = msgspec.json.encode(await off_the_loop(ledger.notice))
        return Response(text, headers={"Cache-Control": "no-store"}, media_type="application/json")

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok", "index": follower.version})

    routes = [
        Route(BATCHES_PATH, batches, methods=["POST"]),
        Route(NOTICE_PATH, notice),
        Route(HEALTH_PATH, health),
    ]
    return Gate(Router(routes, redirect_slashes=False), policy)
