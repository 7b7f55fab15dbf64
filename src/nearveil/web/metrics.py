"""Prometheus metrics: totals only. No label takes a value that a client chose."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearveil.search.broker import Broker
from nearveil.search.wire.http import HEALTH_PATH, MANIFEST_PATH, METRICS_PATH, QUERY_PATH

_PATHS = (HEALTH_PATH, MANIFEST_PATH, METRICS_PATH, QUERY_PATH)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "nearveil_requests", "Requests answered.", ("path", "status"), registry=registry
        )
        self._seconds = Histogram(
            "nearveil_query_seconds",
            "From a query's headers to the start of its answer.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.queued = Gauge("nearveil_queued", "Queries in the queue.", registry=registry)
        self.buffered = Gauge(
            "nearveil_buffered_bytes", "Queries and replies in memory.", registry=registry
        )
        self.connections = Gauge("nearveil_connections", "Open connections.", registry=registry)
        self.dropped = Counter(
            "nearveil_dropped_connections",
            "Connections that were closed at a limit.",
            ("reason",),
            registry=registry,
        )
        self.reloads = Counter(
            "nearveil_reloads", "New index files tried.", ("result",), registry=registry
        )
        self.stale = Gauge(
            "nearveil_index_stale", "1 while the index file cannot be served.", registry=registry
        )
        self.reloads.labels("failed")  # an alert on an increase needs the zero before it

    def collect(self) -> Iterator[Metric]:
        broker, index = self._broker, self._broker.index
        yield InfoMetricFamily("nearveil_index", "The index served.", {"version": index.version})
        yield GaugeMetricFamily("nearveil_items", "Items in the index.", index.report.items)
        yield GaugeMetricFamily("nearveil_ready", "1 if queries can be answered.", broker.ready)
        yield CounterMetricFamily("nearveil_passes", "Passes over memory.", broker.passes)
        yield CounterMetricFamily("nearveil_vectors", "Encrypted vectors answered.", broker.vectors)

    def count(self, path: str, status: int) -> None:
        self._requests.labels(path if path in _PATHS else "other", status).inc()

    def measuring(self, app: ASGIApp) -> ASGIApp:
        async def measured(scope: Scope, receive: Receive, send: Send) -> None:
            path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
            start = time.perf_counter()

            async def counting(message: Message) -> None:
                if message["type"] == "http.response.start":
                    status = int(message["status"])
                    self.count(path, status)
                    if (path, scope["method"], status) == (QUERY_PATH, "POST", 200):
                        self._seconds.observe(time.perf_counter() - start)
                await send(message)

            await app(scope, receive, counting)

        return measured
