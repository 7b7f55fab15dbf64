"""`nearveil enroll` and `nearveil gallery`"""

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.commands.watch import Desk, ecs_option, report_option
from nearveil.cli.options.common import json_option, ray_option
from nearveil.cli.options.gallery import Case, Output, case_options, gallery_path, output_options
from nearveil.cli.options.study import hashing_options
from nearveil.cli.show.text import printable
from nearveil.cli.show.verdicts import show_incidents, show_members

if TYPE_CHECKING:
    from nearveil.identity.gallery.enrolment import Enrolment
    from nearveil.identity.monitor.incidents import Incident

_SMALL_BACKGROUND = 30
"""A background of fewer people gets a note, since it shows little of what strangers do."""


@click.command(epilog="Example: nearveil enroll march.log --gallery staff.db")
@gallery_path
@click.option(
    "--method",
    type=click.Choice(["templates", "mch", "bins", "nearest"], case_sensitive=False),
    help="How users are compared. The first enrolment fixes it.  [default: templates]",
)
@click.option(
    "--background",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A log of other people, as examples of strangers. Repeatable.",
)
@click.option("--refit", is_flag=True, help="Fit the background again, and retrain everyone.")
@click.option("--trust", is_flag=True, help="Learn the whole log now, without judging it.")
@json_option()
@ray_option
@hashing_options
@case_options
def enroll(
    case: Case,
    method: Any,
    background: tuple[Path, ...],
    refit: bool,
    trust: bool,
    as_json: bool,
    ray: str | None,
    hashing: dict[str, Any],
) -> None:
    """Learn how a log's users browse, and store that in a gallery.

    New users are learnt at once. Later visits are judged, and learnt after a week's quarantine.
    With no LOG, it only learns the stored visits whose quarantine is over.
    """
    from nearveil.cli.show.terminal import showing_progress

    has_log = case.logs.paths or case.logs.options["my_browsers"]
    with _mapping(ray) as mapper, case.open(create=True) as opened:
        visits, is_new = None, opened.timezone is None
        logs = case.logs if is_new else case.filled(opened)
        if has_log and logs:
            with logs.streaming(case.columns(opened), may_be_empty=not is_new) as stream:
                visits = stream.collect()
        if visits:
            case = replace(case, logs=case.logs.in_zone(visits.timezone))
        others = case.read(opened, background) if background else None
        with showing_progress() as progress:
            done = opened.enroll(
                visits,
                method=method,
                background=others,
                refit=refit,
                trust=trust,
                progress=progress,
                mapper=mapper,
                **hashing,
            )
    if 0 < done.background < _SMALL_BACKGROUND:
        advice = "the background is small, so error rates are rough; --background LOG adds people"
        done = replace(done, notes=(*done.notes, advice))
    if as_json:
        click.echo(json.dumps(asdict(done)))
    else:
        _show(done)


@click.group(epilog="Example: nearveil gallery list --gallery staff.db")
def gallery() -> None:
    """List a gallery's users and incidents, close an incident, or erase days or a user."""


@gallery.command("list", epilog="Example: nearveil gallery list --gallery staff.db")
@gallery_path
@output_options
def list_users(path: Path, output: Output) -> None:
    """Show how much history each user has."""
    from nearveil import Gallery

    with Gallery(path, create=False) as opened:
        output.deliver("Users", opened.users(), show_members)
        if others := opened.bystanders():
            click.echo(f"Held only as background: {printable(', '.join(others))}", err=True)


@gallery.command(epilog="Example: nearveil gallery forget u17 --gallery staff.db")
@click.argument("user")
@gallery_path
@json_option()
def forget(user: str, path: Path, as_json: bool) -> None:
    """Erase a user's history, waiting visits and incidents."""
    from nearveil import Gallery
    from nearveil.cli.show.terminal import showing_progress

    with Gallery(path, create=False) as opened, showing_progress() as progress:
        done = opened.forget(user, progress)
    if as_json:
        click.echo(json.dumps({"erased": user} | asdict(done)))
    else:
        click.echo(f"Erased {printable(user)}")
        _show(done)


@gallery.command(
    epilog="Example: nearveil gallery erase u17 2024-03-04 2024-03-08 --gallery staff.db"
)
@click.argument("user")
@click.argument("first", metavar="FIRST_DAY", type=click.DateTime(["%Y-%m-%d"]))
@click.argument("last", metavar="LAST_DAY", type=click.DateTime(["%Y-%m-%d"]))
@gallery_path
@json_option()
def erase(user: str, first: datetime, last: datetime, path: Path, as_json: bool) -> None:
    """Erase a range of one user's days, and retrain."""
    from nearveil import Gallery
    from nearveil.cli.show.terminal import showing_progress

    with Gallery(path, create=False) as opened, showing_progress() as progress:
        done = opened.erase(user, first.date(), last.date(), progress)
    if as_json:
        click.echo(json.dumps(asdict(done)))
    else:
        click.echo(f"Erased the days of {printable(user)} from {first.date()} to {last.date()}")
        _show(done)


@gallery.command(epilog="Example: nearveil gallery incidents --gallery staff.db")
@gallery_path
@click.option("--all", "closed_too", is_flag=True, help="Show closed incidents too.")
@report_option
@ecs_option
@output_options
def incidents(path: Path, output: Output, closed_too: bool, report: Path | None, ecs: bool) -> None:
    """Show the incidents that are not closed yet."""
    from nearveil import Gallery

    desk = Desk(output, ecs, report)
    desk.check([path])
    with Gallery(path, create=False) as opened:
        desk.deliver(
            [i for i in opened.incidents() if closed_too or i.status in ("open", "lapsed")]
        )
        desk.draw(opened)


@gallery.command(
    epilog="Example: nearveil gallery close 3fa9c1d07be2 --as owner --gallery staff.db"
)
@click.argument("incident", metavar="ID")
@click.option(
    "--as",
    "verdict",
    required=True,
    type=click.Choice(["owner", "intruder"], case_sensitive=False),
    help="Whose browsing it was.",
)
@click.option("--yes", is_flag=True, help="Close it without showing it and asking first.")
@gallery_path
@json_option()
def close(incident: str, verdict: Any, yes: bool, path: Path, as_json: bool) -> None:
    """Close an incident as the owner's or an intruder's.

    The owner's visits are learnt, and an intruder's are erased for good.
    """
    from nearveil import Gallery
    from nearveil.cli.show.terminal import showing_progress

    fate = "learnt" if verdict == "owner" else "erased for good"
    with Gallery(path, create=False) as opened:
        shown = None if yes else next((i for i in opened.incidents() if i.id == incident), None)
        if shown:
            show_incidents([shown], err=True)
            click.echo(f"\n{_covered(shown)} will be {fate}, whoever made them.", err=True)
            click.confirm("Close it? (--yes skips this question)", abort=True, err=True)
        with showing_progress() as progress:
            closed = opened.close_incident(shown or incident, verdict, progress)
    click.echo(
        json.dumps(closed.as_dict()) if as_json else f"Closed. {_covered(closed)} are {fate}."
    )


def _covered(incident: "Incident") -> str:
    ranges = " and ".join(f"from {pair.replace('/', ' to ')}" for pair in incident.ranges)
    return f"The visits of {printable(incident.user)} {ranges}"


def _mapping(ray: str | None) -> AbstractContextManager[Any]:
    if ray is None:
        return nullcontext(map)
    from nearveil.cluster.datasets import mapping

    return mapping(ray)


def _show(done: "Enrolment") -> None:
    from nearveil.cli.show.terminal import show_facts

    alone = "none, so each user is judged by their own days"
    waiting = f"{done.waiting:,} visits are in quarantine; a later `enroll` learns them"
    incidents = f"{done.incidents:,} open, whose accounts learn nothing; see `gallery incidents`"
    show_facts(
        [
            ("Users", f"{done.users:,}, of whom {done.trained:,} were trained now"),
            ("Background", f"{done.background} users" if done.background else alone),
            *([("Waiting", waiting)] if done.waiting else []),
            *([("Incidents", incidents)] if done.incidents else []),
            *(("Note", note) for note in done.notes),
        ]
    )
