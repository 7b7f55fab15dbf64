"""`nearveil enroll` and `nearveil gallery`"""

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import json_option, ray_option
from nearveil.cli.options.gallery import Case, Output, case_options, gallery_path, output_options
from nearveil.cli.options.study import hashing_options
from nearveil.cli.show.text import printable

if TYPE_CHECKING:
    from nearveil.identity.gallery.enrolment import Enrolment

_SMALL_BACKGROUND = 30
"""A background of fewer people earns a note, since it shows little of what strangers do."""


@click.command(epilog="Example: nearveil enroll march.log --gallery staff.db")
@gallery_path
@click.option(
    "--method",
    type=click.Choice(["templates", "mch", "bins", "nearest"], case_sensitive=False),
    help="Fixed by the first enrolment.  [default: templates]",
)
@click.option(
    "--background",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A log of other people, to contrast users with. Repeatable.",
)
@click.option("--refit", is_flag=True, help="Renew the background, and retrain everyone.")
@json_option()
@ray_option
@hashing_options
@case_options
def enroll(
    case: Case,
    method: Any,
    background: tuple[Path, ...],
    refit: bool,
    as_json: bool,
    ray: str | None,
    hashing: dict[str, Any],
) -> None:
    """Add a log's users to a gallery, or add to their histories."""
    from nearveil.cli.show.terminal import showing_progress

    has_log = case.logs.paths or case.logs.options["my_browsers"] or not (refit or background)
    with _mapping(ray) as mapper, case.open(create=True) as opened:
        visits = case.read(opened) if has_log else None
        if visits:
            case = replace(case, logs=case.logs.in_zone(visits.timezone))
        others = case.read(opened, background) if background else None
        with showing_progress() as progress:
            done = opened.enroll(
                visits,
                method=method,
                background=others,
                refit=refit,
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
    """List a gallery's users, or erase one."""


@gallery.command("list", epilog="Example: nearveil gallery list --gallery staff.db")
@gallery_path
@output_options
def list_users(path: Path, output: Output) -> None:
    """Show each user's enrolled history, and whether it is enough to judge by."""
    from nearveil import Gallery

    with Gallery(path, create=False) as opened:
        output.deliver("Users", opened.users())
        if others := opened.bystanders():
            click.echo(f"Held only as background: {printable(', '.join(others))}", err=True)


@gallery.command(epilog="Example: nearveil gallery forget u17 --gallery staff.db")
@click.argument("user")
@gallery_path
@json_option()
def forget(user: str, path: Path, as_json: bool) -> None:
    """Erase a user, and refit every template whose background held them."""
    from nearveil import Gallery
    from nearveil.cli.show.terminal import showing_progress

    with Gallery(path, create=False) as opened, showing_progress() as progress:
        done = opened.forget(user, progress)
    if as_json:
        click.echo(json.dumps({"erased": user} | asdict(done)))
    else:
        click.echo(f"Erased {printable(user)}")
        _show(done)


def _mapping(ray: str | None) -> AbstractContextManager[Any]:
    if ray is None:
        return nullcontext(map)
    from nearveil.cluster.datasets import mapping

    return mapping(ray)


def _show(done: "Enrolment") -> None:
    from nearveil.cli.show.terminal import show_facts

    alone = "none, so each user is judged by their own days"
    show_facts(
        [
            ("Users", f"{done.users:,}, of whom {done.trained:,} were trained now"),
            ("Background", f"{done.background} users" if done.background else alone),
            *(("Note", note) for note in done.notes),
        ]
    )
