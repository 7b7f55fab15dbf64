"""The commands `nearveil build`, `nearveil update` and `nearveil info`."""

import json
import stat
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nearveil.cli.options.common import encoder_options, encoding_option, json_option, ray_option
from nearveil.errors import InputError

if TYPE_CHECKING:
    from nearveil.search.indexing.overview import Overview
    from nearveil.text import EncoderLike

_column_names_option = click.option(
    "--column-names",
    metavar="A,B,...",
    callback=lambda _, __, names: names.split(",") if names else (),
    help="The column names, for a table that has no header row.",
)
_sheet_option = click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read.")
_pictures_option = click.option(
    "--pictures/--no-pictures",
    default=None,
    help="Fetch the items' pictures, and shrink them into the records. Updates keep the choice.",
)
_pictures_from_option = click.option(
    "--pictures-from",
    type=click.Choice(["private", "any-folder", "proxy"]),
    multiple=True,
    help="Also take pictures from private addresses, from outside the feed's folder, or through "
    "the environment's proxy. Only for a feed that you trust. Repeatable.",
)


@click.command(epilog="Example: nearveil build products.csv --out products.nv")
@click.argument("source", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The index to write.")
@click.option(
    "--metric",
    type=click.Choice(["cosine", "l2", "dot", "jaccard"], case_sensitive=False),
    default="cosine",
    help="How the similarity of a query and an item is measured.",
)
@click.option(
    "--route",
    type=click.Choice(["clusters", "hilbert", "lsh"], case_sensitive=False),
    default="clusters",
    help="How a search finds its candidates.",
)
@click.option(
    "--recall", default=0.9, help="The share of its true best hits that a search should find."
)
@click.option(
    "--queries",
    type=click.Path(path_type=Path),
    help="A file of real queries to measure recall on.",
)
@click.option(
    "--id", "id_column", metavar="COLUMN", help="The column of ids. By default it is guessed."
)
@click.option(
    "--text",
    "text_columns",
    metavar="COLUMN",
    multiple=True,
    help="A column of text to search. Repeatable. By default they are guessed.",
)
@click.option("--vector", "vector_column", metavar="COLUMN", help="The column of vectors.")
@click.option("--tags", "tags_column", metavar="COLUMN", help="The column of tags.")
@encoding_option
@_column_names_option
@_sheet_option
@click.option(
    "--filter",
    "filters",
    metavar="FIELD",
    multiple=True,
    help="A field that searches may filter by with --where. Repeatable.",
)
@click.option(
    "--distinct", metavar="FIELD", help="Return only the best hit for each value of this field."
)
@click.option(
    "--fields",
    metavar="FIELD,...",
    multiple=True,
    callback=lambda _, __, lists: _split(lists) if lists else None,
    help="The only fields that clients see.  [default: '*', which is all but internal ones]",
)
@click.option(
    "--omit",
    metavar="FIELD,...",
    multiple=True,
    callback=lambda _, __, lists: _split(lists),
    help="Fields that clients must not see.",
)
@_pictures_option
@_pictures_from_option
@encoder_options
@click.option(
    "--lists",
    "--tables",
    type=int,
    help="For hilbert and lsh, the number of sorted lists or hash tables.  [default: 10]",
)
@click.option(
    "--projection",
    type=click.Choice(["pca", "jl", "minhash"], case_sensitive=False),
    help="For hilbert, how to reduce the dimensions.  [default: pca; minhash for jaccard]",
)
@click.option(
    "--dimensions",
    type=int,
    help="For hilbert, the dimensions of each curve.  [default: 16; 2 for minhash]",
)
@click.option(
    "--arrangement",
    type=click.Choice(["rotated", "shifted"], case_sensitive=False),
    help="For hilbert, how each list's curve differs from the others.  [default: rotated]",
)
@click.option(
    "--bits", type=int, help="For lsh, the number of hyperplanes in each table.  [default: 10]"
)
@ray_option
@json_option("Print the report as one line of JSON.")
def build(
    source: tuple[Path, ...], out: Path, ray: str | None, as_json: bool, **options: Any
) -> None:
    """Prepare a catalogue of text, tags or vectors for private search.

    SOURCE is a folder of Markdown, text and HTML, or a file:
    CSV, TSV, .xlsx, JSON, Parquet, a Google Merchant feed, .npy, .npz or .fvecs.
    Several files, or a folder of tables, are joined into one catalogue.
    """
    from nearveil.cli.show.index import as_fields, show_overview
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.search.index import Index
    from nearveil.search.storage import check_destination

    check_destination(out)
    was_public = _is_public(out)
    with ExitStack() as stack:
        if ray:
            from nearveil.cluster.tasks import mapping

            options["mapper"] = stack.enter_context(mapping(ray))
        progress = stack.enter_context(showing_progress())
        index = Index.build([*source], progress=progress, **options)
        index.save(out, progress=progress)
    if was_public and not _is_public(out):
        click.echo(
            f"{out} now holds your queries or a secret model, so only its owner can read it. "
            "A broker that runs as another user serves the old index until you give it access.",
            err=True,
        )
    if as_json:
        click.echo(json.dumps(as_fields(index.overview, out)))
    else:
        show_overview(index.overview, out)


def _split(lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


def _is_public(path: Path) -> bool:
    return path.exists() and bool(path.stat().st_mode & stat.S_IROTH)


def _file_option(
    flag: str, metavar: str, text: str
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an option that takes one file. Click would silently keep only the last of several."""

    def only(_: click.Context, __: click.Parameter, paths: tuple[Path, ...]) -> Path | None:
        if len(paths) > 1:
            raise click.UsageError(f"give {flag} once; join the files, or update once for each")
        return next(iter(paths), None)

    kind = click.Path(path_type=Path)
    return click.option(flag, metavar=metavar, multiple=True, type=kind, callback=only, help=text)


class _Update(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Spell `--delete A B` as `--delete A --delete B`, since click has no such option."""
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] == ["--delete"] and not word.startswith("-") and len(spelled) > 2:
                spelled.append("--delete")
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@click.command(
    cls=_Update, epilog="Example: nearveil update products.nv --sync feed.xml --patch prices.tsv"
)
@click.argument("path", metavar="INDEX", type=click.Path(path_type=Path))
@_file_option("--sync", "FEED", "The whole catalogue. Items that are not in it are removed.")
@_file_option("--upsert", "SOURCE", "Items to add or replace, with ids.")
@_file_option("--patch", "SOURCE", "A table of ids and the fields to change. It is applied last.")
@click.option("--delete", metavar="ID...", multiple=True, help="The ids of items to remove.")
@click.option(
    "--max-deleted",
    metavar="SHARE",
    type=float,
    help="The largest share of the items that --sync may remove; a tenth by default. "
    "Give 1 to accept even a feed that looks truncated.",
)
@encoding_option
@_column_names_option
@_sheet_option
@_pictures_option
@_pictures_from_option
@encoder_options
@json_option("Print what was done as one line of JSON.")
def update(
    path: Path,
    max_deleted: float | None,
    encoding: str | None,
    column_names: list[str],
    sheet: str | None,
    pictures: bool | None,
    pictures_from: tuple[str, ...],
    encoder: "EncoderLike",
    as_json: bool,
    **changes: Any,
) -> None:
    """Add, change and remove items by id. A running broker loads the new index by itself.

    An index of an older format is saved in the current format, even if you give no changes.
    """
    from nearveil.cli.show.index import as_fields, show_change
    from nearveil.cli.show.terminal import showing_progress
    from nearveil.search.index import Index
    from nearveil.search.indexing.report import Change
    from nearveil.search.storage import writing

    with writing(path), showing_progress() as progress:
        index = old = Index.open(path, encoder=encoder, progress=progress)
        is_changed = False
        if any(changes.values()):
            index = old.updated(
                **changes,
                max_deleted=max_deleted,
                encoding=encoding,
                column_names=column_names,
                sheet=sheet,
                pictures=pictures,
                pictures_from=pictures_from,
                encoder=encoder,
                progress=progress,
            )
            is_changed = index.report.change != Change(0, 0, 0)
            is_changed |= index.report.pictures != old.report.pictures
        elif not old.is_converted:
            raise click.UsageError("give --sync, --upsert, --patch or --delete")
        if is_changed or old.is_converted:
            index.save(path, progress=progress)
    if as_json:
        click.echo(json.dumps(as_fields(index.overview, path)))
    else:
        show_change(index)


@click.command(epilog="Example: nearveil info products.nv")
@click.argument("where", metavar="INDEX|URL")
@json_option("Print it as one line of JSON.")
def info(where: str, as_json: bool) -> None:
    """Say what an index holds, and what a search of it costs.

    For a broker's URL, only the public manifest is read. A file also gives its build's report.
    """
    from nearveil.cli.show.index import as_fields, show_overview

    path = None if "://" in where else Path(where)
    overview = _of_file(path) if path else _of_broker(where)
    if as_json:
        click.echo(json.dumps(as_fields(overview, path)))
    else:
        show_overview(overview, path)


def _of_file(path: Path) -> "Overview":
    from nearveil.search.indexing.overview import Overview

    if not path.exists():
        raise InputError(
            "there is no such index file, and a broker's URL looks like http://127.0.0.1:8400"
        )
    if overview := Overview.of_file(path):
        return overview
    from nearveil.search.index import Index

    return Index.open(path).overview


def _of_broker(url: str) -> "Overview":
    from nearveil.client.http.transport import HttpTransport
    from nearveil.search.indexing.overview import Overview
    from nearveil.search.searcher.session import Session

    with closing(HttpTransport(url)) as transport:
        manifest = transport.manifest(fresh=True)
    return Overview(Session(manifest).manifest, manifest)  # refused if a search would refuse it
