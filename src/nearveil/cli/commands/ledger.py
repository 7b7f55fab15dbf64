"""The `nearveil ledger` commands."""

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nearveil.cli.options.common import json_option
from nearveil.cli.options.server import Server, server_options, tell_operator
from nearveil.cli.options.study import show_table
from nearveil.cli.show.text import printable
from nearveil.core.files import check_not_an_input, check_output

if TYPE_CHECKING:
    from nearveil.counting.ledger.statement import Line, Statement

_PATH = click.Path(path_type=Path)
_DAY = click.DateTime(["%Y-%m-%d"])

ledger_path = click.option(
    "--ledger", "path", required=True, type=_PATH, metavar="FILE", help="The ledger's SQLite file."
)


@click.group(epilog="Example: nearveil ledger report --ledger ads.db --by campaign")
def ledger() -> None:
    """Count impressions and clicks, bill advertisers, and spread budgets over the day."""


@ledger.command(
    epilog="Example: nearveil ledger add-publisher news.example --ledger ads.db > token"
)
@click.argument("name")
@ledger_path
def add_publisher(name: str, path: Path) -> None:
    """Add a publisher, and print its relay's token.

    The ledger's file is created if it does not exist.
    """
    from nearveil.counting.ledger import publishers
    from nearveil.counting.ledger.store import Store

    with Store(path, create=True) as store:
        _hand_over(name, publishers.add_publisher(store, name))


@ledger.command(epilog="Example: nearveil ledger renew news.example --ledger ads.db > token")
@click.argument("name")
@ledger_path
def renew(name: str, path: Path) -> None:
    """Print a new token for a publisher. The old one stops working at once."""
    from nearveil.counting.ledger.publishers import renew_token
    from nearveil.counting.ledger.store import Store

    with Store(path) as store:
        _hand_over(name, renew_token(store, name))


@ledger.command(epilog="Example: nearveil ledger revoke news.example --ledger ads.db")
@click.argument("name")
@ledger_path
def revoke(name: str, path: Path) -> None:
    """Cancel a publisher's token.

    Its batches are refused until you run `renew`. Its past totals are kept.
    """
    from nearveil.counting.ledger.publishers import revoke_token
    from nearveil.counting.ledger.store import Store

    with Store(path) as store:
        revoke_token(store, name)
    click.echo(f"Revoked the token of {printable(name)}.", err=True)


@ledger.command("publishers", epilog="Example: nearveil ledger publishers --ledger ads.db")
@ledger_path
@json_option("Print a line of JSON for each publisher.")
def list_publishers(path: Path, as_json: bool) -> None:
    """List the publishers and the reports they sent."""
    from nearveil.counting.ledger.statement import Selection, Statement
    from nearveil.counting.ledger.store import Store

    with Store(path) as store, store.reading() as db:
        statement = Statement(db, Selection())
        if as_json:
            for publisher in statement.publishers():
                click.echo(json.dumps(publisher))
        else:
            _show_outcomes(statement)


@ledger.command(epilog="Example: nearveil ledger serve ads.nv --ledger ads.db")
@click.argument("index", type=_PATH)
@ledger_path
@server_options(port=8410)
def serve(index: Path, path: Path, server: Server) -> None:
    """Run the ledger's server.

    It receives batches of reports from relays, and bills them at the bids in INDEX. It reloads
    INDEX whenever the file changes, and stops cleanly on SIGTERM.
    """
    from nearveil.counting.ledger.app import create_app
    from nearveil.counting.ledger.following import following
    from nearveil.counting.ledger.publishers import has_publishers

    def ready(url: str) -> None:
        tell_operator(f"Counting {follower.ads:,} ads at {url}")
        tell_operator(f"Its public key, for a relay's --ledger-key, is {follower.ledger.key.hex()}")
        if not has_publishers(follower.ledger.store):
            tell_operator(
                f"{path} has no publishers, so every relay is refused. Check that it is the "
                "ledger you meant, or run `nearveil ledger add-publisher`."
            )

    with following(index, path, tell_operator) as follower:
        server.run(create_app(follower, server.policy), ready)


@ledger.command(epilog="Example: nearveil ledger report --ledger ads.db --report march.html")
@ledger_path
@click.option(
    "--by",
    type=click.Choice(["ad", "campaign", "advertiser", "publisher", "day"], case_sensitive=False),
    default="ad",
    help="How to group the lines. Use advertiser to see what each one owes.",
)
@click.option("--since", type=_DAY, metavar="DAY", help="The first day (UTC), such as 2025-03-01.")
@click.option("--until", type=_DAY, metavar="DAY", help="The last day to include.")
@click.option("--advertiser", metavar="NAME", help="Include only this advertiser's ads.")
@click.option("--campaign", metavar="NAME", help="Include only this campaign's ads.")
@click.option("--publisher", metavar="NAME", help="Include only the ads this publisher showed.")
@json_option("Print each line as JSON. Amounts are exact decimal numbers.")
@click.option("--csv", type=_PATH, metavar="FILE.csv", help="Also save every line as CSV.")
@click.option(
    "--report", "page", type=_PATH, metavar="FILE.html", help="Also save a page with charts."
)
def report(
    path: Path,
    by: str,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
    csv: Path | None,
    page: Path | None,
    **names: str | None,
) -> None:
    """Show impressions, clicks, spend and the amount due.

    With --advertiser, --since and --until, it gives the figures for one invoice. It is safe to run
    while the ledger is serving.
    """
    from nearveil.counting.ledger.page import write_page
    from nearveil.counting.ledger.statement import Selection, Statement, fields_of
    from nearveil.counting.ledger.store import Store
    from nearveil.reports.tables import write_csv

    for output, suffixes in (csv, [".csv"]), (page, [".html", ".htm"]):
        if output:
            check_output(output, suffixes)
            check_not_an_input(output, [path])
    selection = Selection(
        since=since.date() if since else None, until=until.date() if until else None, **names
    )
    with Store(path) as store, store.reading() as db:
        statement = Statement(db, selection)
        lines = statement.lines(by)
        if csv:
            write_csv([line.as_dict() for line in lines], csv, header=fields_of(by))
        if page:
            write_page(statement, page)
        if as_json:
            for line in lines:
                click.echo(line.as_json())
        else:
            _show_report(statement, by, lines)


def _show_report(statement: "Statement", by: str, lines: "list[Line]") -> None:
    from nearveil.counting.ledger.tables import due_note, filter_note, spend_table

    if scope := filter_note(statement.selection):
        click.echo(printable(scope))
    if lines:
        show_table(spend_table(by, lines))
        click.echo(f"\n{printable(due_note(statement.lines('advertiser')))}")
    else:
        click.echo("No ad was counted.")
    if not statement.selection.is_for_advertiser:
        _show_outcomes(statement)


def _hand_over(name: str, token: str) -> None:
    click.echo(
        f"Give this token to the relay of {printable(name)}. It is shown only once.", err=True
    )
    click.echo(token)


def _show_outcomes(statement: "Statement") -> None:
    from nearveil.counting.ledger.tables import outcome_notes, outcome_table

    publishers = statement.publishers()
    show_table(outcome_table(publishers))
    for note in outcome_notes(publishers):
        click.echo(f"\n{note}")
