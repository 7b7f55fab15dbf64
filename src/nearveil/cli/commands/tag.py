"""`nearveil tag`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nearveil.cli.options.common import encoder_options
from nearveil.cli.show.languages import unjudged_note
from nearveil.cli.show.text import printable
from nearveil.cli.show.verdicts import counted
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.tags.files import Outcome
    from nearveil.text import EncoderLike


@click.command(epilog='Example: nearveil tag --title "Baking bread with a proper crust"')
@click.argument("pages", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--write", is_flag=True, help="Write the tags into the pages instead of printing.")
@click.option("--title", help="Tag one page with this title, instead of files.")
@click.option("--text", help="The summary or text of the page that --title names.")
@click.option(
    "--genre",
    help="Set the genre, such as food or health. Later runs keep it, until you give auto.",
)
@encoder_options
def tag(
    pages: tuple[Path, ...],
    write: bool,
    title: str | None,
    text: str | None,
    genre: str | None,
    encoder: "EncoderLike",
) -> None:
    """Print the tag that tells the browser slot what a page is about.

    PAGES are HTML files, or folders of them. Pages that will add no interest, such as those on
    health, are listed with the reason.
    """
    if bool(pages) == (title is not None) or (pages and text is not None):
        raise InputError("give either HTML files, or --title and perhaps --text")
    if write and not pages:
        raise InputError("--write changes HTML files; name some in place of --title")

    from nearveil.cli.show.terminal import showing_progress
    from nearveil.tags import files
    from nearveil.text import load_encoder

    model = load_encoder(encoder)
    if title is not None:
        outcomes = [files.tag_title(title, text or "", genre, model)]
    else:
        with showing_progress() as progress:
            outcomes = files.tag_files(pages, genre, model, write=write, progress=progress)
    tags = [outcome.tag.html for outcome in outcomes if outcome.tag]
    if not write and tags:
        click.echo("\n".join(tags))
    _list_left_out(outcomes)
    if not tags:
        raise InputError("no page could be tagged; fix the problems listed above")
    if write:
        click.echo(f"Tagged {counted(len(tags), 'page')}.", err=True)


def _list_left_out(outcomes: list["Outcome"]) -> None:
    from nearveil.advertising.judging.genres import UNJUDGED

    for outcome in outcomes:
        if outcome.why_left_out:
            click.echo(printable(f"Left out {outcome.name}: {outcome.why_left_out}."), err=True)
    if unjudged := sum(bool(one.tag and one.tag.genre == UNJUDGED) for one in outcomes):
        click.echo(f"{unjudged_note(unjudged)} Or say what they are about with --genre.", err=True)
