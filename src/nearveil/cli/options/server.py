"""The options that the broker, the ledger and the relay share, and starting a server with them."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import Command
from nearveil.cli.show.text import printable
from nearveil.web.policy import DEFAULT_POLICY, Policy

if TYPE_CHECKING:
    import ssl

    from starlette.types import ASGIApp

    from nearveil.web.metrics import Metrics

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

origin_option = click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="ORIGIN",
    help="Let the pages of this site call the server, or * for any site. Pages on localhost "
    "always may. Repeat it for several sites.",
)
"""The command receives `origins: tuple[str, ...]`."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int
    tls: "ssl.SSLContext | None"
    policy: Policy
    """The limits that the options set. A command adds its own with `dataclasses.replace`."""

    def run(
        self, app: "ASGIApp", ready: Callable[[str], None], metrics: "Metrics | None" = None
    ) -> None:
        """Serve until SIGINT or SIGTERM. `ready` is given the URL once connections are accepted."""
        from nearveil.web.server import serve

        serve(app, self.host, self.port, ready, self.policy, self.tls, metrics)


def server_options(port: int) -> Callable[[Command], Command]:
    """Add the address, TLS and the limits on clients. The command receives `server: Server`.

    SIGINT and SIGTERM end the command quietly, even before its server runs.
    """

    def decorate(command: Command) -> Command:
        @click.option("--host", default="127.0.0.1", help="The address to listen on.")
        @click.option(
            "--port",
            type=click.IntRange(0, 65535),
            default=port,
            help="The port, or 0 for any free one.",
        )
        @click.option(
            "--tls-cert", type=FILE, help="Serve HTTPS with this certificate chain (PEM)."
        )
        @click.option(
            "--tls-key", type=FILE, help="The certificate's key, if it is in another file."
        )
        @click.option(
            "--trusted-proxy",
            "trusted_proxies",
            multiple=True,
            metavar="ADDRESS",
            help="Trust X-Forwarded-For from this address or network. Repeat it for several.",
        )
        @click.option(
            "--rate",
            type=click.FloatRange(min=0),
            default=DEFAULT_POLICY.rate,
            metavar="N",
            help="The most requests a second from one client, or 0 for no limit. Direct clients "
            "on this machine are never limited.",
        )
        @click.option(
            "--connections",
            type=click.IntRange(min=1),
            default=DEFAULT_POLICY.connections,
            metavar="N",
            help="The most connections to keep open.",
        )
        @wraps(command)
        def with_server(
            host: str,
            port: int,
            tls_cert: Path | None,
            tls_key: Path | None,
            trusted_proxies: tuple[str, ...],
            rate: float,
            connections: int,
            **parameters: Any,
        ) -> None:
            if tls_key and not tls_cert:
                raise click.UsageError("--tls-key needs --tls-cert")
            policy = Policy(trusted_proxies=trusted_proxies, rate=rate, connections=connections)
            with suppress(KeyboardInterrupt), on_signal(signal.SIGTERM, signal.default_int_handler):
                from nearveil.web.server import load_tls

                tls = load_tls(tls_cert, tls_key) if tls_cert else None
                command(server=Server(host, port, tls, policy), **parameters)

        return with_server

    return decorate


@contextmanager
def on_signal(number: int, handler: Any) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def tell_operator(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not end a server's background work
        click.echo(printable(line), err=True)
