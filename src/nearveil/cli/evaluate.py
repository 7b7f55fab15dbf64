"""`nearveil evaluate`"""

from typing import Any

import click

from nearveil.cli.genre_options import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.log_options import Logs, log_options
from nearveil.cli.study_options import RATE, Study, hashing_options, probe_kinds, study_options

_METHODS = ("templates", "nearest", "bins", "bins-vote", "bins-distance", "mch")


@click.command(epilog="Example: nearveil evaluate proxy.log --report evaluation.html")
@click.option(
    "--method",
    "methods",
    type=click.Choice(_METHODS),
    multiple=True,
    help="Run this method. Repeatable.  [default: all]",
)
@click.option(
    "--per",
    default="all,day,50",
    callback=probe_kinds,
    help="The kinds of probe: all later visits, a day, or runs of N visits.",
)
@click.option(
    "--far", type=RATE, default=0.01, help="Give false rejects at this false-accept rate."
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

    Earlier visits are enrolled and later ones are scored. Bins and Mode Closest Hash (mch) take
    the paper's k, w and L unless you give others. Brackets hold 95% intervals.
    """
    from nearveil.cli.display import showing_progress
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
