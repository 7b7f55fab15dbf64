"""`nearveil identify`, `nearveil verify` and `nearveil watch`"""

from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.gallery import Case, Output, case_options, gallery_path, output_options
from nearveil.cli.options.study import probe_kinds
from nearveil.cli.show.text import printable
from nearveil.cli.show.verdicts import counted, show_alarms, show_decisions, show_matches

if TYPE_CHECKING:
    from nearveil.identity.gallery.gallery import Gallery


@click.command(epilog="Example: nearveil identify unknown.log --gallery staff.db")
@gallery_path
@click.option("--top", type=click.IntRange(1), default=5, help="Candidates for each probe.")
@click.option("--far", default=0.05, help="The chance that a stranger matches anybody.")
@output_options
@case_options
def identify(case: Case, output: Output, top: int, far: float) -> None:
    """Tell whose browsing each user of a log is, or that it is nobody's in the gallery."""
    with case.open() as gallery:
        results = gallery.identify(case.read(gallery), top=top, far=far)
        output.deliver("Matches", results, show_matches)
        _state_rates(gallery, f"About {100 * far:g}% of strangers match somebody")


@click.command(epilog="Example: nearveil verify today.log --gallery staff.db --far 0.01")
@gallery_path
@click.option("--per", default="day", callback=probe_kinds, help="day, all, or a number of visits.")
@click.option("--far", default=0.01, help="The chance that an impostor's period is accepted.")
@output_options
@case_options
def verify(case: Case, output: Output, per: list[Any], far: float) -> None:
    """Judge whether each account's browsing is its owner's: accept, challenge or reject."""
    if len(per) > 1:
        raise click.BadParameter("give one of day, all, or a number", param_hint="--per")
    with case.open() as gallery:
        results = gallery.verify(case.read(gallery), per=per[0], far=far)
        output.deliver("Decisions", results, show_decisions)
        _state_rates(gallery, f"About {100 * far:g}% of impostors' periods are accepted")


@click.command(epilog="Example: nearveil watch today.log --gallery staff.db")
@gallery_path
@click.option("--false-alarms", default=0.2, help="In a thousand of the owners' own visits.")
@output_options
@case_options
def watch(case: Case, output: Output, false_alarms: float) -> None:
    """Add up evidence along each account's visits, and raise an alarm where it was taken over."""
    with case.open() as gallery:
        watching = gallery.watch(false_alarms)
        alarms = watching.feed(case.read(gallery))
    if skipped := sorted(watching.unwatched):
        names = printable(", ".join(skipped[:5]))
        users = counted(len(skipped), "user")
        click.echo(f"Note: skipped {users}, not enrolled or not ready: {names}", err=True)
    output.deliver("Alarms", alarms, show_alarms)
    if not (watched := watching.watched):
        click.echo(
            "Nobody was watched: no account is enrolled, ready and has enough visits in this log.",
            err=True,
        )
        return
    visits, alarmed = sum(watched.values()), {alarm.user for alarm in alarms}
    click.echo(
        f"{counted(len(alarms), 'alarm')} on {len(alarmed):,} of "
        f"{counted(len(watched), 'account')}, in {visits:,} visits. At {false_alarms:g} in a "
        f"thousand visits, expect about {visits * false_alarms / 1000:,.1f} false alarms. "
        "An alarm is no proof about a person.",
        err=True,
    )


def _state_rates(gallery: "Gallery", promise: str) -> None:
    if not gallery.background_users:
        promise += (
            ", going by other people's logs. With no background, most of an owner's days fall short"
            " too; `enroll --background` helps"
        )
    click.echo(f"{promise}. A score is no proof about a person.", err=True)
