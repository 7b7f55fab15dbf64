"""`nearveil serve`"""

import os
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nearveil.cli.options.common import ray_option
from nearveil.cli.options.server import (
    FILE,
    Server,
    on_signal,
    origin_option,
    server_options,
    tell_operator,
)
from nearveil.web.policy import DEFAULT_POLICY

if TYPE_CHECKING:
    from nearveil.search.broker import Host


@click.command(epilog="Example: nearveil serve products.nv --port 8400")
@click.argument("index", type=click.Path(path_type=Path))
@server_options(port=8400)
@origin_option
@click.option(
    "--token-file",
    type=FILE,
    help="Require one of the tokens in this file, which has one a line. Or set NEARVEIL_TOKENS.",
)
@click.option(
    "--metrics-token-file",
    type=FILE,
    help="Require one of these tokens for /metrics. Or set NEARVEIL_METRICS_TOKENS.",
)
@click.option(
    "--queue",
    type=click.IntRange(1, 1024),
    default=DEFAULT_POLICY.queue,
    metavar="N",
    help="The most queries that may be running or waiting at one time. More get status 503.",
)
@ray_option
def serve(
    index: Path,
    server: Server,
    origins: tuple[str, ...],
    token_file: Path | None,
    metrics_token_file: Path | None,
    queue: int,
    ray: str | None,
) -> None:
    """Serve an index, so that clients can search it privately.

    This server is called the broker. It cannot read queries, and logs none. When the index
    file changes it switches to the new version by itself, and it stops cleanly on SIGTERM.
    """
    policy = replace(
        server.policy,
        origins=origins,
        tokens=_tokens(token_file, "NEARVEIL_TOKENS"),
        metrics_tokens=_tokens(metrics_token_file, "NEARVEIL_METRICS_TOKENS"),
        queue=queue,
    )
    with ExitStack() as stack:
        from prometheus_client import disable_created_metrics

        from nearveil.search.broker import Broker
        from nearveil.web.app import create_app
        from nearveil.web.metrics import Metrics
        from nearveil.web.reload import IndexFile

        file = IndexFile(index)
        if hasattr(signal, "SIGHUP"):
            stack.enter_context(on_signal(signal.SIGHUP, lambda *_: file.reload_soon()))
        broker = Broker(file.open(), _host(stack, ray))
        broker.warm_up()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics = Metrics(broker)

        def ready(url: str) -> None:
            tell_operator(f"Serving {broker.index.report.items:,} items at {url}")
            stack.enter_context(file.followed_by(broker, metrics, tell_operator))

        replace(server, policy=policy).run(create_app(broker, policy, metrics), ready, metrics)


def _tokens(file: Path | None, variable: str) -> list[str]:
    from nearveil.web.tokens import parse_tokens, read_tokens

    if file:
        return read_tokens(file)
    listed = os.environ.get(variable)
    return [] if listed is None else parse_tokens(listed, variable)


def _host(stack: ExitStack, ray: str | None) -> "Host | None":
    if ray is None:
        return None
    from nearveil.cluster.hosts import Actors

    return stack.enter_context(Actors(ray))
