"""`nearveil evaluate` and `nearveil audit`"""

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
    help="The amounts seen: runs of N visits, a day, or all later visits.",
)
@study_options
@log_options
@genre_options
def audit(logs: Logs, genre_flags: GenreFlags, study: Study, per: list[Any]) -> None:
    """Measure how re-identifiable a log's users are, and how far coarser data lowers that.

    Somebody who holds each user's earlier visits sees some later ones, and guesses whose they are.
    Brackets hold 95% intervals.
    """
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.identity.audit import audit as run_audit
    from nearveil.reports import audit as report

    visits, genres = study.read(logs, genre_flags)
    with showing_progress() as progress:
        result = run_audit(visits, amounts=per, genres=genres, progress=progress, **study.protocol)
    show_genre_notes(genres)
    study.deliver(result, report, per)
