"""`nearveil tag`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nearveil.cli.options.common import encoder_options
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.text import EncoderLike


@click.command(epilog='Example: nearveil tag --title "Baking bread with a proper crust"')
@click.argument("pages", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--write", is_flag=True, help="Put each tag into its page, or renew it there.")
@click.option("--title", help="The title of one page, in place of files.")
@click.option("--text", help="Its summary or its text.")
@click.option("--genre", help="The genre, such as food or health. By default it is judged.")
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

    PAGES are HTML files, or folders of them.
    """
    pages = tuple(
        page
        for given in pages
        for page in (sorted(given.rglob("*.html")) if given.is_dir() else [given])
    )
    if bool(pages) == (title is not None) or (pages and text is not None):
        raise InputError("give either HTML files, or --title and perhaps --text")
    if write and not pages:
        raise InputError("--write changes HTML files; name some in place of --title")

    from nearveil import tags
    from nearveil.core.files import replacing
    from nearveil.text import load_encoder

    model = load_encoder(encoder)
    if title is not None:
        click.echo(tags.page_tag(title, text or "", genre=genre, encoder=model))
        return
    make, made = tags.with_tag if write else tags.tag_of, []
    for page in pages:  # all are made before any is written
        try:
            made.append(make(page.read_bytes().decode(), genre=genre, encoder=model))
        except UnicodeDecodeError:
            raise InputError(f"{page} is not in UTF-8; convert it, or give its --title") from None
        except InputError as error:
            raise InputError(f"{page}: {error}") from None
    if not write:
        click.echo("\n".join(made))
        return
    for page, html in zip(pages, made, strict=True):
        mode = page.stat().st_mode
        with replacing(page.resolve()) as file:
            file.write(html.encode())
        page.chmod(mode)
    click.echo(f"Tagged {len(pages):,} page{'s' * (len(pages) > 1)}.", err=True)
