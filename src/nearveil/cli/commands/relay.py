"""The `nearveil relay` command."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nearveil import limits
from nearveil.cli.options.server import FILE, Server, origin_option, server_options, tell_operator
from nearveil.errors import InputError


def _show_status(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    from nearveil.counting.relay.store import Store

    backlog = Store(path, create=False).backlog()
    click.echo(f"Reports waiting for a full batch: {len(backlog.waiting):,} of {backlog.batch:,}")
    click.echo(f"Full batches waiting for the ledger: {backlog.full_batches:,}")
    context.exit()


@click.command(
    epilog="Example: nearveil relay --broker https://ads.example --ledger https://ledger.example "
    "--token-file token --store relay.db --allow-origin https://news.example"
)
@click.option("--broker", required=True, metavar="URL", help="The broker that serves your ads.")
@click.option("--ledger", required=True, metavar="URL", help="The ledger that counts the ads.")
@click.option("--token-file", required=True, type=FILE, help="A file with your ledger token.")
@click.option(
    "--store",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The SQLite file in which reports wait. It is created if it does not exist.",
)
@click.option(
    "--batch",
    type=click.IntRange(1, limits.BATCH_REPORTS),
    default=limits.USUAL_BATCH,
    metavar="N",
    help="The number of reports in a batch. A larger batch hides readers better, but fills later.",
)
@origin_option
@server_options(port=8420)
@click.option(
    "--store-megabytes",
    type=click.IntRange(min=1),
    default=limits.USUAL_STORE_MEGABYTES,
    metavar="N",
    help="Refuse reports once the store is this large.",
)
@click.option(
    "--versions-per-hour",
    type=click.IntRange(min=1),
    default=limits.USUAL_VERSIONS_PER_HOUR,
    metavar="N",
    help="Approve at most this many new versions of the index an hour, on average.",
)
@click.option(
    "--ledger-key",
    metavar="HEX",
    help="The ledger's public key. By default, the relay trusts the first key that it sees.",
)
@click.option(
    "--status",
    type=click.Path(path_type=Path),
    metavar="STORE",
    is_eager=True,
    expose_value=False,
    callback=_show_status,
    help="Print how many reports are waiting in this store, and exit. It needs no other option.",
)
def relay(token_file: Path, origins: tuple[str, ...], server: Server, **options: Any) -> None:
    """Pass your readers' ad reports to a ledger, in shuffled batches.

    A report is an encrypted record of one impression or click. The relay stores no address, time
    or order with it. The relay also tells devices which versions of the index they may search.
    """
    from nearveil.counting.relay import Relay
    from nearveil.web.tokens import read_tokens

    token, *others = read_tokens(token_file)
    if others:
        raise InputError(f"{token_file} holds several tokens; keep only the one for this ledger")
    policy = replace(server.policy, origins=origins)
    with closing(Relay(token=token, policy=policy, tell=tell_operator, **options)) as app:
        app.start()
        server.run(
            app, lambda url: tell_operator(f"Relaying batches of {options['batch']:,} at {url}")
        )
