"""`nearveil profile`"""

import json
from pathlib import Path

import click

from nearveil.cli.genre_options import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.log_options import Logs, log_options
from nearveil.cli.text import printable
from nearveil.reports.pictures import check_picture_path


@click.command(epilog="Example: nearveil profile --my-browsers --out week.png")
@click.option("--out", type=click.Path(path_type=Path), help="Draw it as .png, .svg or .pdf.")
@click.option("--top", type=click.IntRange(1, 100), default=8, help="Genres and users to list.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each user.")
@log_options
@genre_options
def profile(logs: Logs, genre_flags: GenreFlags, out: Path | None, top: int, as_json: bool) -> None:
    """Show a person's week as a heat map, with their top genres. No URL leaves the machine.

    A log of many people shows them together and lists the busiest. Choose one with --user.
    """
    from nearveil.visits.profiles import build_profiles

    if out:
        check_picture_path(out)
    genres = genre_flags.load(logs.options["category_column"])
    with logs.streaming(["user", "time", *genres.columns]) as stream:
        profiles = build_profiles(stream, genres)
    show_genre_notes(genres)
    week = profiles.week()
    dates = f"{stream.summary.first:%Y-%m-%d} to {stream.summary.last:%Y-%m-%d}"
    if as_json:
        for name in profiles.users:
            click.echo(json.dumps(profiles.week(name).as_dict()))
    else:
        from nearveil.cli.week_display import show_busiest, show_week

        show_week(week, dates, top)
        if len(profiles.users) > 1:
            show_busiest(profiles, top)
    if out:
        from nearveil.reports.week import draw_week

        draw_week(week, out, top=top, dates=dates)
        click.echo(f"Saved {printable(out)}", err=True)
