"""`nearveil serve`"""

import os
import signal
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import ray_option
from nearveil.cli.show.text import printable
from nearveil.web.policy import DEFAULT_POLICY, Policy

if TYPE_CHECKING:
    from nearveil.search.broker import Host

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(epilog="Example: nearveil serve products.nv --port 8400")
@click.argument("index", type=click.Path(path_type=Path))
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8400, help="0 takes a free one.")
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="A site whose pages may search, or * for any. Pages on loopback always may. Repeatable.",
)
@click.option(
    "--token-file",
    type=_FILE,
    help="Serve only bearers of these tokens, one a line. Or set NEARVEIL_TOKENS.",
)
@click.option(
    "--metrics-token-file",
    type=_FILE,
    help="Serve /metrics only to bearers of these tokens. Or set NEARVEIL_METRICS_TOKENS.",
)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate chain (PEM).")
@click.option("--tls-key", type=_FILE, help="The certificate's key, if it is in another file.")
@click.option(
    "--trusted-proxy",
    "trusted_proxies",
    multiple=True,
    metavar="ADDRESS",
    help="An address or network whose X-Forwarded-For is believed. Repeatable.",
)
@click.option(
    "--rate",
    type=click.FloatRange(min=0),
    default=DEFAULT_POLICY.rate,
    metavar="N",
    help="Requests a second for each token or address, unless direct on loopback. 0 is off.",
)
@click.option(
    "--queue",
    type=click.IntRange(1, 1024),
    default=DEFAULT_POLICY.queue,
    metavar="N",
    help="Queries answered or waiting at one time. More get 503.",
)
@click.option(
    "--connections",
    type=click.IntRange(min=1),
    default=DEFAULT_POLICY.connections,
    metavar="N",
    help="Connections kept open.",
)
@ray_option
def serve(
    index: Path,
    host: str,
    port: int,
    token_file: Path | None,
    metrics_token_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    ray: str | None,
    **limits: Any,
) -> None:
    """Run a broker for an index. It keeps no keys and logs no queries.

    It switches to a new version of the file by itself, and stops cleanly on SIGTERM.
    """
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    policy = Policy(
        tokens=_tokens(token_file, "NEARVEIL_TOKENS"),
        metrics_tokens=_tokens(metrics_token_file, "NEARVEIL_METRICS_TOKENS"),
        **limits,
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _on_signal(stack, signal.SIGTERM, signal.default_int_handler)  # until the server runs
        from prometheus_client import disable_created_metrics

        from nearveil.search.broker import Broker
        from nearveil.web import server
        from nearveil.web.app import create_app
        from nearveil.web.metrics import Metrics
        from nearveil.web.reload import IndexFile

        tls = server.load_tls(tls_cert, tls_key) if tls_cert else None
        file = IndexFile(index)
        if hasattr(signal, "SIGHUP"):
            _on_signal(stack, signal.SIGHUP, lambda *_: file.reload_soon())
        broker = Broker(file.open(), _host(stack, ray))
        broker.warm_up()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics = Metrics(broker)
        app = create_app(broker, policy, metrics)

        def ready(url: str) -> None:
            _report(f"Serving {broker.index.report.items:,} items at {url}")
            stack.enter_context(file.followed_by(broker, metrics, _report))

        server.serve(app, host, port, ready, policy, tls, metrics)


def _tokens(file: Path | None, variable: str) -> list[str]:
    from nearveil.web.tokens import parse_tokens

    if file:
        return parse_tokens(file.read_text("utf-8-sig", errors="replace"), str(file))
    listed = os.environ.get(variable)
    return [] if listed is None else parse_tokens(listed, variable)


def _host(stack: ExitStack, ray: str | None) -> "Host | None":
    if ray is None:
        return None
    from nearveil.cluster.hosts import Actors

    return stack.enter_context(Actors(ray))


def _on_signal(stack: ExitStack, number: int, handler: Any) -> None:
    stack.callback(signal.signal, number, signal.signal(number, handler))


def _report(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not end the watch on the file
        click.echo(printable(line), err=True)
