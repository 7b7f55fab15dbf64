"""`nearveil relay`"""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from nearveil import limits
from nearveil.cli.options.server import FILE, Server, origin_option, server_options, tell_operator
from nearveil.errors import InputError


@click.command(
    epilog="Example: nearveil relay --broker https://ads.example --ledger https://ledger.example "
    "--token-file token --store relay.db --allow-origin https://news.example"
)
@click.option("--broker", required=True, metavar="URL", help="The broker that readers ask for ads.")
@click.option("--ledger", required=True, metavar="URL", help="The ledger that counts them.")
@click.option("--token-file", required=True, type=FILE, help="Holds your token for the ledger.")
@click.option(
    "--store",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Where reports wait. It is made if need be.",
)
@click.option(
    "--batch",
    type=click.IntRange(1, limits.BATCH_REPORTS),
    default=limits.USUAL_BATCH,
    metavar="N",
    help="Reports in a batch. A larger one hides each reader among more, and fills later.",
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
    help="Vouch for at most this many new versions of the index an hour.",
)
@click.option(
    "--ledger-key", metavar="HEX", help="The ledger's key. By default, the first one seen is kept."
)
def relay(token_file: Path, origins: tuple[str, ...], server: Server, **options: Any) -> None:
    """Pass your readers' sealed reports to a ledger, in shuffled batches.

    It keeps no address, time or order with a report, and tells devices which index to trust.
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
