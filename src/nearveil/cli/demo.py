"""`nearveil demo`"""

import click

from nearveil.cli.text import printable, size


@click.command(epilog='Example: nearveil demo --text "sourdough baking"')
@click.option("--text", help="A profile of your own, in words.")
def demo(text: str | None) -> None:
    """Match a sample profile against sample ads, through a real broker on loopback."""
    from nearveil.cli.display import show_facts, show_hits, showing_progress
    from nearveil.demo.ads import PROFILE, match_sample_ads

    profile = PROFILE if text is None else text
    with showing_progress() as progress:
        match = match_sample_ads(profile, progress)

    click.secho("\nThe profile, which stays on this device", bold=True)
    click.echo(printable(profile))
    click.secho(f"\nThe best of {match.items} ads, from the broker at {match.url}", bold=True)
    show_hits(match.hits)
    click.secho("\nWhat it cost", bold=True)
    traffic = match.traffic
    show_facts(
        [
            ("Bytes", f"{size(traffic.sent)} sent, {size(traffic.received)} received"),
            ("Time", f"{match.seconds * 1e3:.1f} ms for {traffic.round_trips} round trips"),
        ]
    )
    click.secho("\nWhat the broker saw", bold=True)
    show_facts((step, f"{size(len(body)):>6}  {body[:24].hex()}...") for step, body in match.seen)
    click.echo("Any profile gives these same sizes, and fresh random-looking bytes every time.")
