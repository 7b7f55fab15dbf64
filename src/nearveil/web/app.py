"""The broker as an ASGI application. It logs no request."""

from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from nearveil.search.broker import Broker
from nearveil.web import HEALTH_PATH, MANIFEST_PATH, METRICS_PATH, QUERY_PATH
from nearveil.web.gate import Gate, MetricsGate
from nearveil.web.metrics import Metrics
from nearveil.web.policy import DEFAULT_POLICY, Policy
from nearveil.web.queries import Queries, send_in_pieces


def create_app(
    broker: Broker, policy: Policy = DEFAULT_POLICY, metrics: Metrics | None = None
) -> ASGIApp:
    """An application to run under any ASGI server, or to mount in a larger one."""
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
    return metrics.measuring(Gate(Router(routes, redirect_slashes=False), policy))


class _Manifest:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send_in_pieces(send, self._broker.manifest(), b"no-cache")
