"""`nearveil identify` and `nearveil verify`"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.gallery import Case, Output, case_options, gallery_path, output_options
from nearveil.cli.options.study import probe_kinds
from nearveil.cli.show.verdicts import STALE, show_decisions, show_matches

if TYPE_CHECKING:
    from nearveil.identity import Gallery, Identification, Verification


@click.command(epilog="Example: nearveil identify unknown.log --gallery staff.db")
@gallery_path
@click.option("--top", type=click.IntRange(1), default=5, help="How many candidates to list.")
@click.option("--far", default=0.05, help="The chance that a stranger matches anybody.")
@click.option(
    "--per",
    type=click.Choice(["all", "day", "sitting"], case_sensitive=False),
    default="all",
    help="Match all of a name's visits, or each day or sitting (for a log with no names).",
)
@click.option("--one-to-one", is_flag=True, help="Match each name to a different user.")
@output_options
@case_options
def identify(case: Case, output: Output, top: int, far: float, per: Any, one_to_one: bool) -> None:
    """Find the enrolled user who best matches each name in a log, if any does."""
    with case.open() as gallery:
        results = gallery.identify(
            case.read(gallery), top=top, far=far, per=per, one_to_one=one_to_one
        )
        output.deliver("Matches", results, partial(show_matches, periods=per != "all"))
        _state_rates(gallery, results, f"About {100 * far:g}% of strangers match somebody")


@click.command(epilog="Example: nearveil verify today.log --gallery staff.db --far 0.01")
@gallery_path
@click.option(
    "--per",
    default="day",
    callback=probe_kinds,
    help="The period to judge: day, all, or a number of visits.",
)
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
        _state_rates(gallery, results, f"About {100 * far:g}% of impostors' periods are accepted")


def _state_rates(
    gallery: "Gallery", results: Sequence["Identification | Verification"], promise: str
) -> None:
    if not gallery.background_users:
        promise += (
            ", as measured on public logs. With no background, most of an owner's days fall short"
            " too; add one with `enroll --background LOG`"
        )
    judged = [result for result in results if result.score is not None]
    if learnt := sum(result.learnt > 0 for result in judged):
        promise = (
            f"This is no test: {learnt:,} of the {len(judged):,} results rest on visits that "
            "trained the template, so no error rate holds for them. Judge a later log"
        )
    elif 2 * sum(result.stale for result in judged) > len(judged):
        promise = STALE
    click.echo(f"{promise}. A score is no proof about a person.", err=True)
