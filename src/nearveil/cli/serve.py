"""`nearveil serve`"""

from contextlib import suppress
from pathlib import Path

import click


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
def serve(index: Path, host: str, port: int, origins: tuple[str, ...]) -> None:
    """Run a broker for an index. It keeps no keys and logs no queries."""
    from nearveil import Broker, Index
    from nearveil.web import server
    from nearveil.web.app import create_app
    from nearveil.web.policy import Policy

    broker = Broker(Index.open(index))
    broker.warm_up()

    def ready(url: str) -> None:
        click.echo(f"Serving {broker.index.report.items:,} items at {url}", err=True)

    with suppress(KeyboardInterrupt):
        server.serve(create_app(broker, Policy(origins=origins)), host, port, ready)
