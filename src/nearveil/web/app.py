"""The broker as an ASGI application, with a bounded queue and memory. It logs no request."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from nearveil.errors import MessageError, StaleManifestError, UnavailableError
from nearveil.search.broker import Broker
from nearveil.search.wire.http import (
    HEALTH_PATH,
    MANIFEST_PATH,
    MEDIA_TYPE,
    METRICS_PATH,
    QUERY_PATH,
)
from nearveil.web.gate import Gate, HttpAnswer, MetricsGate, Refusal
from nearveil.web.metrics import Metrics
from nearveil.web.policy import DEFAULT_POLICY, Policy

_PIECE_BYTES = 1 << 16


class Queries:
    """Reads and answers queries, within the limits on the queue and on memory.

    A query joins the queue only once its whole body has arrived, so slow senders cannot fill it.
    """

    def __init__(self, broker: Broker, policy: Policy) -> None:
        self._broker, self._policy = broker, policy
        # The broker batches the calls that wait in it, so each needs a thread to wait on.
        self._threads = ThreadPoolExecutor(policy.queue, "nearveil")
        self.queued = self.buffered = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.check_headers(scope)
        body, held, more = io.BytesIO(), 0, True
        try:
            while more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    return
                size, more = body.write(message.get("body", b"")), message.get("more_body", False)
                held += size
                self.buffered += size
                self._check_size(held)
                self._check_memory()
            reply = await self._answer(body.getvalue())
            held += len(reply)
            self.buffered += len(reply)
            await send_in_pieces(send, reply, b"no-store")
        finally:
            self.buffered -= held

    def check_headers(self, scope: Scope) -> None:
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        self._check_room()

    async def _answer(self, request: bytes) -> bytes:
        self._check_room()
        self.queued += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._broker.answer, request)
        except UnavailableError as error:
            raise _busy(str(error)) from None
        except StaleManifestError as error:
            raise Refusal(HTTPStatus.CONFLICT, str(error)) from None
        except MessageError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, str(error)) from None
        finally:
            self.queued -= 1

    def _check_size(self, size: int) -> None:
        if size > (limit := self._broker.request_limit):
            raise Refusal(413, f"a request to this index has at most {limit:,} bytes")

    def _check_room(self) -> None:
        if self.queued >= self._policy.queue:
            raise _busy("the broker's queue is full")

    def _check_memory(self) -> None:
        if self.buffered > self._policy.buffer_bytes:
            raise _busy("the broker's buffers are full")


class Application:
    """The broker's ASGI application, which can also refuse a query from its headers alone.

    Under overload most replies are refusals. Sending them without starting an ASGI task makes each
    one much cheaper.
    """

    def __init__(self, gate: Gate, queries: Queries, metrics: Metrics) -> None:
        self._gate, self._queries, self._metrics = gate, queries, metrics
        self._app = metrics.measuring(gate)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def early_reply(self, scope: Scope) -> HttpAnswer | None:
        """Return the refusal that this request would get, or None if it should run normally."""
        if scope["path"] != QUERY_PATH or scope["method"] != "POST":
            return None
        try:
            self._queries.check_headers(scope)
        except Refusal as refusal:
            reply = self._gate.early_reply(scope, refusal)
        else:
            reply = self._gate.early_reply(scope, None)
        if reply:
            self._metrics.count(QUERY_PATH, reply.status)
        return reply


async def send_in_pieces(send: Send, content: bytes, caching: bytes) -> None:
    """Send a reply in small pieces, so that the server copies little for a slow reader."""
    headers = [
        (b"content-type", MEDIA_TYPE.encode()),
        (b"content-length", b"%d" % len(content)),
        (b"cache-control", caching),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for start in range(0, len(content), _PIECE_BYTES):
        end = start + _PIECE_BYTES
        more = end < len(content)
        await send({"type": "http.response.body", "body": content[start:end], "more_body": more})
        if more:  # lets the server notice a reader that has left, or else it logs each piece
            await asyncio.sleep(0)


def _busy(reason: str) -> Refusal:
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, reason, retry_after=1)


def create_app(
    broker: Broker, policy: Policy = DEFAULT_POLICY, metrics: Metrics | None = None
) -> ASGIApp:
    """Return the broker as an application to run on any ASGI server, or mount in a larger one."""
    metrics = metrics or Metrics(broker)
    queries, metrics_gate = Queries(broker, policy), MetricsGate(policy)
    metrics.queued.set_function(lambda: queries.queued)
    metrics.buffered.set_function(lambda: queries.buffered)

    async def health(request: Request) -> Response:
        if broker.ready:
            return JSONResponse({"status": "ok", "index": broker.index.version})
        state = {"status": "unavailable", "index": broker.index.version}
        return JSONResponse(state, HTTPStatus.SERVICE_UNAVAILABLE, {"Retry-After": "1"})

    async def scrape(request: Request) -> Response:
        metrics_gate.admit(request.scope)
        text, headers = generate_latest(metrics.registry), {"Cache-Control": "no-store"}
        return Response(text, headers=headers, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    routes = [
        Route(QUERY_PATH, queries, methods=["POST"]),
        Route(MANIFEST_PATH, _Manifest(broker), methods=["GET"]),
        Route(HEALTH_PATH, health),
        Route(METRICS_PATH, scrape),
    ]
    return Application(Gate(Router(routes, redirect_slashes=False), policy), queries, metrics)


class _Manifest:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send_in_pieces(send, self._broker.manifest(), b"no-cache")
