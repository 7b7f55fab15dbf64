"""`nearveil audit`"""

from typing import Any

import click

from nearveil.cli.genre_options import GenreFlags, genre_options, show_genre_notes
from nearveil.cli.log_options import Logs, log_options
from nearveil.cli.study_options import Study, probe_kinds, study_options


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
    from nearveil.cli.display import showing_progress
    from nearveil.identity.audit import audit as run_audit
    from nearveil.reports import audit as report

    visits, genres = study.read(logs, genre_flags)
    with showing_progress() as progress:
        result = run_audit(visits, amounts=per, genres=genres, progress=progress, **study.protocol)
    show_genre_notes(genres)
    study.deliver(result, report, per)
    if not study.as_json:
        click.echo("\n" + click.wrap_text(report.finding(result)))
