"""`nearveil evaluate`"""

from typing import Any

import click

from nearveil.cli.genre_options import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.log_options import Logs, log_options
from nearveil.cli.study_options import RATE, Study, probe_kinds, study_options
from nearveil.errors import InputError

_METHODS = ("templates", "nearest", "bins", "bins-vote", "bins-distance", "mch")
_ABOVE_ZERO = click.FloatRange(0, min_open=True)


@click.command(epilog="Example: nearveil evaluate proxy.log --report evaluation.html")
@click.option(
    "--method",
    "methods",
    type=click.Choice(_METHODS),
    multiple=True,
    help="Run this method; repeat for more.  [default: all]",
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
@click.option("-k", "--hashes", "n_hashes", type=click.IntRange(1), help="Hashes in a round.")
@click.option("-w", "--width", type=_ABOVE_ZERO, help="The width of a hash's window.")
@click.option("-L", "--rounds", type=click.IntRange(1), help="Rounds that vote.")
@click.option("--miss-rate", type=RATE, help="Derive k, w and L to miss the nearest user so often.")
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
    **hashing: Any,
) -> None:
    """Measure how well each method identifies and authenticates a log's users.

    Earlier visits are enrolled and later ones are scored. Bins and Mode Closest Hash (mch) take
    the paper's k, w and L unless you give others. Brackets hold 95% intervals.
    """
    hashing = {name: value for name, value in hashing.items() if value is not None}
    if "miss_rate" in hashing and len(hashing) > 1:
        raise InputError("--miss-rate derives k, w and L; give it or them, not both")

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
