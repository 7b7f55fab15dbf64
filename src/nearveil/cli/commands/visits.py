"""`nearveil visits` and `nearveil profile`"""

import json
from pathlib import Path

import click

from nearveil.cli.options.common import json_option
from nearveil.cli.options.genres import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.options.logs import Logs, log_options, show_notes
from nearveil.cli.show.text import printable
from nearveil.core.files import check_not_an_input, check_output
from nearveil.reports.pictures import PICTURE_SUFFIXES


@click.command(
    epilog="Example: nearveil visits access.log --timezone Europe/Paris --out visits.csv"
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Save the visits as .csv, .tsv, .jsonl or .parquet.",
)
@json_option("Print the summary as one line of JSON.")
@log_options
def visits(logs: Logs, out: Path | None, as_json: bool) -> None:
    """Read browser histories, logs and tables, and count what is kept and dropped.

    Each LOG is a file or a folder. Its format is recognised from its content.
    """
    from nearveil.cli.show.terminal import show_facts, showing_progress
    from nearveil.visits.export import SAVED_COLUMNS, write_visits

    with showing_progress() as progress:
        stream = logs.scan(progress, SAVED_COLUMNS if out else ["user"])
        if out is None:
            for _ in stream:
                pass
        else:
            check_not_an_input(out, stream.paths)
            write_visits(stream, stream.timezone, out)
    summary = stream.summary
    show_notes(summary)
    if as_json:
        click.echo(json.dumps(summary.as_dict() | {"timezone": stream.timezone}))
        return
    facts = [("Records", f"{summary.records:,}"), ("Visits", f"{summary.visits:,}")]
    facts += [("Dropped", summary.drops() or "none"), ("Users", f"{summary.users:,}")]
    ends = {"First": summary.first, "Last": summary.last}
    facts += [(name, end.isoformat(" ", "seconds")) for name, end in ends.items() if end]
    show_facts([*facts, ("Time zone", stream.timezone), *([("Saved", out)] if out else [])])


@click.command(epilog="Example: nearveil profile --my-browsers --out week.png")
@click.option(
    "--out", type=click.Path(path_type=Path), help="Save the week as .html, .png, .svg or .pdf."
)
@click.option(
    "--top", type=click.IntRange(1, 100), default=8, help="How many genres and users to list."
)
@json_option("Print a line of JSON for each user.")
@log_options
@genre_options
def profile(logs: Logs, genre_flags: GenreFlags, out: Path | None, top: int, as_json: bool) -> None:
    """Show a person's week as a heat map, with their top genres. No URL leaves the machine.

    A genre is a kind of site, such as news or travel. If the log has several users, they are shown
    together and the busiest are listed. Choose one with --user.
    """
    from nearveil.visits.profiles import build_profiles

    if out:
        check_output(out, (".html", *PICTURE_SUFFIXES))
    genres = genre_flags.load(logs.options["category_column"])
    with logs.streaming(["user", "time", *genres.columns]) as stream:
        profiles = build_profiles(stream, genres)
    show_genre_notes(genres)
    week = profiles.week()
    ends = stream.summary.first, stream.summary.last
    dates = " to ".join(dict.fromkeys(f"{end:%Y-%m-%d}" for end in ends))
    if as_json:
        for name in profiles.users:
            click.echo(json.dumps(profiles.week(name).as_dict()))
    else:
        from nearveil.cli.show.week import show_busiest, show_week

        show_week(week, dates, top)
        if len(profiles.users) > 1:
            show_busiest(profiles, top)
    if out:
        from nearveil.reports.week import draw_week

        draw_week(week, out, top=top, dates=dates)
        click.echo(f"Saved {printable(out)}", err=True)
