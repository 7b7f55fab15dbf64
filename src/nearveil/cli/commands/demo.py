"""The `nearveil demo` command."""

import signal
from contextlib import ExitStack, suppress

import click

from nearveil.cli.options.server import on_signal
from nearveil.cli.show.text import printable, size
from nearveil.errors import InputError

_PORT = 8401


@click.command(epilog='Example: nearveil demo --text "sourdough baking"')
@click.option("--text", help="Your own interests, in words, to use instead of the sample ones.")
@click.option(
    "--web",
    is_flag=True,
    help="Serve a sample publisher's site for your browser, with a broker, a relay and a ledger.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The site's port, {_PORT} by default. 0 takes a free one.",
)
def demo(text: str | None, web: bool, port: int | None) -> None:
    """Try private search and takeover detection on sample data.

    It searches sample ads through a local broker, and shows what the broker saw. It then finds a
    stranger on an account in a generated browsing log. It needs no files.
    """
    if web and text is not None:
        raise InputError("with --web the profile comes from what you read; leave out --text")
    if port is not None and not web:
        raise InputError("--port is for the sample site; add --web")
    if web:
        _serve_site(_PORT if port is None else port)
    else:
        _tour(text)


def _serve_site(port: int) -> None:
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.demo.web import demo_site
    from nearveil.web.server import serve

    def ready(url: str) -> None:
        click.echo(f"Open {url} and read a few articles. Ctrl-C stops the demo.")

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # However the demo is told to end, even by closing its terminal, it removes its files.
        stack.enter_context(on_signal(signal.SIGTERM, signal.default_int_handler))
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            stack.enter_context(
                on_signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
            )
        with showing_progress() as progress:
            site = stack.enter_context(demo_site(progress))
        serve(site, "127.0.0.1", port, ready)


def _tour(text: str | None) -> None:
    from nearveil.cli.show.terminal import show_facts, show_hits
    from nearveil.demo.ads import PROFILE, match_sample_ads
    from nearveil.demo.identity import ENROLLED, tour_identity

    profile = PROFILE if text is None else text
    click.echo("Building a sample index and a sample gallery...", err=True)
    match, tour = match_sample_ads(profile), tour_identity()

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
    click.echo("The first request scores the ads, and the second fetches the best ones.")
    click.echo("Every profile gives these same sizes, and new random-looking bytes each time.")

    click.secho(f"\nIdentity: three weeks of {ENROLLED} generated users are enrolled", bold=True)
    for found in tour.probes:
        click.echo(f"The {found.probe} matches {found.match or 'none of them'}.")
    click.secho(f"\nA stranger takes over the account {tour.owner} on 25 January", bold=True)
    click.echo("Each day's browsing is judged, and the site that weighed most is shown.")
    for day in tour.days:
        click.echo(f"{day.period}  {day.decision:<12}  {day.reasons[0]}")
