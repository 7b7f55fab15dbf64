"""`nearveil ads`"""

import json
import warnings
from typing import TYPE_CHECKING

import click

from nearveil import limits
from nearveil.cli.commands.interests import Person, person_options
from nearveil.cli.options.common import json_option, rule_options
from nearveil.cli.show.text import printable
from nearveil.errors import BrokerError, RelayWarning

if TYPE_CHECKING:
    from nearveil.ads.choose import Ad
    from nearveil.advertising import AdClient


@click.command(epilog="Example: nearveil ads http://127.0.0.1:8400 --my-browsers")
@click.argument("broker", metavar="URL|INDEX")
@click.option("-k", type=click.IntRange(1, limits.HITS), default=3, help="How many ads to get.")
@rule_options
@click.option(
    "--cap",
    type=click.IntRange(1),
    metavar="N",
    help="Show an ad at most N times in 24 hours. It needs --profile.",
)
@click.option(
    "--block", multiple=True, metavar="ADVERTISER", help="Leave out this advertiser. Repeatable."
)
@click.option(
    "--bid-weight",
    type=click.FloatRange(0, 1),
    default=0.25,
    help="How much bids count. Ads rank by score times (expected revenue to this power).",
)
@click.option(
    "--relay",
    metavar="URL",
    help="Report the ads to the publisher's relay, and search only an index that it lists.",
)
@click.option(
    "--click",
    "code",
    metavar="CODE",
    help="Report a click, and fetch no ads. A run with --relay prints each ad's code.",
)
@json_option("Print whole records as a line of JSON.")
@person_options
def ads(
    broker: str,
    person: Person,
    k: int,
    where: tuple[str, ...],
    distinct: str | bool,
    cap: int | None,
    block: tuple[str, ...],
    bid_weight: float,
    relay: str | None,
    code: str | None,
    as_json: bool,
) -> None:
    """Choose ads for your interests. The broker sees no interest, rule or chosen ad."""
    from nearveil.advertising import AdClient

    if cap and not person.path:
        raise click.UsageError("--cap counts across runs; give --profile FILE to keep the counts")
    if code is not None and relay is None:
        raise click.UsageError("--click is reported to a relay; give --relay URL")
    client = AdClient(broker, relay=relay, encoder=person.encoder)
    if code is not None:
        _click(client, code)
        return
    with person.profile() as client.profile:
        chosen = client.ads(
            k, where=where, distinct=distinct, cap=cap, blocked=block, bids=bid_weight
        )
    if as_json:
        click.echo(json.dumps({"hits": [_as_dict(ad) for ad in chosen]}))
    elif chosen:
        _show(chosen)
    if len(chosen) < k:
        click.echo(
            f"Note: too few ads pass the rules; filled {len(chosen)} of {k} places.", err=True
        )


def _click(client: "AdClient", code: str) -> None:
    try:
        with warnings.catch_warnings(action="error", category=RelayWarning):
            client.clicked(code)
    except RelayWarning as warning:
        raise BrokerError(str(warning)) from None
    click.echo("Reported the click.", err=True)


def _as_dict(ad: "Ad") -> dict[str, object]:
    return ad.as_dict() | ({"click_code": ad.click_code} if ad.click_code else {})


def _show(chosen: list["Ad"]) -> None:
    from nearveil.cli.show.terminal import show_hits

    show_hits([ad.hit for ad in chosen])
    reasons: dict[str, list[str]] = {}
    for ad in chosen:
        interest = f" (interest {ad.interest.id})" if ad.interest else ""
        reasons.setdefault(ad.why + interest, []).append(str(ad.hit.id))
    click.echo()
    for reason, ids in reasons.items():
        click.echo(printable(f"Why {', '.join(ids)}: {reason}"))
    for ad in chosen:
        if ad.click_code:
            click.echo(printable(f"To click {ad.hit.id}: --click {ad.click_code}"))
