"""The commands `nearveil evaluate` and `nearveil audit`."""

from typing import Any

import click

from nearveil.cli.options.genres import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.options.logs import Logs, log_options
from nearveil.cli.options.study import RATE, Study, hashing_options, probe_kinds, study_options

_METHODS = ("templates", "nearest", "bins", "bins-vote", "bins-distance", "mch")


@click.command(epilog="Example: nearveil evaluate proxy.log --report evaluation.html")
@click.option(
    "--method",
    "methods",
    type=click.Choice(_METHODS),
    multiple=True,
    help="Run only this method. Repeat it for several.  [default: all]",
)
@click.option(
    "--per",
    default="all,day,50",
    callback=probe_kinds,
    help="How much browsing a test holds: all later visits, a day, or a number of visits.",
)
@click.option(
    "--far",
    type=RATE,
    default=0.01,
    help="The false-accept rate at which to measure false rejects.",
)
@hashing_options
@study_options
@log_options
@genre_options
def evaluate(
    logs: Logs,
    genre_flags: GenreFlags,
    study: Study,
    methods: tuple[str, ...],
    per: list[Any],
    far: float,
    hashing: dict[str, Any],
) -> None:
    """Measure how well each method identifies and authenticates a log's users.

    Each method learns from the users' earlier visits, and is tested on their later ones. The
    default method of a gallery is templates. The others are baselines from a 2014 paper: nearest
    neighbour, Bins, and Mode Closest Hash (mch).
    """
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.identity import evaluation
    from nearveil.reports import evaluation as report

    chosen = [name for name in evaluation.METHODS if not methods or name.startswith(methods)]
    visits, genres = study.read(logs, genre_flags)
    with showing_progress() as progress:
        options = {"far": far, "genres": genres, "hashing": hashing, **study.protocol}
        result = evaluation.evaluate(
            visits, methods=chosen, probes=per, progress=progress, **options
        )
    if result.profile_measures:
        show_genre_notes(genres)
    study.deliver(result, report, per)


@click.command(epilog="Example: nearveil audit proxy.log --report audit.html")
@click.option(
    "--per",
    default="1,3,10,30,100,300,all",
    callback=probe_kinds,
    help="How much browsing is seen: a number of visits, a day, or all later visits.",
)
@study_options
@log_options
@genre_options
def audit(logs: Logs, genre_flags: GenreFlags, study: Study, per: list[Any]) -> None:
    """Measure how identifiable a log's users are, and whether keeping less data would help.

    Imagine somebody who knows each user's earlier visits, and sees some later ones with the name
    removed. The audit counts how often they could tell whose those are.
    """
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.identity.audit import audit as run_audit
    from nearveil.reports import audit as report

    visits, genres = study.read(logs, genre_flags)
    with showing_progress() as progress:
        result = run_audit(visits, amounts=per, genres=genres, progress=progress, **study.protocol)
    show_genre_notes(genres)
    study.deliver(result, report, per)
